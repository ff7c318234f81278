"""Fitted weights, together with the estimating equations that produced them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from surveyblend.core.errors import DataError
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.calibration import Tilt, calibrate, linear, pool, raking, whitener
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.core.variance import Replicates


@dataclass(frozen=True, eq=False)
class Weighting:
    """The weights of a sample, whose parameters make ``own`` and ``reference`` scores sum to zero.

    ``slopes`` are the weights' derivatives by the parameters, and ``bread`` is minus the inverse of the
    equations' Jacobian. Weights that were not fitted have none of these.
    """

    weights: FloatArray
    own: tuple[Scores, ...] = ()
    reference: tuple[Scores, ...] = ()
    slopes: tuple[Scores, ...] = ()
    bread: FloatArray = field(default_factory=lambda: np.zeros((0, 0)))
    coef: FloatArray | None = None
    replicates: FloatArray | None = None  # the weights refitted on each replicate

    def refitted(self, replicates: Replicates | None, fit: Callable[[FloatArray], FloatArray]) -> "Weighting":
        """Add the weights that ``fit`` returns for each replicate's design weights."""
        if replicates is None:
            return self
        weights = np.empty((len(replicates.weights), len(self.weights)))
        for number, design_weights in enumerate(replicates.weights):
            try:
                weights[number] = fit(design_weights)
            except DataError as error:
                raise DataError(f"Replicate {number + 1} of {len(weights)} has no fit. {error}") from None
        return replace(self, replicates=weights)


def gram(X: Matrix, weights: FloatArray) -> FloatArray:
    """``X' diag(weights) X``, through the cells where rows repeat."""
    pooled, _, mass = pool(X, weights)
    return pooled.gram(mass)


def column_totals(X: Matrix, weights: FloatArray) -> FloatArray:
    """``weights @ X``, through the cells where rows repeat."""
    pooled, _, mass = pool(X, weights)
    return pooled.weighted_sum(mass)


def predictor(X: Matrix, coef: FloatArray) -> FloatArray:
    """``X @ coef``, through the cells where rows repeat."""
    cells = X.cells()
    return X @ coef if cells is None else (cells[0] @ coef)[cells[1]]


def pseudo_inverse(matrix: FloatArray) -> FloatArray:
    """A generalised inverse of a positive semidefinite matrix."""
    white = whitener(matrix)
    return np.asarray(white @ white.T)


def unseen(X: Matrix, other: Matrix, weights: FloatArray) -> BoolArray:
    """The rows of ``X`` that no combination of the weighted rows of ``other`` equals: levels it lacks."""
    seen = gram(other, (weights != 0).astype(float))
    white = whitener(seen)
    if white.shape[1] == len(seen):
        return np.zeros(len(X), dtype=bool)
    scale = np.sqrt(np.diag(seen) / seen[0, 0])
    scale = np.where(scale > 0, scale, 1.0)
    leftover = (np.eye(len(seen)) - white @ (white.T @ seen)) / scale
    return np.concatenate([np.abs(block @ leftover).max(axis=1) > 1e-5 for _, block in X.blocks()])


def calibrated(
    X: Matrix,
    base: FloatArray,
    totals: FloatArray,
    tilt: Tilt,
    reference: Scores | None = None,
    start: FloatArray | None = None,
) -> Weighting:
    """Weights that meet ``totals``, which are known or else the column sums of ``reference``."""
    weights, slopes, coef = calibrate(X, base, totals, tilt, start)
    return Weighting(
        weights,
        own=(Scores(X, weights),),
        reference=(Scores(reference.X, -reference.times),) if reference else (),
        slopes=(Scores(X, slopes),),
        bread=-pseudo_inverse(gram(X, slopes)),
        coef=coef,
    )


def _scaled_and_calibrated(
    X: Matrix,
    base: FloatArray,
    totals: FloatArray,
    tilt: Tilt,
    reference: Scores | None,
    start: FloatArray | None,
) -> Weighting:
    """Scale the base weights to the population first. Bounds follow that scale, so it is a parameter too."""
    base = base * (totals[0] / base.sum())
    found = calibrated(X, base, totals, tilt, reference, start)
    if tilt in (raking, linear):  # the intercept absorbs the scale
        return found
    bread = np.pad(found.bread, (0, 1))
    bread[:, -1] = -np.append(found.bread @ totals, 1.0) / totals[0]
    return replace(
        found,
        own=(*found.own, Scores(None, base)),
        reference=(*found.reference, Scores(None, -reference.times)) if reference else (),
        slopes=(*found.slopes, Scores(None, found.weights)),
        bread=bread,
    )


def to_reference(
    X: Matrix, base: FloatArray, reference: Scores, replicates: Replicates | None, tilt: Tilt
) -> Weighting:
    """Calibrate to a reference sample's totals, and again to those of each of its replicates."""
    other = reference.X
    assert other is not None

    def fit(weights: FloatArray, base: FloatArray, start: FloatArray | None) -> Weighting:
        totals = column_totals(other, weights)
        return _scaled_and_calibrated(X, base, totals, tilt, Scores(other, weights), start)

    found = fit(reference.times, base, None)
    return found.refitted(replicates, lambda w: fit(w, base * ~unseen(X, other, w), found.coef).weights)


def to_totals(
    X: Matrix, base: FloatArray, totals: FloatArray, replicates: Replicates | None, tilt: Tilt
) -> Weighting:
    """Calibrate base weights, and each replicate of them, to known totals."""

    def fit(base: FloatArray, start: FloatArray | None) -> Weighting:
        return _scaled_and_calibrated(X, base, totals, tilt, None, start)

    found = fit(base, None)
    return found.refitted(replicates, lambda weights: fit(weights, found.coef).weights)


def overlap(weights: FloatArray, base: FloatArray) -> float:
    """The share of the sample that could stay as it is: 1 less the share of weight that had to move."""
    return float(np.minimum(weights / weights.sum(), base / base.sum()).sum())


def beyond_range(own: Scores, reference: Scores, coef: FloatArray) -> float:
    """The share of the reference whose linear predictor is outside the range of the sample's."""
    assert own.X is not None
    assert reference.X is not None
    mine, theirs = predictor(own.X, coef)[own.times != 0], predictor(reference.X, coef)
    slack = 1e-9 * np.abs(mine).max()
    outside = (theirs < mine.min() - slack) | (theirs > mine.max() + slack)
    return float(reference.times @ outside / reference.times.sum())


def implied_means(X: Matrix, codes: IntArray, levels: int, mean: FloatArray) -> FloatArray:
    """The shares of a factor's levels, which the columns of ``X`` span, given the means of those columns."""
    ones = np.ones(len(X))
    shares = X.totals(codes, levels, ones) @ pseudo_inverse(gram(X, ones)) @ mean
    return np.asarray(np.where(shares > 1e-12, shares, 0.0))
