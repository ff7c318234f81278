"""The five conjugate priors of Wiśniowski, Sakshaug, Perez Ruiz and Blom (2020), and their test.

Every array may have leading batch axes, which broadcast, so one call serves a whole simulation.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core.estimate import StudentPosterior, diagonal, invert, times
from surveyblend.core.types import FloatArray

PUBLISHED_PRIORS = ("noninformative", "conjugate", "zellner", "conjugate_distance", "zellner_distance")
TEST_SIZE = 0.05


class LeastSquares(NamedTuple):
    """Sufficient statistics of a linear regression: b (..., p), X'X (..., p, p), RSS (...) and n."""

    coef: FloatArray
    gram: FloatArray
    rss: FloatArray
    n: float

    @property
    def residual_variance(self) -> FloatArray:
        """The unbiased estimate of the error variance."""
        return np.asarray(np.asarray(self.rss) / (self.n - self.coef.shape[-1]))


class Hotelling(NamedTuple):
    """An F statistic, its degrees of freedom and its upper tail probability."""

    statistic: FloatArray
    df_numerator: float
    df_denominator: float
    p_value: FloatArray


def hotelling(survey: LeastSquares, panel_coef: FloatArray) -> Hotelling:
    """Test that the survey's coefficients equal the panel's, which are taken as fixed."""
    n, p = survey.n, survey.coef.shape[-1]
    distance = _quadratic(survey.gram, survey.coef - panel_coef) / survey.residual_variance
    statistic = distance * (n - p) / (p * (n - 1))
    return Hotelling(statistic, p, n - p, special.fdtrc(p, n - p, statistic))


def published_posterior(prior: str, survey: LeastSquares, panel: LeastSquares) -> StudentPosterior:
    """The exact posterior of the coefficients under one of `PUBLISHED_PRIORS`."""
    centre, precision = _prior(prior, survey, panel)
    unscaled = invert(survey.gram + precision)
    mean = survey.coef + times(unscaled, times(precision, centre - survey.coef))
    squares = survey.rss + _quadratic(survey.gram, mean - survey.coef) + _quadratic(precision, mean - centre)
    dispersion = np.asarray(squares / survey.n)
    return StudentPosterior(mean, unscaled * dispersion[..., None, None], survey.n, dispersion)


def _prior(prior: str, survey: LeastSquares, panel: LeastSquares) -> tuple[FloatArray, FloatArray]:
    """The prior mean, and the inverse of the paper's k₀V."""
    identity, m = np.eye(survey.coef.shape[-1]), panel.n
    if prior == "noninformative":
        return np.zeros_like(panel.coef), identity / survey.n
    if prior in ("conjugate", "zellner"):
        differ = np.asarray(hotelling(survey, panel.coef).p_value < TEST_SIZE)[..., None, None]
        if prior == "conjugate":
            return panel.coef, identity * np.where(differ, np.log(m), m)
        return panel.coef, panel.gram / np.where(differ, float(m) ** 2, 1.0)
    error = np.sqrt(diagonal(invert(panel.gram)) * panel.residual_variance[..., None])
    distance = np.maximum(np.abs(survey.coef - panel.coef), error)
    outer = distance[..., :, None] * distance[..., None, :]
    if prior == "conjugate_distance":
        return panel.coef, identity * np.log(m) / outer
    if prior == "zellner_distance":
        return panel.coef, panel.gram / (m * outer)
    raise ValueError(f"prior must be one of {PUBLISHED_PRIORS}, not {prior!r}.")


def _quadratic(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    return np.asarray((vector * times(matrix, vector)).sum(axis=-1))
