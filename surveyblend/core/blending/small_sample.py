"""The covariance of a survey regression, made fit for few rows and few PSUs.

A plain sandwich is too small in a small sample, noisy, and singular when terms outnumber PSUs. Three
steps mend that. Residuals are corrected for the leverage of their PSU (CR2, or HC2 without clusters).
Each variance gets Satterthwaite's degrees of freedom. It is then averaged with the variance under a
working model, which counts for `MODEL_DF` degrees of freedom, so that a rare level is never taken to be
precise because its few residuals happen to be small. All three steps fade as the sample grows.
"""

from typing import NamedTuple

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.errors import DataError
from surveyblend.core.estimate import Estimate, diagonal, invert
from surveyblend.core.families import GAUSSIAN, Family
from surveyblend.core.matrix import Matrix
from surveyblend.core.survey_glm import SurveyFit
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.core.variance import SampleDesign

MODEL_DF = 3.0
SKEW_ALLOWANCE = 1.5  # The samples that miss a long tail are also those that understate its skewness.
SLIGHT_LEVERAGE = 0.05  # Below this, a PSU's correction is taken to first order.


class SurveyEstimates(NamedTuple):
    """One estimate with two covariances."""

    marginal: Estimate  # For one reported contrast at a time, with its own degrees of freedom.
    joint: Estimate  # Positive definite, and already widened for its degrees of freedom.


def survey_estimates(
    X: Matrix,
    y: FloatArray,
    family: Family,
    design: SampleDesign,
    fit: SurveyFit,
    reported: FloatArray,
    separated: bool = False,
) -> SurveyEstimates:
    """Correct the covariance of `fit`. The rows of `reported` are the contrasts that get intervals.

    The columns of X should be far from collinear. Where the outcome is `separated` the residuals vanish,
    so the working model becomes a floor.
    """
    bread = invert(fit.information)
    score, slope = family.working(y, fit.eta)
    weights, psu = design.weights, _psu_codes(design)
    units = int(np.count_nonzero(weights if psu is None else np.bincount(psu, weights)))
    sandwich = fit.covariance
    if not design.replicates:
        root = np.sqrt(weights * slope)
        scaled = np.divide(weights * score, root, out=np.zeros(len(y)), where=root > 0)
        adjusted = _without_leverage(X, root, bread, scaled, psu) * root
        meat = design.covariance(X, np.divide(adjusted, weights, out=adjusted, where=weights > 0))
        sandwich = bread @ meat @ bread * (1 - 1 / units)  # The design's own factor has the mean's leverage.
    model = _WorkingModel(X, weights * np.sqrt(slope), psu, _correlation(score, slope, weights, psu))

    contrasts = np.eye(len(bread))
    if all(
        (block[:, 0] == 1).all() for _, block in X.blocks()
    ):  # Trade the intercept for the level at the centre of the data.
        contrasts[0] = fit.information[0] / fit.information[0, 0]
    coded_model, coded_df, _ = model.moments(contrasts @ bread)
    coded = contrasts @ sandwich @ contrasts.T
    size = float(np.average(diagonal(coded) / diagonal(coded_model), weights=coded_df))
    if not (separated or size > 1e-20 * np.mean(np.square(y))) or design.df < 1:
        raise DataError(
            f"{X.label} shows no sampling error: the model fits it exactly, or it is a census, or it has "
            "no more PSUs than strata. There is nothing against which to weigh a panel."
        )

    size = max(size, 1.0) if separated else size
    most_df = min(design.df, float(np.count_nonzero(weights) - len(bread)))

    def moderate(observed: FloatArray, expected: FloatArray, df: FloatArray) -> tuple[FloatArray, FloatArray]:
        df = df * design.df / max(design.df, units)
        own = df / (df + MODEL_DF)
        if separated:
            own = own * (diagonal(observed) > size * diagonal(expected))
        mixed = observed * np.sqrt(np.outer(own, own)) + size * expected * np.sqrt(np.outer(1 - own, 1 - own))
        return mixed, np.minimum(df + MODEL_DF, most_df)

    sandwich = reported @ sandwich @ reported.T
    expected, df, cubes = model.moments(reported @ bread)
    mixed, df = moderate(sandwich, expected, df)
    # The working model may raise a confidence interval's variance but not lower it.
    ratio = np.sqrt(np.maximum(diagonal(sandwich) / diagonal(mixed), 1))
    skew = SKEW_ALLOWANCE * cubes * _skewness(score[weights > 0]) if family is GAUSSIAN else 0.0
    marginal = Estimate(reported @ fit.coef, mixed * np.outer(ratio, ratio), df, skew)

    mixed, df = moderate(coded, coded_model, coded_df)
    # Correlations are many, so they lean further on the working model than the variances do.
    lean = len(df) / (len(df) + df.mean())
    ratio = np.sqrt(diagonal(mixed) / diagonal(coded_model))
    steady = Estimate(fit.coef, (1 - lean) * mixed + lean * coded_model * np.outer(ratio, ratio), df)
    back = np.linalg.inv(contrasts)
    return SurveyEstimates(marginal, Estimate(fit.coef, back @ steady.widened() @ back.T))


