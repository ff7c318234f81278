import numpy as np
import pytest
from numpy.testing import assert_allclose

from surveyblend.core.vendors.lasso import largest_penalty, least_risk, penalty_grid, solve_lasso


def problems(seed, k, rank, level, count=40):
    """Nearly collinear predictors, and a target, that span `rank` dimensions."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(60), rng.normal(size=(60, rank - 1))])
    coef = 0.5 + 0.1 * rng.normal(size=(count, rank, k + 1))
    Z = X @ coef + level
    return Z.mT @ Z / 60


@pytest.mark.parametrize(
    ("k", "rank", "level"),
    [(1, 3, 0), (8, 1, 0), (8, 3, 0), (8, 15, 0), (8, 15, 170), (8, 3, 2000), (20, 9, 5)],
)
def test_weights_meet_the_conditions_of_a_minimum(k, rank, level):
    moments = problems(0, k, rank, level)
    penalties = penalty_grid(moments)
    weights = solve_lasso(moments, penalties)
    pull = 2 * (moments[:, None, :-1, -1] - weights @ moments[:, :-1, :-1])
    slack, limit = 1e-12 * largest_penalty(moments).max(), penalties[..., None]
    assert (np.abs(pull) <= limit + slack).all()
    assert np.abs(pull - limit * np.sign(weights))[weights != 0].max() < slack
    assert np.count_nonzero(weights, axis=-1).max() <= rank
    assert not weights[:, 0].any()


def test_no_penalty_is_least_squares():
    moments = problems(1, 5, 9, 0)
    exact = np.linalg.solve(moments[:, :-1, :-1], moments[:, :-1, -1:])[..., 0]
    assert_allclose(solve_lasso(moments, np.zeros((40, 1)))[:, 0], exact, atol=1e-9)


def test_order_of_the_columns_does_not_matter():
    moments, order = problems(2, 6, 4, 10), np.array([3, 0, 5, 1, 4, 2, 6])
    penalties = penalty_grid(moments)
    shuffled = solve_lasso(moments[:, order][:, :, order], penalties)
    assert_allclose(shuffled, solve_lasso(moments, penalties)[..., order[:-1]], atol=1e-8)


def test_a_repeated_column_changes_no_fit():
    moments, twice = problems(3, 3, 6, 1), np.array([0, 1, 2, 0, 3])
    penalties = penalty_grid(moments)
    weights = solve_lasso(moments[:, twice][:, :, twice], penalties)
    weights[..., 0] += weights[..., 3]
    assert_allclose(weights[..., :3], solve_lasso(moments, penalties), atol=1e-9)


def test_least_risk_is_mallows_cp_for_independent_noise():
    moments, variance = problems(4, 6, 10, 1), 0.004
    penalties = penalty_grid(moments)
    weights = solve_lasso(moments, penalties)
    error = np.vecdot(weights @ moments[:, :-1, :-1] - 2 * moments[:, None, -1, :-1], weights)
    best = (error + 2 * variance * np.count_nonzero(weights, axis=-1)).argmin(axis=1)
    assert (best < 99).any()
    assert_allclose(
        least_risk(moments, variance * moments[:, :-1, :-1], penalties), penalties[range(40), best]
    )
