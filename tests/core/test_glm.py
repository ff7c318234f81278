import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from surveyblend import DataError
from surveyblend.core.families import FAMILIES, GAUSSIAN, LOGIT, POISSON, PROBIT
from surveyblend.core.glm import SeparationError, fit_glm, weak_ridge
from surveyblend.core.matrix import Matrix

DENSITIES = {
    "gaussian": lambda y, eta: stats.norm.logpdf(y, eta),
    "binomial": lambda y, eta: stats.bernoulli.logpmf(y, stats.logistic.cdf(eta)),
    "probit": lambda y, eta: stats.bernoulli.logpmf(y, stats.norm.cdf(eta)),
    "poisson": lambda y, eta: stats.poisson.logpmf(y, np.exp(eta)),
}


def problem(family, n=300, discrete=False):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(n), rng.integers(0, 3, (n, 2)) if discrete else rng.normal(size=(n, 2))])
    return X, family.sample(rng, X @ [0.2, 0.5, -0.4]), rng.uniform(0.5, 3, n)


@pytest.mark.parametrize("name", FAMILIES)
def test_maximises_the_weighted_likelihood(name):
    X, y, w = problem(FAMILIES[name])
    offset = np.linspace(-0.5, 0.5, len(y))
    best = optimize.minimize(
        lambda b: -w @ DENSITIES[name](y, X @ b + offset) / len(y), np.zeros(3), tol=1e-9
    )
    assert_allclose(fit_glm(X, y, FAMILIES[name], w, offset=offset).coef, best.x, atol=1e-6)
    assert_allclose(FAMILIES[name].log_likelihood(y, offset), DENSITIES[name](y, offset))


@pytest.mark.parametrize("name", FAMILIES)
def test_cells_and_batches_equal_single_fits_on_rows(name):
    family = FAMILIES[name]
    X, y, w = problem(family, 3000, discrete=True)
    assert len(Matrix.of(X).cells()[0]) == 9
    batch = np.random.default_rng(1).poisson(1.0, (5, len(y))) * w
    singles = [fit_glm(X, y, family, row, offset=np.zeros(len(y))) for row in batch]
    fits = fit_glm(X, y, family, batch, start=singles[0].coef)
    assert not fits.failed.any()
    assert_allclose(fits.coef, [fit.coef for fit in singles], rtol=1e-7)
    assert_allclose(fits.information, [fit.information for fit in singles], rtol=1e-6)


@pytest.mark.parametrize("family", [LOGIT, PROBIT, POISSON])
@pytest.mark.parametrize("flip", [False, True])
def test_separation_is_named_and_a_ridge_cures_it(family, flip):
    X, y, _ = problem(family)
    rare = np.arange(len(y)) < 5
    X = Matrix.of(np.column_stack([X, rare ^ flip]), ["Intercept", "a", "b", "rare"])
    y[rare] = 0
    with pytest.raises(SeparationError, match="'rare'"):
        fit_glm(X, y, family)
    assert np.abs(fit_glm(X, y, family, ridge=weak_ridge(X)).coef).max() < 12


def test_a_steep_fit_is_not_called_separated():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(4000), rng.normal(size=4000)])
    y = 1.0 * (X[:, 1] + 0.01 * rng.normal(size=4000) > 0)
    assert 70 < fit_glm(X, y, PROBIT).coef[1] < 150


def test_a_batch_flags_its_failures():
    X, y, w = problem(LOGIT)
    batch = np.array([w, w * (y == (X[:, 1] > 0)), w * (np.arange(len(y)) < 2)])
    assert fit_glm(X, y, LOGIT, batch).failed.tolist() == [False, True, True]


def test_recovers_from_a_poor_start():
    X, y, w = problem(LOGIT)
    far = fit_glm(X, y, LOGIT, w, start=np.array([4.0, -4, 4]))
    assert_allclose(far.coef, fit_glm(X, y, LOGIT, w).coef, rtol=1e-8)


def test_large_means_cost_no_accuracy():
    X, y, _ = problem(GAUSSIAN)
    shifted = X + np.array([0, 1e5, 0])
    assert_allclose(fit_glm(shifted, y, GAUSSIAN).coef[1:], fit_glm(X, y, GAUSSIAN).coef[1:], rtol=1e-8)


def test_collinear_columns_are_named():
    X, y, _ = problem(GAUSSIAN)
    named = Matrix.of(np.column_stack([X, X[:, 1] - 2 * X[:, 2]]), ["Intercept", "a", "b", "c"])
    with pytest.raises(DataError, match="'c' is collinear with 'a', 'b'"):
        fit_glm(named, y, GAUSSIAN)
