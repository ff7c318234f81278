"""The LASSO without intercept, solved exactly from second moments, for many problems at once.

A problem is its matrix of second moments ``Z'Z / n``, where ``Z`` holds the predictors and then the
target. The objective is ``mean((target - predictors @ weights) ** 2) + penalty * sum(abs(weights))``.
"""

from typing import NamedTuple

import numpy as np

from surveyblend.core.errors import DataError
from surveyblend.core.types import FloatArray, IntArray

GRID_SIZE = 100
# Below this share of the largest covariance, a covariance with the residual is rounding error.
_ROUNDING = 1e-14


class CrossValidation(NamedTuple):
    """Held-out mean squared error and its standard error. Each is (problems, penalties)."""

    penalties: FloatArray
    error: FloatArray
    standard_error: FloatArray

    def choose(self, rule: str) -> IntArray:
        """Position of the best penalty (``"min"``), or of the largest within one standard error of it."""
        best: IntArray = self.error.argmin(axis=1)
        if rule == "min":
            return best
        limit = (self.error + self.standard_error)[np.arange(len(best)), best]
        return np.asarray((self.error <= limit[:, None]).argmax(axis=1))


def largest_penalty(moments: FloatArray) -> FloatArray:
    """Smallest penalty at which every weight is zero."""
    return np.asarray(2 * np.abs(moments[..., :-1, -1]).max(axis=-1))


def penalty_grid(moments: FloatArray) -> FloatArray:
    """Decreasing penalties, (problems, GRID_SIZE), for predictors that each approximate the target.

    The grid spans four decades, or more when the common level of the columns dwarfs their errors:
    four decades would then end before a second predictor could enter.
    """
    top = np.maximum(largest_penalty(moments), np.finfo(float).tiny ** 0.5)
    squares = np.diagonal(moments, axis1=1, axis2=2)
    errors = squares[:, :-1] - 2 * moments[:, :-1, -1] + squares[:, -1:]
    ratio = np.clip(0.02 * errors.min(axis=1) / top, 100 * _ROUNDING, 1e-4)
    return np.asarray(top[:, None] * ratio[:, None] ** np.linspace(0, 1, GRID_SIZE))


def solve_lasso(moments: FloatArray, penalties: FloatArray) -> FloatArray:
    """Weights, (problems, penalties, predictors), by following each piecewise linear path.

    Between two knots the signs are fixed and the weights are ``level - slope * penalty / 2``. Both
    vectors are solved afresh at each knot, so that rounding error does not build up along the path.
    """
    n, k = len(moments), moments.shape[-1] - 1
    half = penalties / 2
    end, noise = half.min(axis=1), _ROUNDING * largest_penalty(moments)
    signs, knot = np.zeros((n, k)), np.full(n, np.inf)
    segment = np.zeros(half.shape, dtype=np.intp)
    lines: list[FloatArray] = []
    live = np.arange(n)
    while live.size:
        if len(lines) > 50 * k:
            raise DataError(
                "The LASSO's columns are too nearly identical to be told apart. Raise the penalty."
            )
        gram, cross, sign = moments[live, :k, :k], moments[live, :k, k], signs[live]
        active = sign != 0
        system = np.where(active[:, :, None] & active[:, None, :], gram, np.eye(k))
        line = np.linalg.solve(system, np.stack([cross * active, sign], axis=-1))
        lines.append(np.zeros((n, k, 2)))
        lines[-1][live] = line

        # An inactive column's covariance with the residual is `left + drift * penalty / 2`.
        explained = gram @ line
        left, drift = cross - explained[..., 0], explained[..., 1]
        level, slope = line[..., 0], line[..., 1]
        closing = 1 - np.sign(left) * drift
        floor = noise[live] * np.maximum(1, np.abs(level).sum(axis=1))
        joins = ~active & (np.abs(left) > floor[:, None]) & (closing > 0)
        events = np.divide(np.abs(left), closing, out=np.zeros_like(left), where=joins)
        np.divide(level, slope, out=events, where=sign * slope < 0)

        rows, column = np.arange(len(live)), events.argmax(axis=1)
        knot[live] = np.minimum(knot[live], events[rows, column])
        signs[live, column] = np.where(active[rows, column], 0, np.sign(left[rows, column]))
        live = live[knot[live] > end[live]]
        segment[live] += half[live] < knot[live, None]
    chosen = np.stack(lines)[segment, np.arange(n)[:, None]]
    return np.asarray(chosen[..., 0] - half[..., None] * chosen[..., 1])


def cross_validate(sums: FloatArray, sizes: FloatArray, penalties: FloatArray) -> CrossValidation:
    """Score each penalty on each fold, given the folds' ``Z'Z`` and their sizes.

    ``sums`` is (problems, folds, columns, columns) and ``sizes`` is (problems, folds).
    """
    n, folds, columns, _ = sums.shape
    total = sizes.sum(axis=1, keepdims=True)
    training = (sums.sum(axis=1, keepdims=True) - sums) / (total - sizes)[..., None, None]
    weights = solve_lasso(training.reshape(-1, columns, columns), np.repeat(penalties, folds, axis=0))
    contrast = np.full((n, folds, penalties.shape[1], columns), -1.0)
    contrast[..., :-1] = weights.reshape(n, folds, -1, columns - 1)
    errors = np.vecdot(contrast @ sums, contrast) / sizes[..., None]
    share = (sizes / total)[..., None]
    error = (share * errors).sum(axis=1)
    variance = (share * (errors - error[:, None]) ** 2).sum(axis=1) / (folds - 1)
    return CrossValidation(penalties, error, np.sqrt(variance))


def least_risk(moments: FloatArray, noise: FloatArray, penalties: FloatArray) -> FloatArray:
    """Each problem's penalty with the least Mallows' Cp, for a target that is itself an estimate.

    ``noise`` is the covariance of the predictors' moments with the target. Cp adds to the error in the
    sample twice the noise that the selected predictors can follow.
    """
    weights = solve_lasso(moments, penalties)
    contrast = np.concatenate([weights, np.full((*penalties.shape, 1), -1.0)], axis=-1)
    risk = np.vecdot(contrast @ moments, contrast)
    for problem, selected in enumerate(weights != 0):
        changes = np.append(True, (selected[1:] != selected[:-1]).any(axis=1))
        pairs = selected[changes, :, None] & selected[changes, None, :]
        gram = np.where(pairs, moments[problem, :-1, :-1], np.eye(selected.shape[1]))
        followed = np.trace(np.linalg.solve(gram, noise[problem] * pairs), axis1=1, axis2=2)
        risk[problem] += 2 * followed[np.cumsum(changes) - 1]
    return np.asarray(penalties[np.arange(len(risk)), risk.argmin(axis=1)])
