import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from surveyblend.core.diagnostics import bulk_ess
from surveyblend.core.families import PROBIT
from surveyblend.core.glm import fit_glm
from surveyblend.core.matrix import Matrix
from surveyblend.core.pattern_mixture.patterns import Target
from surveyblend.core.pattern_mixture.probit_posterior import draw_probit, log_posterior
from surveyblend.core.pattern_mixture.proxy import fit_probit
from tests.oracles.pattern_mixture import gibbs_probit, proportions

QUANTILES = [0.05, 0.5, 0.95]


def sample(rng, n, continuous):
    X = np.column_stack([np.ones(n), rng.random((n, 2)) < [0.5, 0.4], rng.normal(size=(n, int(continuous)))])
    return X, 1.0 * (X @ np.array([-0.9, 1.1, 0.9, 0.6])[: X.shape[1]] + rng.normal(size=n) > 0)


def gap(ours, theirs):
    """The largest difference between quantiles, in the oracle's standard deviations."""
    difference = np.nanquantile(ours, QUANTILES, axis=0) - np.quantile(theirs, QUANTILES, axis=0)
    return np.max(np.abs(difference) / theirs.std(axis=0))


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("n", "sweeps"), [(100, 12_000), (5000, 3000)])
def test_agrees_with_data_augmentation(n, sweeps, continuous):
    rng = np.random.default_rng(n)
    X, y = sample(rng, n, continuous)
    mean, covariance = Matrix.of(X).moments(np.exp(-0.3 * X[:, 1:].sum(axis=1)))
    mixture, coefs, _ = fit_probit(rng, Matrix.of(X), y, Target(mean, covariance), (4, 2000))
    gibbs = gibbs_probit(rng, X, y, sweeps)
    assert gap(coefs, gibbs) < 0.25
    assert_allclose(coefs.std(axis=0), gibbs.std(axis=0), rtol=0.07)

    ours = mixture.population(mixture.draws, rng.random(8000))[:, 0]
    for corrected in [True] if n == 100 else [True, False]:  # a large sample has little to correct
        share, rho = proportions(rng, X, y, gibbs[-4000:], mean, covariance, corrected)
        assert gap(ours, share) < 0.3
        assert not corrected or gap(mixture.draws.rho, rho) < 0.3


@pytest.mark.parametrize("intercept", [0.0, -3.2])
def test_subsampled_log_posterior_is_the_full_one(intercept):
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(30_000), rng.normal(size=(30_000, 3)), np.arange(30_000) < 40])
    y = 1.0 * (X @ [intercept, 0.4, 0.3, 0, -intercept * 0.7] + rng.normal(size=len(X)) > 0)
    coef = fit_glm(X, y, PROBIT).coef
    target = log_posterior(Matrix.of(X), y, np.ones(len(y)), coef)
    steps = rng.standard_normal((60, 5))
    exact = special.log_ndtr((coef + steps @ target.factor.T) @ X.T * (2 * y - 1)).sum(axis=1)
    assert len(target.weights) < len(X) / 5
    assert np.std(target(steps) - exact) < 0.03


def test_mixes_when_the_posterior_is_skewed():
    rng = np.random.default_rng(2)
    X = np.column_stack([np.ones(100), rng.normal(size=(100, 10))])
    y = 1.0 * (0.4 * X[:, 1:].sum(axis=1) + rng.normal(size=100) > 0)
    draws = draw_probit(rng, Matrix.of(X), y, np.ones(100), fit_glm(X, y, PROBIT).coef, (4, 1000))
    assert min(bulk_ess(draws[..., j]) for j in range(11)) > 1000
