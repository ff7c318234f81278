"""Each sample's own regression, as the blending priors need it.

A sample may lack a level or separate the outcome, and still has much to say about the other terms.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.blending.published import LeastSquares
from surveyblend.core.blending.small_sample import survey_estimates
from surveyblend.core.errors import DataError
from surveyblend.core.estimate import Estimate, diagonal, invert
from surveyblend.core.families import GAUSSIAN, Binary, Family
from surveyblend.core.glm import SeparationError, check_rank, fit_glm, weak_ridge
from surveyblend.core.matrix import Matrix
from surveyblend.core.survey_glm import fit_survey_glm
from surveyblend.core.types import BoolArray, FloatArray
from surveyblend.core.variance import SampleDesign

UNKNOWN = 1e4  # The variance, in observations' variances, of what a panel cannot estimate.


class Rows(NamedTuple):
    """The rows of one sample."""

    X: Matrix
    y: FloatArray
    offset: FloatArray | None = None


class SampleFit(NamedTuple):
    """One sample's regression."""

    marginal: Estimate  # For intervals on single coefficients.
    joint: Estimate  # For blending.
    dispersion: float  # The variance of the standardised residuals.
    rows: int
    missed: BoolArray  # Coefficients that this sample cannot estimate. Their values are placeholders.
    separated: bool  # Whether a weak prior keeps some coefficients finite.


class Pooled(NamedTuple):
    """What fills the gaps of a sample that lacks a level."""

    rows: Rows
    coef: FloatArray


def least_squares(fit: SampleFit) -> LeastSquares:
    """The sufficient statistics of a linear regression with the same estimate and covariance."""
    covariance = fit.joint.covariance
    rss = fit.dispersion * (fit.rows - len(covariance))
    return LeastSquares(fit.joint.value, fit.dispersion * invert(covariance), np.asarray(rss), fit.rows)


def pool(rows: Rows, family: Family) -> Pooled:
    """One regression on the rows of all samples."""
    ridge = None if family is GAUSSIAN else weak_ridge(rows.X)
    return Pooled(rows, fit_glm(rows.X, rows.y, family, offset=rows.offset, ridge=ridge).coef)


def fit_panel(rows: Rows, family: Family, pooled: Pooled | None = None) -> SampleFit:
    """Fit by quasi-likelihood. Given `pooled`, the panel may lack levels."""
    X, y, offset = rows
    lacking, pin = np.zeros(X.shape[1], dtype=bool), None
    if pooled:
        gram = X.gram()
        lacking = _lacking(X, gram)
        size = np.where(gram.diagonal() > 0, gram.diagonal(), 1)
        pin = np.diag(np.where(lacking, size, 0))  # Holds those at zero.
    try:
        fit, separated = fit_glm(X, y, family, offset=offset, ridge=pin), False
    except SeparationError:
        ridge = weak_ridge(X) + (0 if pin is None else pin)
        fit, separated = fit_glm(X, y, family, offset=offset, ridge=ridge), True
    eta = X @ fit.coef if offset is None else X @ fit.coef + offset
    df = len(X) - int(np.count_nonzero(~lacking))
    dispersion = _dispersion(X, y, eta, family, np.ones(len(X)), df, separated)
    bread = invert(fit.information)
    estimate = Estimate(fit.coef, dispersion * bread, float(df))
    missed = np.zeros_like(lacking)
    if pooled and lacking.any():
        null = _null_space(gram, lacking)
        missed[:] = null.any(axis=1)
        estimate = _fill(estimate, null, pooled, UNKNOWN * dispersion / float(family.slope(eta).mean()))
    # The panel's own intervals must also hold when its errors have unequal variances.
    sandwich = diagonal(bread @ X.gram(family.working(y, eta)[0] ** 2) @ bread)
    ratio = np.sqrt(np.maximum(sandwich / diagonal(estimate.covariance), 1))
    marginal = estimate._replace(covariance=estimate.covariance * np.outer(ratio, ratio))
    return SampleFit(marginal, estimate, dispersion, len(X), missed, separated)


