import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from surveyblend.core.errors import DataError
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.calibration import calibrate, linear, logit, raking, truncated


def two_factors(rng, n=400):
    a, b = rng.integers(3, size=n), rng.integers(2, size=n)
    return a, b, np.column_stack([np.ones(n), a == 1, a == 2, b == 1])


def test_raking_is_iterative_proportional_fitting():
    rng = np.random.default_rng(0)
    a, b, X = two_factors(rng)
    base = rng.uniform(1, 3, len(X))
    weights = base.copy()
    for _ in range(200):
        weights *= (np.array([500, 200, 100]) / np.bincount(a, weights))[a]
        weights *= (np.array([300, 500]) / np.bincount(b, weights))[b]
    assert_allclose(calibrate(Matrix.of(X), base, np.array([800.0, 200, 100, 500])).weights, weights, 1e-8)


def test_linear_has_a_closed_form_whatever_the_units():
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(300), rng.normal(size=(300, 2))])
    totals = np.array([300.0, 40, -25])
    expected = 1 + X @ np.linalg.solve(X.T @ X, totals - X.sum(axis=0))
    units = np.array([[1, 2020, 0], [0, 1, 0], [0, 0, 1e9]])
    assert_allclose(
        calibrate(Matrix.of(X @ units), np.ones(300), totals @ units, linear).weights, expected, 1e-6
    )


@pytest.mark.parametrize("make", [logit, lambda *b: truncated(raking, *b), lambda *b: truncated(linear, *b)])
def test_bounded_weights_are_found_exactly_when_a_linear_program_finds_some(make):
    rng, outcomes = np.random.default_rng(2), set()
    for _ in range(25):
        X = np.column_stack([two_factors(rng, 120)[2], rng.normal(size=120)])
        wanted = np.exp(X @ rng.normal(0, 0.35, 5))
        totals = X.T @ wanted / wanted.mean()
        feasible = linprog(np.zeros(120), A_eq=X.T, b_eq=totals, bounds=(0.5, 1.8)).success
        outcomes.add(feasible)
        if not feasible:
            with pytest.raises(DataError, match="No weights"):
                calibrate(Matrix.of(X), np.ones(120), totals, make(0.5, 1.8))
            continue
        weights = calibrate(Matrix.of(X), np.ones(120), totals, make(0.5, 1.8)).weights
        assert_allclose(weights @ X, totals, atol=1e-6)
        assert 0.5 <= weights.min() <= weights.max() <= 1.8
    assert outcomes == {True, False}


def test_conflicts_are_named():
    x = np.random.default_rng(3).uniform(size=(200, 2))
    X = Matrix.of(np.column_stack([np.ones(200), x, np.zeros(200)]), ["Intercept", "age", "income", "west"])
    with pytest.raises(DataError, match="columns 'income' ask"):
        calibrate(X, np.ones(200), np.array([200.0, 100, 260, 0]))
    with pytest.raises(DataError, match="columns 'west' are empty"):
        calibrate(X, np.ones(200), np.array([200.0, 100, 100, 10]))
