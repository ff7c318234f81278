import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from surveyblend.core.blending import safe
from surveyblend.core.blending.safe import safe_interval
from surveyblend.core.estimate import Estimate

ONE = np.eye(1)


def by_definition(y, centre, variance, alpha):
    """Invert the tests whose acceptance regions have the least prior predictive probability."""
    predictive = stats.norm(centre, np.sqrt(1 + safe.BIAS_VARIANCE + variance))
    w = 1 / (1 + np.exp(-np.linspace(-9, 9, 60_001)))
    low, high = stats.norm.ppf(alpha * w), stats.norm.isf(alpha * (1 - w))

    def inside(theta):
        mass = predictive.cdf(theta + high) - predictive.cdf(theta + low) + safe.FLAT_DENSITY * (high - low)
        best = mass.argmin()
        return min(y - theta - low[best], theta + high[best] - y)

    return [optimize.brentq(inside, y, y + side * 6, xtol=1e-4) for side in (-1, 1)]


@pytest.mark.parametrize(("y", "level"), [(0.0, 0.95), (1.2, 0.8), (-3.0, 0.95), (7.0, 0.99)])
def test_equals_the_inverted_tests(y, level):
    limits = safe_interval(Estimate(np.array([y]), ONE), [Estimate(np.zeros(1), ONE / 10)], level)
    assert_allclose(np.ravel(limits), by_definition(y, 0, 0.1, 1 - level), atol=2e-3)


@pytest.mark.parametrize("bias", [0, 1, -2, 4, 7, 50])
def test_coverage_is_exact_at_any_bias(bias):
    y = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None]
    lower, upper = safe_interval(Estimate(y, ONE), [Estimate(np.array([bias]), ONE / 20)])
    assert ((lower < 0) & (upper > 0)).mean() == pytest.approx(0.95, abs=0.001)
    assert (upper - lower).max() < 1.4 * 3.92


@pytest.mark.parametrize("bias", [0, 2])
def test_coverage_with_an_estimated_error_and_a_correlated_panel(bias):
    rng, count = np.random.default_rng(0), 10_000
    y, own = rng.standard_normal((2, count, 1))
    scale = rng.chisquare(8, (count, 1, 1)) / 8
    panel = Estimate(bias + 0.6 * y + 0.2 * own, 0.4 * scale)
    lower, upper = safe_interval(Estimate(y, scale, 8.0), [panel], cross=0.6 * scale)
    assert ((lower < 0) & (upper > 0)).mean() == pytest.approx(0.95, abs=0.008)


def test_shorter_in_agreement_and_usual_in_conflict():
    survey = Estimate(np.zeros(2), np.eye(2), 30.0)
    lower, upper = safe_interval(survey, [Estimate(np.array([0, 100.0]), np.eye(2) / 20)])
    assert_allclose((upper - lower) / (2 * stats.t.ppf(0.975, 30)), [0.84, 1], atol=0.01)


def test_a_panel_that_repeats_the_survey_changes_nothing():
    survey = Estimate(np.ones(1), ONE)
    assert_allclose(safe_interval(survey, [Estimate(np.ones(1) + 0.1, ONE)], cross=ONE), survey.interval())


def test_skewness_lengthens_one_side():
    lower, upper = Estimate(np.zeros(1), ONE, skew=0.3).interval()
    z = stats.norm.ppf(0.975)
    assert_allclose([lower[0], upper[0]], [-z, z + 0.3 * (2 * z**2 + 1) / 6])