class _WorkingModel(NamedTuple):
    """Standardised residuals with one variance, and one correlation within PSUs."""

    X: Matrix
    factor: FloatArray
    psu: IntArray | None
    correlation: float

    def moments(self, bread: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The covariance of `bread` times the score, the effective number of PSUs behind each entry, and
        the share of the residuals' skewness that each entry keeps.
        """
        covariance, cubes, fourth = np.zeros((len(bread),) * 2), np.zeros(len(bread)), np.zeros(len(bread))
        squares = np.zeros((0 if self.psu is None else int(self.psu.max()) + 1, len(bread)))
        for span, block in self.X.blocks():
            influence = block @ bread.T * self.factor[span, None]
            squared = np.square(influence)
            covariance += influence.T @ influence
            cubes += np.einsum("ij,ij->j", squared, influence)
            if self.psu is None:
                fourth += np.einsum("ij,ij->j", squared, squared)
            else:
                np.add.at(squares, self.psu[span], squared)
        cubes /= diagonal(covariance) ** 1.5
        if self.psu is not None:
            sums = self.X.totals(self.psu, len(squares), self.factor) @ bread.T
            covariance = (1 - self.correlation) * covariance + self.correlation * sums.T @ sums
            fourth = np.square((1 - self.correlation) * squares + self.correlation * sums**2).sum(axis=0)
        return covariance, diagonal(covariance) ** 2 / fourth, cubes


def _skewness(values: FloatArray) -> float:
    centred = values - values.mean()
    return float(centred**2 @ centred / len(values) / centred.std() ** 3)


def _psu_codes(design: SampleDesign) -> IntArray | None:
    return None if design.psu is None else np.unique(design.psu, return_inverse=True)[1]


def _correlation(score: FloatArray, slope: FloatArray, weights: FloatArray, psu: IntArray | None) -> float:
    """The moment estimate of the correlation between two residuals of one PSU."""
    if psu is None:
        return 0.0
    used = weights > 0
    residual = used * score / np.sqrt(np.maximum(slope, 1e-300))
    sizes, total = np.bincount(psu, used), residual @ residual
    pairs = sizes @ (sizes - 1)
    if pairs == 0 or total == 0:
        return 0.0
    products = np.square(np.bincount(psu, residual)).sum() - total
    return float(np.clip(products / pairs / (total / sizes.sum()), 0, 0.9))


def _without_leverage(
    X: Matrix, root: FloatArray, bread: FloatArray, residual: FloatArray, psu: IntArray | None
) -> FloatArray:
    """(I − H)^(−1/2) times each PSU's residuals, where H is its block of the hat matrix of `root` times X."""
    leverage = X.quadratic_forms(bread) * root**2
    if psu is None:
        return residual * _inflation(leverage)
    pulls, adjusted = X.totals(psu, int(psu.max()) + 1, root * residual) @ bread, residual.copy()
    for span, block in X.blocks():
        adjusted[span] += root[span] * np.einsum("ij,ij->i", block, pulls[psu[span]]) / 2
    order, ends = np.argsort(psu, kind="stable"), np.r_[0, np.bincount(psu).cumsum()]
    whiten = linalg.root(bread)
    for unit in np.flatnonzero(np.bincount(psu, leverage) > SLIGHT_LEVERAGE):
        members = order[ends[unit] : ends[unit + 1]]
        whitened = X.take(members) @ whiten * root[members, None]
        vectors, values, _ = np.linalg.svd(whitened, full_matrices=False)
        own = residual[members]
        adjusted[members] = own + vectors @ ((_inflation(values**2) - 1) * (own @ vectors))
    return adjusted


def _inflation(leverage: FloatArray) -> FloatArray:
    """Residuals of full leverage are zero but for rounding, and stay so."""
    return np.asarray(1 / np.sqrt(np.maximum(1 - leverage, 1e-6)))
