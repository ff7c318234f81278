import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment

from surveyblend.core.errors import DataError
from surveyblend.core.matching import assignment
from tests.oracles.matching import all_distances, random_points


@pytest.mark.parametrize("solver", ["dense", "matching", "programme"])
@pytest.mark.parametrize(("donors", "uses"), [(60, 1), (75, 1), (450, 1), (21, 3)])
@pytest.mark.parametrize(
    ("axes", "factors", "classes", "digits", "power"),
    [(2, 0, 1, 9, 2), (1, 0, 1, 9, 1), (2, 0, 3, 0, 1), (1, 2, 1, 1, 1), (0, 3, 1, 0, 1), (0, 0, 2, 0, 1)],
)
def test_total_distance_is_least(monkeypatch, solver, donors, uses, axes, factors, classes, digits, power):
    monkeypatch.setattr(assignment, "BATCH", 10)
    monkeypatch.setattr(assignment, "DENSE_ENTRIES", 10**9 if solver == "dense" else 0)
    monkeypatch.setattr(assignment, "PROGRAMME_COST", 10**9 if solver == "matching" else 0)
    rng = np.random.default_rng(donors)
    a, b = (random_points(rng, n, axes, factors, classes, digits, power) for n in (60, donors))
    b.numeric[:] += 1
    cost = np.tile(all_distances(a, b), uses)
    donor, distance = assignment.assign(rng, a, b, uses)
    assert np.bincount(donor).max() <= uses
    assert_allclose(distance, cost[np.arange(60), donor])
    assert_allclose(distance.sum(), cost[linear_sum_assignment(cost)].sum())


@pytest.mark.parametrize("limit", ["MOST_PAIRS", "MOST_RIVALS"])
def test_a_problem_past_a_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(assignment, "DENSE_ENTRIES", 0)
    monkeypatch.setattr(assignment, limit, 50)
    rng = np.random.default_rng(0)
    a, b = (random_points(rng, 200, 2, 0, 1, 9, 2) for _ in range(2))
    with pytest.raises(DataError, match=r"limit (of|is) 50"):
        assignment.assign(rng, a, b, 1)