def fit_survey(
    rows: Rows, family: Family, design: SampleDesign, directions: FloatArray, pooled: Pooled | None = None
) -> SampleFit:
    """Fit with the design, in the coding of `directions`, and report in the user's coding.

    A level that the survey lacks is given the pooled estimate, with the variance of one observation.
    """
    y, gram = rows.y, rows.X.gram(design.weights)
    lacking = missed = np.zeros(len(gram), dtype=bool)
    if pooled:
        gram = Matrix.of(rows.X @ directions).gram(design.weights)
        lacking = _lacking(rows.X, gram)
        free = _null_space(gram, lacking)
        null = directions @ free
        missed = (np.abs(null) > 1e-9 * (np.abs(directions) @ np.abs(free))).any(axis=1)
        check_rank(rows.X, gram + np.diag(lacking * (1 + gram.diagonal())))
    else:
        check_rank(rows.X, gram)
        gram = directions.T @ gram @ directions
    back = directions[:, ~lacking] @ _orthogonal(
        gram[np.ix_(~lacking, ~lacking)], rows.X.names[0] == "Intercept"
    )
    X = replace(Matrix.of(rows.X @ back), label=rows.X.label)
    used = int(np.count_nonzero(design.weights))
    _check_spare_rows(rows.X, used - X.shape[1])
    try:
        fit, separated = fit_survey_glm(X, y, family, design, offset=rows.offset), False
    except DataError:  # The outcome is separated, in the sample or in one of its replicates.
        if family is GAUSSIAN:
            raise
        ridge = weak_ridge(X, design.weights)
        fit, separated = fit_survey_glm(X, y, family, design, offset=rows.offset, ridge=ridge), True
    dispersion = _dispersion(rows.X, y, fit.eta, family, design.weights, used - X.shape[1], separated)
    reported = np.where(missed[:, None], np.eye(1, X.shape[1]), back)
    marginal, joint = survey_estimates(X, y, family, design, fit, reported, separated)
    joint = Estimate(back @ joint.value, back @ joint.covariance @ back.T)
    if pooled and lacking.any():
        joint = _fill(joint, null, pooled, dispersion / float(family.slope(fit.eta).mean()))
    return SampleFit(marginal, joint, dispersion, used, missed, separated)


def _orthogonal(gram: FloatArray, intercept: bool) -> FloatArray:
    """The coding with uncorrelated columns that lies nearest to the given one. An intercept stays as it is.

    Covariances are corrected one column at a time, which would wreck those of nearly collinear columns.
    """
    if not intercept:
        return linalg.root(invert(gram))
    gram = gram / gram[0, 0]
    coding, mean = np.eye(len(gram)), gram[0, 1:]
    coding[1:, 1:] = linalg.root(invert(gram[1:, 1:] - np.outer(mean, mean)))
    coding[0, 1:] = -mean @ coding[1:, 1:]
    return coding


def _check_spare_rows(X: Matrix, spare: int) -> None:
    if spare < 1:
        raise DataError(
            f"{X.label} has {len(X)} usable rows for the model's {X.shape[1]} terms, which leaves none to "
            "measure the error. Use a simpler formula or more rows."
        )


def _dispersion(
    X: Matrix, y: FloatArray, eta: FloatArray, family: Family, weights: FloatArray, df: int, separated: bool
) -> float:
    """Pearson's estimate. A 0/1 outcome cannot be overdispersed, and separated counts understate it."""
    _check_spare_rows(X, df)
    if isinstance(family, Binary):
        return 1.0
    score, slope = family.working(y, eta)
    value = float(weights @ (score**2 / slope) / weights.sum() * np.count_nonzero(weights) / df)
    if separated:
        return max(value, 1.0)
    if value <= 1e-24 * (y @ y) / len(y):
        raise DataError(
            f"The model fits the outcome exactly in {X.label} ({len(X):,} rows), so it shows no sampling "
            "error. Check that the outcome varies, and that no term is computed from it."
        )
    return value


def _lacking(X: Matrix, gram: FloatArray) -> BoolArray:
    """The columns of factors that a sample's other columns determine."""
    of_factor = np.repeat(
        [part.codes is not None for part in X.parts], [part.table.shape[1] for part in X.parts]
    )
    return np.asarray(linalg.redundant(gram) & of_factor)


def _null_space(gram: FloatArray, lacking: BoolArray) -> FloatArray:
    """For each lacking column, a change in the coefficients that alters none of a sample's fitted values."""
    null = np.eye(len(gram))[:, lacking]
    null[~lacking] = -invert(gram[np.ix_(~lacking, ~lacking)]) @ gram[np.ix_(~lacking, lacking)]
    size = gram.diagonal()
    null[~lacking[:, None] & (null**2 * size[:, None] <= 1e-14 * size[lacking])] = 0
    return null


def _fill(estimate: Estimate, null: FloatArray, pooled: Pooled, variance: float) -> Estimate:
    """Move along `null` until the lacking levels stand where the pooled fit has them against the rest."""
    X = pooled.rows.X
    mean, spread = X.moments()
    if not (spread.diagonal() <= 1e-20 * mean**2).any():  # Without an intercept, levels stand against zero.
        spread = spread + np.outer(mean, mean)
    move = null @ invert(null.T @ spread @ null) @ null.T @ spread
    keep = np.eye(len(move)) - move
    # One observation's variance for an indicator, and the same in its own units for any other column.
    powers = sum(np.stack([((block @ null) ** k).sum(axis=0) for k in (2, 4)]) for _, block in X.blocks())
    added = (null * variance * np.divide(*np.asarray(powers))) @ null.T
    value = estimate.value + move @ (pooled.coef - estimate.value)
    return Estimate(value, keep @ estimate.covariance @ keep.T + added, estimate.df)
