import numpy as np
import pytest
from numpy.testing import assert_allclose

from surveyblend.core.matching import donor_search
from surveyblend.core.matching.donors import local_residuals, nearest_donors
from surveyblend.core.matching.points import Points, combine_codes
from tests.oracles.matching import all_distances, random_points


def brute_shares(distance, k, weights):
    shares = np.zeros(distance.shape)
    for row, d in zip(shares, distance.round(9), strict=True):
        places = min(k, np.isfinite(d).sum())
        radius = np.sort(d)[places - 1]
        row[d < radius] = 1
        row[d == radius] = (places - (d < radius).sum()) / (d == radius).sum()
    return shares * weights / (shares @ weights)[:, None]


@pytest.mark.parametrize("tree_cost", [0, 20])
@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("k", [1, 4, 70])
@pytest.mark.parametrize(
    ("axes", "factors", "classes", "digits"),
    [(1, 0, 1, 9), (2, 0, 3, 1), (0, 0, 3, 0), (0, 4, 1, 0), (2, 3, 2, 1), (1, 2, 1, 9)],
)
def test_shares_equal_brute_force(monkeypatch, tree_cost, power, k, axes, factors, classes, digits):
    monkeypatch.setattr(donor_search, "TREE_COST", tree_cost)
    monkeypatch.setattr(donor_search, "CACHED_POINTS", tree_cost * 100)
    rng = np.random.default_rng(k)
    a, b = (random_points(rng, n, axes, factors, classes, digits, power) for n in (80, 120))
    weights, use = rng.uniform(1, 3, 120), rng.random(80)
    expected = brute_shares(all_distances(a, b), k, weights)
    near = nearest_donors(a, b, k, weights)
    assert_allclose(near.average(np.eye(120)), expected, atol=1e-12)
    assert_allclose(near.usage(use, power=2), use @ expected**2, atol=1e-12)
    donor, distance = near.draw(rng)
    assert (expected[np.arange(80), donor] > 0).all()
    assert_allclose(distance, all_distances(a, b)[np.arange(80), donor], atol=1e-12)


def test_draws_follow_the_shares():
    donors, weights = np.array([0.1, 0.1, 0.5, 0.3, 0.9]), np.array([1.0, 2, 3, 1, 9])
    near = nearest_donors(np.full(40_000, 0.3), donors, k=2, weights=weights)
    drawn = np.bincount(near.draw(np.random.default_rng(0))[0], minlength=5) / 40_000
    assert_allclose(drawn, np.array([1 / 3, 2 / 3, 1, 1, 0]) / 3, atol=0.01)


def test_one_donor_serves_everyone():
    assert_allclose(nearest_donors(np.arange(4.0), np.array([7.0]), k=3).average(np.array([2.0])), 2)


@pytest.mark.parametrize("digits", [1, 3, 9])
def test_local_residuals_estimate_the_noise_around_a_curve(digits):
    rng = np.random.default_rng(1)
    x = rng.normal(size=20_000).round(digits)
    residuals = local_residuals(Points.of(x), (5 * np.sin(x) + rng.normal(0, 2, len(x)))[:, None])
    assert_allclose(np.mean(residuals**2), 4, rtol=0.04)


def test_codes_combine_beyond_the_range_of_integers():
    rng = np.random.default_rng(2)
    rows = rng.integers(0, 10**6, (50, 8))[rng.integers(0, 50, 300)]
    assert (combine_codes(list(rows.T)) == np.unique(rows, axis=0, return_inverse=True)[1].ravel()).all()
