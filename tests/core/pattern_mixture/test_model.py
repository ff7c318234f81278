import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from surveyblend.core.errors import DataError
from surveyblend.core.matrix import Matrix
from surveyblend.core.pattern_mixture.model import Mixture, Parameters
from surveyblend.core.pattern_mixture.patterns import Target
from surveyblend.core.pattern_mixture.proxy import fit_linear, fit_probit
from tests.oracles.pattern_mixture import World, two_step


def parameters(size=1, level=0.0, rho=0.5, shift=-0.2, ratio=1.0, noise=0.0):
    ones = np.ones((size, 1))
    return Parameters(
        level * ones, ones[:, 0], rho * ones[:, 0], shift * ones, ratio * ones[:, 0], noise * ones
    )


def mixture(**values):
    return Mixture(False, np.zeros(1), np.eye(1), parameters(**values), parameters(4000, **values))


def test_gain_runs_from_rho_to_its_inverse():
    assert_allclose(parameters(rho=0.4).gain(np.array([0, 0.5, 1])), [0.4, 1, 2.5])


def test_phi_is_conditioned_on_a_positive_variance():
    model, rng = mixture(ratio=0.5), np.random.default_rng(0)
    assert_allclose(model.estimate.variance(model.max_phi), 0, atol=1e-12)
    _, phi = model.posterior(rng, rng.random, "the sample")
    assert stats.kstest(phi, stats.uniform(0, model.max_phi).cdf).pvalue > 0.01
    with pytest.raises(DataError, match=r"negative variance.*below 0\.757"):
        model.posterior(rng, np.ones, "the sample")


def test_crossing():
    model = mixture()
    assert_allclose([model.crossing(0, value) for value in (-0.1, -0.2, -0.4)], [0, 0.5, 1])
    assert_allclose(model.population(model.estimate, model.crossing(0, -0.3141)), -0.3141)
    assert np.isnan([model.crossing(0, value) for value in (0.0, -0.41)]).all()


@pytest.mark.parametrize("phi", [0.0, 0.6, 1.0])
def test_noise_of_a_finite_group_matches_brute_force(phi):
    world, rng, size = (
        World(phi, rho=0.7, covariates=1, threshold=0.8, stretch=1.2),
        np.random.default_rng(3),
        200,
    )
    groups = world.people(rng, 3000 * size, selected=False).to_numpy().reshape(3000, size, 3)
    x, u, y = groups.transpose(2, 0, 1)
    known = parameters(3000, -0.8, 0.7, x.mean(axis=1)[:, None], x.var(axis=1))
    mean, covariance = world.moments()
    without, noisy = (
        parameters(1, -0.8, 0.7, mean.item(), covariance.iloc[0, 0], e) for e in (0, size**-0.5)
    )
    for predict, values in [(Parameters.linear, u), (Parameters.proportion, y)]:
        spread = np.nanstd(values.mean(axis=1) - predict(known, phi)[:, 0])
        assert_allclose(predict(noisy, phi) - predict(without, phi), spread, rtol=0.06)


def test_ignorable_selection_gives_the_posterior_of_the_regression_estimator():
    rng = np.random.default_rng(4)
    X = np.column_stack([np.ones(40), rng.normal(size=(40, 3))])
    y, mean = X @ [1, 2, 1, 1] + rng.normal(size=40), np.array([1, 0.5, -0.5, 0.2])
    model = fit_linear(rng, Matrix.of(X), y, Target(mean, np.diag([0.0, 1, 1, 1])), 1, 50_000).mixture
    coef, rss, *_ = np.linalg.lstsq(X, y)
    exact = stats.t(36, mean @ coef, np.sqrt(rss[0] / 36 * mean @ np.linalg.solve(X.T @ X, mean)))
    assert_allclose(model.population(model.estimate, 0.0), mean @ coef)
    assert stats.kstest(model.population(model.draws, 0.0)[:, 0], exact.cdf).pvalue > 0.01


def test_two_step_rho_with_a_skewed_proxy():
    rng = np.random.default_rng(5)
    X = np.column_stack([np.ones(4000), rng.exponential(size=4000)])
    y = 1.0 * (X @ [-1.5, 1.2] + rng.normal(size=4000) > 0)
    model = fit_probit(rng, Matrix.of(X), y, Target(*Matrix.of(X).moments()), (2, 500)).mixture
    assert_allclose(model.estimate.rho, two_step(X, y)[1], atol=1e-5)
    assert_allclose(np.median(model.draws.rho), model.estimate.rho, atol=0.003)
