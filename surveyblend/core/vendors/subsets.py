"""The error of the plain average of every subset of vendors, or of a sample of subsets."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from surveyblend.core.families import GAUSSIAN, POISSON, Family
from surveyblend.core.matrix import BLOCK_ENTRIES
from surveyblend.core.types import BoolArray, FloatArray

_ROWS_AT_A_TIME = 1024


def subset_totals(values: FloatArray) -> FloatArray:
    """Sums of ``values`` along its first axis. Subset ``m`` holds member ``k`` if bit ``k`` of it is set."""
    totals = np.zeros((2 ** len(values), *values.shape[1:]))
    for k, value in enumerate(values):
        np.add(totals[: 2**k], value, out=totals[2**k : 2 ** (k + 1)])
    return totals


@dataclass(frozen=True, eq=False)
class Scorer:
    """Compares averages of the vendors' linear predictors with the reference model's fitted values.

    ``vendors`` is (vendors, rows) and ``reference`` is (rows,), both on the scale of the link and with
    any offset. ``shares`` sum to 1 over the rows, which may stand for cells of identical respondents.
    """

    vendors: FloatArray
    reference: FloatArray
    shares: FloatArray
    family: Family

    @cached_property
    def _root(self) -> FloatArray:
        """A few rows with the same cross-products as the vendors' errors, (vendors, at most vendors)."""
        errors = (self.vendors - self.reference) * np.sqrt(self.shares)
        return np.asarray(np.linalg.qr(errors.T, mode="r")).T

    def of(self, members: BoolArray) -> FloatArray:
        """Mean squared error of each subset, given as a row of ``members``."""
        weights = members / members.sum(axis=1, keepdims=True)
        if self.family is GAUSSIAN:
            return np.asarray(np.square(weights @ self._root).sum(axis=1))
        error = np.zeros(len(members))
        step = BLOCK_ENTRIES // (4 * _ROWS_AT_A_TIME)
        for rows in self._spans():
            vendors, target = self.vendors[:, rows], self.family.mean(self.reference[rows])
            for start in range(0, len(members), step):
                gap = self.family.mean(weights[start : start + step] @ vendors) - target
                error[start : start + step] += np.square(gap, out=gap) @ self.shares[rows]
        return error

    def of_all(self) -> FloatArray:
        """Mean squared error of every subset but the empty one, numbered as in `subset_totals`.

        A subset is a pair of subsets, one from each half of the vendors. Among subsets of one size,
        the average predictor is the sum of a term from each half, and its exponential their product.
        So exponentials are taken for the halves alone, and the pairs need only arithmetic.
        """
        cut = len(self.vendors) // 2
        sizes = [subset_totals(np.ones(k)) for k in (len(self.vendors) - cut, cut)]
        if self.family is GAUSSIAN:
            high, low = subset_totals(self._root[cut:]), subset_totals(self._root[:cut])
            squares = np.vecdot(high, high)[:, None] + 2 * high @ low.T + np.vecdot(low, low)
            return np.asarray(np.maximum(squares, 0).ravel()[1:] / np.add.outer(*sizes).ravel()[1:] ** 2)
        error = np.zeros((len(sizes[0]), len(sizes[1])))
        groups = [[np.flatnonzero(size == s) for s in range(int(size[-1]) + 1)] for size in sizes]
        pairs = _poisson_pairs if self.family is POISSON else _logit_pairs
        for rows in self._spans():
            gaps = self.vendors[:, rows] - self.reference[rows]
            high, low = subset_totals(gaps[cut:]), subset_totals(gaps[:cut])
            for a, first in enumerate(groups[0]):
                for b, second in enumerate(groups[1]):
                    if a + b:
                        halves = high[first] / (a + b), low[second] / (a + b)
                        error[np.ix_(first, second)] += pairs(
                            *halves, self.reference[rows], self.shares[rows]
                        )
        return np.asarray(np.maximum(error.ravel()[1:], 0))

    def _spans(self) -> list[slice]:
        return [slice(i, i + _ROWS_AT_A_TIME) for i in range(0, len(self.reference), _ROWS_AT_A_TIME)]


def _exp(values: FloatArray) -> FloatArray:
    return np.asarray(np.exp(np.clip(values, -100.0, 100.0)))


def _poisson_pairs(
    high: FloatArray, low: FloatArray, reference: FloatArray, shares: FloatArray
) -> FloatArray:
    """The error is ``mean * (exp(high) * exp(low) - 1)``, whose square expands into matrix products."""
    first, second, scale = _exp(high), _exp(low), shares * _exp(reference) ** 2
    return np.asarray((first**2 * scale) @ (second**2).T - 2 * (first * scale) @ second.T + scale.sum())


def _logit_pairs(high: FloatArray, low: FloatArray, reference: FloatArray, shares: FloatArray) -> FloatArray:
    """The fitted chance is ``odds / (odds + exp(-low))``, with ``odds = exp(reference + high)``."""
    odds, against, root = _exp(reference + high), _exp(-low), np.sqrt(shares)
    scaled, target = odds * root, root / (1 + _exp(-reference))
    error = np.empty((len(high), len(low)))
    step = max(1, BLOCK_ENTRIES // (4 * len(root)))
    for start in range(0, len(low), step):
        block = against[start : start + step]
        gap = np.empty_like(block)
        for i in range(len(high)):
            np.add(block, odds[i], out=gap)
            np.divide(scaled[i], gap, out=gap)
            gap -= target
            np.vecdot(gap, gap, out=error[i, start : start + step])
    return error


def sample_subsets(rng: np.random.Generator, k: int, count: int) -> BoolArray:
    """About ``count`` distinct subsets of ``k`` vendors, spread evenly over the sizes.

    A size with fewer subsets than its share is listed in full, and the rest go to the other sizes.
    Every single vendor is always included.
    """
    chosen: dict[int, BoolArray] = {}
    for size in sorted(range(1, k + 1), key=lambda s: math.comb(k, s)):
        possible = math.comb(k, size)
        quota = min(possible, max(k if size == 1 else 1, count // (k - len(chosen))))
        if possible <= 2 * quota:
            members = np.zeros((possible, k), dtype=bool)
            np.put_along_axis(members, np.array(list(combinations(range(k), size))), True, axis=1)
        else:
            members = np.zeros((0, k), dtype=bool)
            while len(members) < quota:
                fresh = rng.permuted(np.tile(np.arange(k) < size, (quota + quota // 4, 1)), axis=1)
                members = np.concatenate([members, fresh])
                packed = np.packbits(members, axis=1)
                members = members[np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1]]
        chosen[size] = members[rng.choice(len(members), quota, replace=False)]
        count -= quota
    return np.concatenate([chosen[size] for size in sorted(chosen)])


def within_budget(cost: FloatArray, budget: float) -> BoolArray:
    """Whether each cost is affordable, forgiving the rounding of a sum such as 0.1 + 0.2."""
    return np.asarray(cost <= budget * (1 + 1e-12))


def improve(scorer: Scorer, start: BoolArray, costs: FloatArray, budget: float) -> BoolArray:
    """Add, drop or swap vendors, one or two at a time, while the error falls and the budget holds."""
    eye = np.eye(len(start), dtype=bool)
    first, second = np.triu_indices(len(start))
    moves = eye[first] | eye[second]
    best, error = start, scorer.of(start[None])[0]
    while True:
        near = best ^ moves
        near = near[near.any(axis=1) & within_budget(near @ costs, budget)]
        errors = scorer.of(near)
        if not (errors < error).any():
            return best
        best, error = near[errors.argmin()], errors.min()
