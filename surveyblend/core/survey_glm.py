"""A generalised linear model with its design-based covariance."""

from typing import NamedTuple

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.errors import DataError
from surveyblend.core.families import Family
from surveyblend.core.glm import fit_glm
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import FloatArray
from surveyblend.core.variance import SampleDesign


class SurveyFit(NamedTuple):
    coef: FloatArray
    covariance: FloatArray
    information: FloatArray  # X'WX at unit dispersion, plus any ridge
    eta: FloatArray  # the linear predictor of each row, with the offset


def fit_survey_glm(
    X: Matrix,
    y: FloatArray,
    family: Family,
    design: SampleDesign,
    *,
    offset: FloatArray | None = None,
    ridge: FloatArray | None = None,
) -> SurveyFit:
    """Fit with the design's weights. The covariance is a sandwich, or comes from refits on replicates."""
    fit = fit_glm(X, y, family, design.weights, offset=offset, ridge=ridge)
    eta = X @ fit.coef if offset is None else X @ fit.coef + offset
    if design.replicates:
        refits = fit_glm(X, y, family, design.replicates.weights, offset=offset, ridge=ridge, start=fit.coef)
        if refits.failed.any():
            raise DataError(
                f"The model cannot be fitted on {refits.failed.sum()} of the {len(refits.failed)} replicates "
                f"of {X.label}: they leave a level empty or separate the outcome. Merge rare levels."
            )
        covariance = design.replicate_covariance(refits.coef - fit.coef)
    else:
        bread = linalg.inverse(fit.information)
        covariance = bread @ design.covariance(X, family.working(y, eta)[0]) @ bread
    return SurveyFit(fit.coef, np.asarray(covariance + covariance.T) / 2, fit.information, eta)
