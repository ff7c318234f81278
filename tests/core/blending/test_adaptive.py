import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

from surveyblend.core.blending import adaptive
from surveyblend.core.blending.adaptive import adaptive_posterior
from surveyblend.core.blending.power import power_posterior
from surveyblend.core.estimate import Estimate


def problem(p, seed=0, gap=1.5):
    rng = np.random.default_rng(seed)
    V, W = (
        np.linalg.inv(stats.wishart.rvs(3 * p + 5, np.eye(p), random_state=rng).reshape(p, p)) for _ in "VW"
    )
    value = 3 * rng.multivariate_normal(np.zeros(p), V)
    return Estimate(value, V), Estimate(value + gap * rng.multivariate_normal(np.zeros(p), V), W / 10)


def enumerated(survey, panel, cross):
    """Every component of the mixture, each by generalised least squares on both estimates."""
    p, (y, V), (m, W) = len(survey.value), survey[:2], panel[:2]
    noise, both = V + W - cross - cross.T, np.vstack([np.eye(p)] * 2)
    slopes = np.r_[noise[0, 1:] @ np.linalg.solve(noise[1:, 1:], m[1:]), m[1:]]
    own, other = (b[1:] @ np.linalg.solve(noise[1:, 1:], b[1:]) for b in (y, m))
    slopes *= np.sqrt(max(4 * own, 1) / max(other, 4 * own, 1))
    odds = adaptive.SCALING_PROBABILITY
    components = []
    for share, flat in ((1 - odds, 0), (odds, 1)) if p > 2 else ((1, 0),):
        m = panel.value + flat * adaptive.SCALING_MEAN * slopes
        observed = np.r_[y, m]
        scaling = flat * adaptive.SCALING_SD**2 * np.outer(slopes, slopes)
        S, axes = noise + scaling, np.zeros((p, p))
        if p > 1:
            sd = np.sqrt(np.diag(S)[1:])
            axes[1:, 1:] = sd[:, None] * linalg.sqrtm(S[1:, 1:] / np.outer(sd, sd))
            axes[0, 1:] = np.linalg.solve(axes[1:, 1:], S[1:, 0])
        axes[0, 0] = np.sqrt(S[0, 0] - axes[0] @ axes[0])
        prior = {}
        for floor, *own in itertools.product(range(len(adaptive.VARIANCES)), repeat=p + 1):
            key = tuple(max(floor, k) for k in own)
            mass = adaptive.FLOOR[floor] * adaptive.LEVEL[own[0]] * adaptive.SLOPE[own[1:]].prod()
            prior[key] = prior.get(key, 0) + mass
        for key, mass in prior.items():
            bias = scaling + (axes * np.minimum(adaptive.VARIANCES[list(key)], 1e8)) @ axes.T
            precision = np.linalg.inv(np.block([[V, cross], [cross.T, W + bias]]))
            covariance = np.linalg.inv(both.T @ precision @ both)
            gap = noise + bias
            density = np.exp(-(m - y) @ np.linalg.solve(gap, m - y) / 2 - np.linalg.slogdet(gap)[1] / 2)
            components.append(
                (share * mass * density, covariance @ both.T @ precision @ observed, covariance)
            )
    weights, means, covariances = map(np.array, zip(*components, strict=True))
    return weights / weights.sum(), means, covariances


@pytest.mark.parametrize(("p", "shared"), [(1, 0), (1, 0.2), (2, 0.1), (3, 0)])
def test_equals_the_enumerated_mixture(p, shared):
    survey, panel = problem(p)
    cross = shared * survey.covariance
    panel = panel._replace(covariance=panel.covariance + shared**2 * survey.covariance)
    posterior = adaptive_posterior(survey, [panel], cross=cross if shared else None)
    weights, means, covariances = enumerated(survey, panel, cross)
    mean = weights @ means
    covariance = np.tensordot(weights, covariances, 1) + (means - mean).T * weights @ (means - mean)
    assert_allclose(posterior.mean, mean, atol=1e-5)
    assert_allclose(posterior.covariance, covariance, atol=1e-5)
    sd = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    for limit, probability in zip(posterior.interval(0.9), (0.05, 0.95), strict=True):
        assert_allclose(weights @ special.ndtr((limit - means) / sd), probability, atol=1e-5)


