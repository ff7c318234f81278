"""The weighted generalised linear model: one Fisher-scoring loop for every family."""

from typing import NamedTuple

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.errors import DataError
from surveyblend.core.families import GAUSSIAN, Family
from surveyblend.core.matrix import Matrix, block_gram
from surveyblend.core.types import BoolArray, FloatArray

MAX_ITERATIONS = 100


class SeparationError(DataError):
    """Some terms predict the outcome perfectly, so that their coefficients are infinite."""


class GLMFit(NamedTuple):
    """A fit, or a batch of fits along the first axis."""

    coef: FloatArray
    information: FloatArray  # X'WX at unit dispersion, plus the ridge
    failed: BoolArray  # members of a batch that were singular or separated; a single fit raises instead


def check_rank(X: Matrix, gram: FloatArray) -> None:
    """Raise an error that names the first column which the others already determine."""
    flagged = np.flatnonzero(linalg.redundant(gram))
    if not len(flagged):
        return
    if len(X) < X.shape[1]:
        raise DataError(
            f"{X.label} has {len(X)} usable rows, fewer than the model's {X.shape[1]} terms. "
            "Use a simpler formula or more rows."
        )
    others = [X.names[j] for j in linalg.partners(gram, int(flagged[0]))]
    if others in ([], ["Intercept"]):
        problem = "is constant" if others else "is zero in every row that has weight"
        remedy = "Leave it out, or merge its level with another."
    else:
        problem = f"is collinear with {', '.join(map(repr, others[:8]))}"
        remedy = "Leave one of them out, or centre a variable whose spread is tiny beside its mean."
    raise DataError(f"{X.names[flagged[0]]!r} {problem} in {X.label} ({len(X):,} rows). {remedy}")


def fit_glm(
    X: Matrix | FloatArray,
    y: FloatArray,
    family: Family,
    weights: FloatArray | None = None,
    *,
    offset: FloatArray | None = None,
    ridge: FloatArray | None = None,
    start: FloatArray | None = None,
) -> GLMFit:
    """Maximise ``sum(weights * log likelihood) - coef @ ridge @ coef / 2``.

    ``weights`` of shape (batch, rows) give a batch of fits, as for a bootstrap; pass the full fit's
    coefficients as ``start`` to save iterations. Repeated rows are pooled into cells first.
    """
    X = Matrix.of(X)
    weights = np.ones(len(X)) if weights is None else weights
    if offset is None and len(X) * len(np.atleast_2d(weights)) > 2000 and (cells := X.cells()):
        pooled, cell = cells
        totals = _cell_totals(cell, len(pooled), weights)
        means = _cell_totals(cell, len(pooled), weights * y) / np.where(totals != 0, totals, 1.0)
        problem = _Problem(pooled, means, family, totals, None, ridge)
    else:
        problem = _Problem(X, y, family, weights, offset, ridge)
    return _maximise(problem, start, X)


def _cell_totals(cell: np.ndarray, count: int, values: FloatArray) -> FloatArray:
    totals = [np.bincount(cell, row, count) for row in np.atleast_2d(values)]
    return np.reshape(totals, (*values.shape[:-1], count)).astype(float)


