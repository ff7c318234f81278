"""Fréchet bounds on the joint distribution of two categorical outcomes that no row has together."""

from typing import NamedTuple

import numpy as np

from surveyblend.core.matching.points import combine_codes
from surveyblend.core.types import FloatArray, IntArray

BLOCK_ENTRIES = 2**20
SHUFFLES = 5
NEGLIGIBLE = 0.01  # of the width without common variables


class JointBounds(NamedTuple):
    """Shares of shape (level of y, level of z)."""

    lower: FloatArray
    independent: FloatArray
    upper: FloatArray
    unmatched: float  # the share of the population in cells that lack an outcome


def _conditional(cell: IntArray, outcome: IntArray, weights: FloatArray) -> FloatArray:
    """Each cell's distribution of an outcome whose gaps are -1. All zero in a cell that lacks it."""
    cells, width = int(cell.max()) + 1, int(outcome.max()) + 2
    totals = np.bincount(cell * width + outcome + 1, weights, cells * width).reshape(cells, width)[:, 1:]
    sums = totals.sum(axis=1, keepdims=True)
    return np.asarray(totals / np.where(sums > 0, sums, 1.0))


def joint_bounds(cell: IntArray, y: IntArray, z: IntArray, weights: FloatArray) -> JointBounds:
    """Average the bounds within cells of the common variables over the cells' shares of all rows.

    Where a cell lacks an outcome, its distribution there may be anything. Conditional independence then
    takes that outcome's overall distribution.
    """
    share = np.bincount(cell, weights) / weights.sum()
    p, q = _conditional(cell, y, weights), _conditional(cell, z, weights)
    no_p, no_q = (np.asarray(~shares.any(axis=1, keepdims=True)) for shares in (p, q))
    lower, upper = np.zeros((2, p.shape[1], q.shape[1]))
    step = max(1, BLOCK_ENTRIES // lower.size)
    for start in range(0, len(share), step):
        at = slice(start, start + step)
        lower += np.tensordot(share[at], np.maximum(p[at, :, None] + q[at, None] - 1, 0.0), 1)
        most = np.minimum((p[at] + no_p[at])[..., None], (q[at] + no_q[at])[:, None])
        upper += np.tensordot(share[at], most, 1)
    p, q = (c + gap * (share @ c) / (share @ c).sum() for c, gap in ((p, no_p), (q, no_q)))
    return JointBounds(lower, (p.T * share) @ q, upper, float(share @ (no_p | no_q)[:, 0]))


def mean_width(cell: IntArray, y: IntArray, z: IntArray, weights: FloatArray) -> float:
    bounds = joint_bounds(cell, y, z, weights)
    return float(np.mean(bounds.upper - bounds.lower))


class Step(NamedTuple):
    """A variable's entry in the ranking."""

    variable: int
    width: float
    gain: float
    cells: int
    chosen: bool = False


def rank_variables(
    rng: np.random.Generator, columns: list[IntArray], y: IntArray, z: IntArray, weights: FloatArray
) -> list[Step]:
    """Forward selection by how much further a variable narrows the bounds than shuffled copies of it.

    Small cells change the width by chance. Shuffling within the files and the cells chosen so far keeps
    their sizes and removes only what the variable says about the outcomes. Once no gain is worth
    having, the remaining variables are listed as each would come next.
    """
    order = np.lexsort([weights, combine_codes([y + 1, z + 1, *columns])])
    columns, y, z, weights = [column[order] for column in columns], y[order], z[order], weights[order]
    cell: IntArray = np.zeros(len(y), dtype=np.intp)
    steps: list[Step] = []
    waiting = list(range(len(columns)))
    least = NEGLIGIBLE * mean_width(cell, y, z, weights)
    while waiting:
        group = combine_codes([cell, (y >= 0) + 2 * (z >= 0)])
        places, shuffles = np.argsort(group, kind="stable"), np.empty((SHUFFLES, len(y)), dtype=np.intp)
        for shuffle in shuffles:
            shuffle[places] = np.argsort(group + rng.random(len(y)) / 2)
        candidates = []
        for j in waiting:
            finer = combine_codes([cell, columns[j]])
            width = mean_width(finer, y, z, weights)
            chance = [mean_width(combine_codes([cell, columns[j][s]]), y, z, weights) for s in shuffles]
            candidates.append(Step(j, width, float(np.mean(chance)) - width, int(finer.max()) + 1))
        candidates.sort(key=lambda step: -step.gain)
        if candidates[0].gain < least:
            return steps + candidates
        steps.append(candidates[0]._replace(chosen=True))
        waiting.remove(steps[-1].variable)
        cell = combine_codes([cell, columns[steps[-1].variable]])
    return steps
