import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb
from surveyblend.core.families import LOGIT
from surveyblend.core.matrix import Matrix
from surveyblend.core.survey_glm import fit_survey_glm
from surveyblend.spec.data import Data
from surveyblend.spec.model import compile_model

rng = np.random.default_rng(0)
N = 12_000
FRAME = pd.DataFrame(
    {
        "y": rng.integers(0, 2, N),
        "x": np.where(rng.random(N) < 0.1, np.nan, rng.normal(50, 1, N)),
        "a": rng.integers(0, 12, N),
        "b": rng.integers(0, 15, N),
        "k": rng.integers(-3, 0, N),
        "w": rng.uniform(1, 3, N),
    }
)


def sample(right):
    data = Data(FRAME, sb.Design(weights="w", strata="k"))
    return compile_model(data, f"y ~ {right}", "binomial").samples["sample"]


@pytest.mark.parametrize("right", ["C(a) + x + C(b, contr.sum) + x:C(k)", "0 + C(a):C(k)"])
def test_tallies_of_wide_factors_equal_dense_products(right):
    rows = sample(right)
    X, dense, w = rows.X, rows.X.dense(), rows.design.weights
    assert X.has_wide_factors
    coef, groups = np.arange(2.0 * X.shape[1]).reshape(-1, 2), np.arange(len(X)) % 7
    assert_allclose(X @ coef, dense @ coef)
    assert_allclose(X.weighted_sum(w), w @ dense)
    assert_allclose(X.gram(w), dense.T * w @ dense, atol=1e-8)
    assert_allclose(X.totals(groups, 7, w), [(w * (groups == k)) @ dense for k in range(7)], atol=1e-8)
    scatter = np.cov(rng.normal(size=(X.shape[1], 100)))
    assert_allclose(X.quadratic_forms(scatter), np.vecdot(dense @ scatter, dense))
    assert_allclose(X.moments(w)[1], np.cov(dense.T, aweights=w, ddof=0), atol=1e-10)
    ours, expected = (fit_survey_glm(matrix, rows.y, LOGIT, rows.design) for matrix in (X, Matrix.of(dense)))
    assert_allclose(ours.coef, expected.coef, atol=1e-8)
    assert_allclose(ours.covariance, expected.covariance, rtol=1e-5, atol=1e-9)


def test_cells_are_the_distinct_rows():
    X = sample("C(a) * k + b").X
    pooled, cell = X.cells()
    assert len(pooled) == len(np.unique(X.dense(), axis=0))
    assert_allclose(pooled.dense()[cell], X.dense())
    assert sample("x + k").X.cells() is None