def test_prior_probabilities_sum_to_one():
    assert_allclose([adaptive.FLOOR.sum(), adaptive.SLOPE.sum(), adaptive.LEVEL.sum()], 1)


def test_draws_match_the_summaries_beyond_the_exact_axes():
    survey, panel = problem(adaptive.EXACT_AXES + 8)
    other = panel._replace(value=survey.value + 0.3 * survey.sd)
    posterior = adaptive_posterior(survey, [panel, other])
    draws = posterior.draw(np.random.default_rng(0), 60_000)
    assert_allclose((draws.mean(axis=0) - posterior.mean) / posterior.sd, 0, atol=0.017)
    assert_allclose(draws.std(axis=0), posterior.sd, rtol=0.017)
    lower, upper = posterior.interval()
    assert_allclose([(draws < lower).mean(axis=0), (draws > upper).mean(axis=0)], 0.025, atol=0.0027)


@pytest.mark.parametrize("gap", [300, 1e6])
def test_a_useless_panel_leaves_the_student_interval(gap):
    survey, panel = problem(4, gap=gap)
    survey = survey._replace(df=9.0)
    limits = np.array(adaptive_posterior(survey, [panel]).interval())
    assert_allclose((limits - survey.interval()) / survey.sd, 0, atol=0.1)  # The grid of variances is coarse.


def test_one_bad_slope_does_not_spoil_the_others():
    survey = Estimate(np.zeros(8), np.eye(8))
    posterior = adaptive_posterior(survey, [Estimate(8.0 * np.eye(8)[3], np.eye(8) / 100)])
    assert abs(posterior.mean[3]) < 0.7
    assert np.delete(posterior.sd, 3).max() < 0.7


def test_batches_equal_single_calls():
    survey, panel = problem(4)
    values = panel.value + np.random.default_rng(1).normal(size=(2, 3, 4)) * survey.sd
    batch = adaptive_posterior(survey, [panel._replace(value=values), panel])
    single = adaptive_posterior(survey, [panel._replace(value=values[1, 2]), panel])
    assert_allclose(batch.covariance[1, 2], single.covariance)
    assert_allclose(np.array(batch.interval())[:, 1, 2], single.interval())


def test_agreement_among_panels_is_not_evidence_that_they_are_right():
    survey, panel = Estimate(np.zeros(3), np.eye(3)), Estimate(np.array([0, 3.0, 0]), np.eye(3) / 10)
    pooled = adaptive_posterior(survey, [panel._replace(covariance=panel.covariance / 5)])
    assert_allclose(adaptive_posterior(survey, [panel] * 5).interval(), pooled.interval(), atol=1e-9)


def test_a_good_panel_is_found_beside_a_bad_one():
    survey, good = problem(5, gap=0.8)
    bad = good._replace(value=good.value + 15 * survey.sd)
    alone, both = adaptive_posterior(survey, [good]), adaptive_posterior(survey, [bad, good])
    assert_allclose((both.mean - alone.mean) / alone.sd, 0, atol=0.1)
    assert_allclose(both.sd, alone.sd, rtol=0.05)


def test_cross_covariance_needs_one_panel():
    survey, panel = problem(1)
    with pytest.raises(ValueError, match="exactly one panel"):
        adaptive_posterior(survey, [panel, panel], cross=np.zeros((1, 1)))


def test_power_prior_is_a_precision_weighted_mean():
    survey, panel = Estimate(np.array([1.0]), np.array([[4.0]])), Estimate(np.array([3.0]), np.array([[0.5]]))
    posterior = power_posterior(survey, [panel], 0.25)
    assert_allclose([posterior.mean[0], posterior.covariance[0, 0]], [(1 / 4 + 3 / 2) / 0.75, 1 / 0.75])