class _Problem(NamedTuple):
    X: Matrix
    y: FloatArray
    family: Family
    weights: FloatArray
    offset: FloatArray | None
    ridge: FloatArray | None

    def derivatives(self, coef: FloatArray | None, curvature: bool = True) -> tuple[FloatArray, FloatArray]:
        """The gradient and the information, in one pass over the rows.

        With no coefficients yet, the gradient is that of the least-squares step from the family's guess.
        """
        batch, width = self.weights.shape[:-1], self.X.shape[1]
        gradient, information = np.zeros((*batch, width)), np.zeros((*batch, width, width))
        tally = self.X.has_wide_factors and not batch
        for span, block in [(slice(None), None)] if tally else self.X.blocks(4 * int(np.prod(batch))):
            y, weights = self.y[..., span], self.weights[..., span]
            offset = 0.0 if self.offset is None else self.offset[span]
            if coef is None:
                eta = self.family.start(y)
            else:
                eta = (self.X @ coef if block is None else coef @ block.T) + offset
            score, slope = self.family.working(y, eta)
            score = weights * (score + slope * (eta - offset) if coef is None else score)
            gradient += self.X.weighted_sum(score) if block is None else score @ block
            if curvature:
                information += (
                    self.X.gram(weights * slope) if block is None else block_gram(block, weights * slope)
                )
        if self.ridge is not None:
            information += self.ridge
            gradient -= 0.0 if coef is None else coef @ self.ridge
        return gradient, information

    def largest_move(self, step: FloatArray) -> FloatArray:
        """The most that a step changes the linear predictor of a row that has weight."""
        moves = [
            np.abs((step @ block.T) * (self.weights[..., span] != 0)).max(axis=-1)
            for span, block in self.X.blocks(step.size // step.shape[-1])
        ]
        return np.asarray(np.max(moves, axis=0))


def _maximise(problem: _Problem, start: FloatArray | None, original: Matrix) -> GLMFit:
    single = problem.weights.ndim == 1
    gradient, information = problem.derivatives(start)
    if single:
        check_rank(original, information)
    failed = np.asarray(linalg.redundant(information).any(axis=-1))
    step = linalg.solve(information, gradient) * ~failed[..., None]
    coef = step if start is None else start + step
    if problem.family is GAUSSIAN:  # a second step removes the rounding error of the normal equations
        step = linalg.solve(information, problem.derivatives(coef, curvature=False)[0])
        return GLMFit(coef + step * ~failed[..., None], information, failed)

    total = np.abs(problem.weights).sum(axis=-1)
    spread = np.sqrt(np.diagonal(information, axis1=-2, axis2=-1))
    ascent = np.full(failed.shape, np.inf) if start is None else np.sum(step * gradient, axis=-1)
    done = failed.copy()
    for iteration in range(MAX_ITERATIONS):
        gradient, information = problem.derivatives(coef)
        # The slope along the last step was `ascent` at its foot. A steeper fall at its end is an overshoot.
        overshot = ~done & (np.sum(step * gradient, axis=-1) < -0.9 * ascent)
        proposal = linalg.solve(information, gradient)
        decrement = np.sum(proposal * gradient, axis=-1)
        halved = step / 2
        step = np.where(overshot[..., None], halved, proposal * ~done[..., None])
        coef = coef + np.where(overshot[..., None], -halved, step)
        ascent = np.where(overshot, ascent / 2, decrement)
        flat = ~done & ~overshot & (np.abs(decrement) < 1e-12 * total)
        if flat.any() and iteration >= 10:  # the likelihood has stopped rising: has the predictor?
            failed = failed | (flat & (problem.largest_move(step) > 0.02))
        done = done | failed | (flat & (np.abs(decrement) < 1e-16 * total))
        if done.all():
            break
    failed = np.asarray(failed | ~done)
    if single and failed:
        moving = np.abs(step) * spread
        names = [
            name for name, size in zip(original.names, moving, strict=True) if size > 0.05 * moving.max()
        ]
        raise SeparationError(
            f"The outcome is separated, or very nearly, in {original.label} ({len(original):,} rows): "
            f"the coefficients of {', '.join(map(repr, names[:8]))} grow without limit. "
            "Merge rare levels, or leave such a term out."
        )
    return GLMFit(coef, information, failed)


def weak_ridge(X: Matrix, weights: FloatArray | None = None) -> FloatArray:
    """A ridge that keeps separated coefficients finite, whatever the units and the baseline levels.

    It is a normal prior that gives the linear predictor a standard deviation of about 2.5 for each
    term. It is scaled to the mean weight, so multiplying the weights changes nothing.
    """
    return X.gram(weights) / (len(X) * 2.5**2)
