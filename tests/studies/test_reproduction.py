import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import surveyblend as sb
from surveyblend.core.blending.published import LeastSquares
from surveyblend.core.studies.sufficient import Surveys
from surveyblend.studies import reproduce_blended_priors
from surveyblend.studies.reproduction import PRIORS, SCENARIOS


def by_rows(X, y):
    coef, rss, *_ = np.linalg.lstsq(X, y)
    return coef, X.T @ X, rss[0]


def test_drawn_statistics_are_distributed_as_those_of_rows():
    rng, model = np.random.default_rng(0), SCENARIOS["B"]
    slow = map(np.array, zip(*(by_rows(*model.rows(rng, 8)) for _ in range(2000)), strict=True))

    def features(coef, gram, rss):
        joint = np.einsum("ri,rij,rj->r", coef - model.coef, gram, coef - model.coef)
        return np.column_stack([coef, gram.reshape(-1, 9)[:, 1:], rss, np.linalg.det(gram), joint])

    fast = features(*model.statistics(rng, 8, (2000,))[:3])
    assert stats.ks_2samp(features(*slow), fast).pvalue.min() > 0.001


@pytest.mark.parametrize("prior", PRIORS)
def test_batches_equal_the_estimator(prior):
    rng, model = np.random.default_rng(1), SCENARIOS["A"]
    surveys = [model.rows(rng, 50) for _ in range(2)]
    panels = [model._replace(coef=model.coef * [1, 1, f]).rows(rng, 300) for f in (1, 3, 0.5, 2)]
    coef, gram, rss = map(np.array, zip(*(by_rows(*panel) for panel in panels), strict=True))
    batch = LeastSquares(coef.reshape(2, 2, 3), gram.reshape(2, 2, 3, 3), rss.reshape(2, 2), 300)
    columns = Surveys.fit(surveys).blend(prior, batch, intervals=2)
    for k, panel in enumerate(panels):
        frames = [pd.DataFrame({"x1": X[:, 1], "x2": X[:, 2], "y": y}) for X, y in (surveys[k // 2], panel)]
        data = sb.stack(probability=frames[0], panel=frames[1])
        table = sb.BlendedRegression("y ~ x1 + x2", prior=prior).fit(data).summary()
        for name, values in columns.items():
            assert_allclose(values[k // 2, k % 2], table[name], rtol=1e-6, atol=1e-8, err_msg=name)


def test_the_table_covers_the_grid_and_does_not_depend_on_the_priors_asked_for():
    settings = {"surveys": 4, "panels": 2, "random_state": 0}
    table = reproduce_blended_priors(["noninformative", "zellner"], **settings)
    assert table.index.levshape == (2, 8, 3, 5, 2, 3)
    alone = reproduce_blended_priors("zellner", **settings)
    assert_frame_equal(alone.droplevel("estimator"), table.xs("zellner", level="estimator"))
    slope = table.xs(("B", 1000, "noninformative", "x2"), level=["scenario", "n", "estimator", "term"])
    assert_allclose(slope["posterior_variance"], 2**2 / (1000 * 0.5**2 * 0.99), rtol=0.1)
    assert (slope.drop(1.0, level="factor")["rejections"] == 1).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"priors": ["power"]}, "must be one of"),
        ({"surveys": 10**6}, "limited"),
        ({"priors": "zellner", "adaptive_intervals": 2}, "ignored"),
        ({"adaptive_intervals": 51}, "cannot exceed"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises(ValueError, match=message):
        reproduce_blended_priors(**settings)
