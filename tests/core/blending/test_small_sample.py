import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from surveyblend.core.blending.small_sample import survey_estimates
from surveyblend.core.families import GAUSSIAN
from surveyblend.core.matrix import Matrix
from surveyblend.core.survey_glm import fit_survey_glm
from surveyblend.core.variance import SampleDesign


def estimates(X, y, psu=None):
    design = SampleDesign.independent(np.ones(len(y)))
    if psu is not None:
        design = SampleDesign(
            design.weights, design.stratum, SampleDesign.independent(np.unique(psu)).strata, psu
        )
    fit = fit_survey_glm(Matrix.of(X), y, GAUSSIAN, design)
    return fit, *survey_estimates(Matrix.of(X), y, GAUSSIAN, design, fit, np.eye(X.shape[1]))


def test_a_mean_keeps_its_textbook_error_and_degrees_of_freedom():
    y = np.random.default_rng(0).normal(size=12)
    _, marginal, _ = estimates(np.ones((12, 1)), y)
    assert_allclose([marginal.sd[0], marginal.df[0]], [y.std(ddof=1) / np.sqrt(12), 11])


@pytest.mark.parametrize("size", [1, 6])
def test_equals_cr2_where_that_exceeds_the_working_model(size):
    rng, psu = np.random.default_rng(2), np.arange(72) // size
    X = np.c_[np.ones(72), rng.normal(size=72)[psu], rng.normal(size=72)]
    y = rng.normal(size=72) + rng.normal(size=72)[psu] * X[:, 1] ** 2
    influence = np.linalg.pinv(X)
    maker = np.eye(72) - X @ influence
    totals = np.array(
        [
            influence[:, at] @ np.linalg.solve(linalg.sqrtm(maker[np.ix_(at, at)]), (maker @ y)[at])
            for at in psu == np.unique(psu)[:, None]
        ]
    )
    cr2 = np.sqrt(np.square(totals - totals.mean(axis=0)).sum(axis=0))
    sd = estimates(X, y, psu if size > 1 else None)[1].sd
    assert_allclose(sd[1], cr2[1], rtol=1e-8)
    assert (sd >= cr2 * (1 - 1e-8)).all()


def test_a_level_with_one_row_is_not_taken_to_be_precise():
    y = np.random.default_rng(0).normal(size=80)
    fit, marginal, joint = estimates(np.c_[np.ones(80), np.arange(80) == 0], y)
    assert np.sqrt(fit.covariance[1, 1]) < 0.15
    assert marginal.sd[1] > 0.7
    assert joint.sd[1] > 1


def test_more_terms_than_psus_give_a_positive_definite_covariance():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(120), rng.normal(size=(120, 9))]
    fit, _, joint = estimates(X, rng.normal(size=120), np.arange(120) // 20)
    assert np.linalg.matrix_rank(fit.covariance) == 5
    assert np.linalg.cond(joint.covariance) < 100


def test_corrections_fade_in_a_large_sample():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(20_000), rng.normal(size=(20_000, 2))]
    fit, marginal, joint = estimates(X, rng.normal(size=20_000) * X[:, 1], np.arange(20_000) // 4)
    assert_allclose([marginal.sd, joint.sd], [np.sqrt(np.diag(fit.covariance))] * 2, rtol=0.005)
