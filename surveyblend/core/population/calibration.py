"""Tilt weights until they reproduce known totals (Deville and Särndal, 1992).

The weights are ``base * F(X @ coef)`` for an increasing function ``F``. The equations
``X' weights = totals`` are then the gradient of a convex function, which Newton's method minimises.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from surveyblend.core.errors import DataError
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import BoolArray, FloatArray, IntArray

Tilt = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
"""Maps linear predictors to ``F`` and its derivative."""

_TOLERANCE = 1e-10  # largest gap left in a mean, in standard deviations
_MAX_STEPS = 100


class Calibrated(NamedTuple):
    """A solution: the weights, their derivatives by the linear predictor, and the coefficients."""

    weights: FloatArray
    slopes: FloatArray
    coef: FloatArray


def raking(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Multiplicative adjustment, which keeps weights positive."""
    ratio = np.exp(np.minimum(eta, 100.0))
    return ratio, ratio


def linear(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Additive adjustment, which gives the regression estimator."""
    return 1 + eta, np.ones_like(eta)


def logit(low: float, high: float) -> Tilt:
    """Smooth adjustment that stays strictly between ``low < 1`` and ``high > 1``."""
    rate = (high - low) / ((1 - low) * (high - 1))
    shift = np.log((1 - low) / (high - 1))

    def tilt(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        share = expit(rate * eta + shift)
        return low + (high - low) * share, (high - low) * rate * share * (1 - share)

    return tilt


def truncated(inner: Tilt, low: float, high: float) -> Tilt:
    """The adjustment ``inner``, held at the bounds wherever it would pass them."""

    def tilt(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        ratio, slope = inner(eta)
        return np.clip(ratio, low, high), np.where((ratio > low) & (ratio < high), slope, 0.0)

    return tilt


def whitener(gram: FloatArray) -> FloatArray:
    """A matrix ``W`` with ``W' gram W = I``, and no column for a direction in which ``gram`` is flat.

    ``W @ W.T`` is a generalised inverse of ``gram`` whose rank does not depend on the columns' units.
    """
    scale = np.sqrt(np.diag(gram))
    scale = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    keep = values > 1e-13 * values[-1]
    return np.asarray(vectors[:, keep] / np.sqrt(values[keep]) / scale[:, None])


def calibrate(
    X: Matrix,
    base: FloatArray,
    totals: FloatArray,
    tilt: Tilt = raking,
    start: FloatArray | None = None,
) -> Calibrated:
    """Find weights ``base * tilt(X @ coef)`` whose column totals are ``totals``.

    Parameters
    ----------
    X
        Model matrix, with an intercept. Repeated rows are pooled into cells first.
    base
        Starting weights. Scale them to about the size that ``totals`` implies.
    totals
        Target total of each column.
    tilt
        The form of the adjustment.
    start
        Coefficients to start from.

    Raises
    ------
    DataError
        If no weights of this form meet the targets. The message names the columns in conflict.
    """
    pooled, cell, mass = pool(X, base)

    def equations(coef: FloatArray) -> tuple[FloatArray, FloatArray]:
        ratio, slope = tilt(pooled @ coef)
        return totals - pooled.weighted_sum(mass * ratio), mass * slope

    coef = np.zeros(len(totals)) if start is None else start
    coef = find_root(equations, pooled, mass * np.abs(tilt(pooled @ coef)[0]), coef)
    ratio, slope = tilt(pooled @ coef)
    weights = base * ratio[cell]
    return Calibrated(weights, weights if slope is ratio else base * slope[cell], coef)


def pool(X: Matrix, weights: FloatArray) -> tuple[Matrix, IntArray | slice, FloatArray]:
    """The distinct rows if there are few, the index that leads back to all rows, and the summed weights."""
    if (cells := X.cells()) is None:
        return X, slice(None), weights
    return cells[0], cells[1], np.bincount(cells[1], weights, len(cells[0])).astype(float)


def find_root(
    equations: Callable[[FloatArray], tuple[FloatArray, FloatArray]],
    X: Matrix,
    mass: FloatArray,
    coef: FloatArray,
) -> FloatArray:
    """Close a gap in column totals by Newton's method, starting from ``coef``.

    ``equations`` returns the gap, and row weights ``c`` such that ``X' diag(c) X`` is about the rate at
    which the coefficients close it. The row weights ``mass`` set the scale on which it is measured.
    """
    size, gram = mass.sum(), X.gram(mass)
    white = whitener(gram * size)
    gap, curvature = equations(coef)

    # Columns that are tied together in the sample can only move together.
    stuck = np.abs(gap - size * gram @ (white @ (white.T @ gap))) > 1e-6 * np.sqrt(size * np.diag(gram))
    if stuck.any():
        raise _conflict(X, stuck, "are empty or tied to other columns in one sample only")

    for _ in range(_MAX_STEPS):
        gradient = white.T @ gap
        distance = float(np.linalg.norm(gradient))
        if distance < _TOLERANCE:
            return coef
        hessian = white.T @ X.gram(curvature) @ white * size
        # The damping keeps the step finite when every row of a level sits at a bound.
        damping = 1e-3 * min(distance, 1.0) * np.eye(len(gradient))
        step = white @ np.linalg.solve(hessian + damping, gradient) * size
        descent = gap @ step
        for _ in range(60):
            gap, curvature = equations(coef + step)
            if gap @ step > -0.25 * descent:  # not far past the lowest point along the step
                break
            step, descent = step / 2, descent / 2
        coef = coef + step
    if np.linalg.norm(white.T @ gap) < 1e3 * _TOLERANCE:  # rounding error of ill-conditioned columns
        return coef

    # Without a solution the coefficients run off along the combination that cannot be met.
    pull = np.abs(coef) * np.sqrt(np.diag(X.moments(mass)[1]))
    raise _conflict(X, pull >= 0.25 * pull.max(), "ask for more than the rows can give")


def _conflict(X: Matrix, involved: BoolArray, reason: str) -> DataError:
    listed = [repr(name) for name, flag in zip(X.names, involved, strict=True) if flag]
    shown = ", ".join(listed[:8]) + (f" and {len(listed) - 8} more" if len(listed) > 8 else "")
    return DataError(
        f"No weights meet all the targets: the columns {shown} {reason}. "
        "Merge sparse levels, drop a term, or widen the bounds if you set any."
    )
