import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from surveyblend.core.blending.published import PUBLISHED_PRIORS, LeastSquares, hotelling, published_posterior


def sample(rng, n, slope):
    X = np.c_[np.ones(n), rng.normal(2, 1, n)]
    y = X @ [1, slope] + rng.normal(size=n)
    coef, (rss,), *_ = np.linalg.lstsq(X, y)
    return X, y, LeastSquares(coef, X.T @ X, rss, n)


@pytest.mark.parametrize("slope", [0.5, 1.5])
@pytest.mark.parametrize("prior", PUBLISHED_PRIORS)
def test_equals_least_squares_on_rows_that_stand_for_the_prior(prior, slope):
    rng, n, m = np.random.default_rng(3), 30, 400
    (X, y, survey), (Z, _, panel) = sample(rng, n, 0.5), sample(rng, m, slope)
    rejected = hotelling(survey, panel.coef).p_value < 0.05
    assert rejected == (slope > 1)
    error = np.sqrt((np.linalg.pinv(Z) ** 2).sum(axis=1) * panel.rss / (m - 2))
    distance = np.maximum(abs(survey.coef - panel.coef), error)
    rows = {
        "noninformative": np.eye(2) / np.sqrt(n),
        "conjugate": np.eye(2) * np.sqrt(np.log(m) if rejected else m),
        "zellner": Z / (m if rejected else 1),
        "conjugate_distance": np.diag(np.sqrt(np.log(m)) / distance),
        "zellner_distance": Z / distance / np.sqrt(m),
    }[prior]
    stacked = np.vstack([X, rows])
    mean, (squares,), *_ = np.linalg.lstsq(stacked, np.r_[y, rows @ panel.coef * (prior != "noninformative")])
    marginal = stats.t(n, mean, np.sqrt((np.linalg.pinv(stacked) ** 2).sum(axis=1) * squares / n))
    posterior = published_posterior(prior, survey, panel)
    assert_allclose([posterior.mean, posterior.sd], [mean, marginal.std()], rtol=1e-8)
    assert_allclose(posterior.interval(0.9), marginal.interval(0.9), rtol=1e-8)


def test_hotelling_rescales_the_regression_f_test():
    X, y, survey = sample(np.random.default_rng(0), 25, 0.5)
    fixed = np.array([1.3, 0.2])
    classical = (np.square(y - X @ fixed).sum() - survey.rss) / 2 / (survey.rss / 23)
    test = hotelling(survey, fixed)
    assert_allclose(
        [test.statistic, test.p_value], [classical * 23 / 24, stats.f.sf(classical * 23 / 24, 2, 23)]
    )


@pytest.mark.parametrize("prior", PUBLISHED_PRIORS)
def test_batches_equal_single_calls(prior):
    rng = np.random.default_rng(1)
    survey, panels = sample(rng, 30, 0.5)[2], [sample(rng, 200, slope)[2] for slope in (0.5, 2)]
    batch = LeastSquares(*(np.array(field) for field in list(zip(*panels, strict=True))[:3]), 200)
    assert_allclose(
        np.broadcast_to(published_posterior(prior, survey, batch).sd, (2, 2)),
        [published_posterior(prior, survey, panel).sd for panel in panels],
    )
