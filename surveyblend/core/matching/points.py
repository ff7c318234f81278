"""Rows as points in a space of numbers and categories, and the distance between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from surveyblend.core.types import FloatArray, IntArray

ROUNDING = 1e-13  # distances this close, relative to the coordinates, are ties


class Cells(NamedTuple):
    """Rows grouped by their point. ``order`` lists the rows cell by cell, from ``starts``."""

    points: "Points"
    of_row: IntArray
    order: IntArray
    starts: IntArray
    counts: IntArray


@dataclass(frozen=True, eq=False)
class Points:
    """Numeric coordinates (row, axis), category codes (row, factor) and a class for each row.

    The distance is ``(sum(|difference| ** power) + factors that differ) ** (1 / power)`` within a class.
    Rows of different classes are never matched.
    """

    numeric: FloatArray
    factors: IntArray
    classes: IntArray
    power: int = 2

    @classmethod
    def of(cls, numeric: "FloatArray | Points") -> "Points":
        """Euclidean points in one class, from a vector or a matrix of finite numbers."""
        if isinstance(numeric, Points):
            return numeric
        size = len(numeric)
        coordinates = np.asarray(numeric, dtype=float).reshape(size, -1)
        return cls(coordinates, np.empty((size, 0), dtype=np.intp), np.zeros(size, dtype=np.intp))

    def __len__(self) -> int:
        return len(self.numeric)

    def take(self, rows: IntArray) -> "Points":
        numeric, factors = np.take(self.numeric, rows, axis=0), np.take(self.factors, rows, axis=0)
        return Points(numeric, factors, self.classes[rows], self.power)

    def tolerance(self) -> FloatArray:
        """For each row, the gap between two distances from it that rounding alone can explain."""
        return np.asarray(ROUNDING * np.abs(self.numeric).sum(axis=1))

    def paired(self, other: "Points") -> FloatArray:
        """The distance from each row to the same row of ``other``."""
        total = (np.abs(self.numeric - other.numeric) ** self.power).sum(axis=1)
        return np.asarray((total + (self.factors != other.factors).sum(axis=1)) ** (1 / self.power))

    def crossed(self, other: "Points") -> FloatArray:
        """The matrix of all distances, infinite between classes."""
        total = cdist(self.numeric, other.numeric, "cityblock" if self.power == 1 else "sqeuclidean")
        for mine, theirs in zip(self.factors.T, other.factors.T, strict=True):
            total += mine[:, None] != theirs
        if np.ptp(np.concatenate([self.classes, other.classes])):
            total[self.classes[:, None] != other.classes] = np.inf
        return np.asarray(total if self.power == 1 else np.sqrt(total, out=total))

    def cells(self) -> Cells:
        """Group equal rows, with one sort along an irrational direction.

        Should two points fall on the same spot of it, a cell may be split. Its parts then tie in every
        search, so only time is lost.
        """
        columns = [*self.numeric.T, *self.factors.T, self.classes]
        key = np.zeros(len(self))
        for position, column in enumerate(columns):
            key += column * np.exp(position / len(columns))
        order = np.argsort(key)
        first = np.zeros(len(self), dtype=bool)
        first[:1] = True
        for column in columns:
            ordered = column[order]
            first[1:] |= ordered[1:] != ordered[:-1]
        starts, of_row = np.flatnonzero(first), np.empty(len(self), dtype=np.intp)
        of_row[order] = np.cumsum(first) - 1
        if len(starts) < len(self):  # equal rows keep their order, whichever way the processor sorts
            order = np.sort(of_row * len(self) + np.arange(len(self))) % len(self)
        return Cells(self.take(order[starts]), of_row, order, starts, np.diff(starts, append=len(self)))


def combine_codes(columns: Sequence[IntArray]) -> IntArray:
    """One code from 0 upwards, without gaps, for each combination of non-negative codes that occurs."""
    combined, size = np.zeros(len(columns[0]), dtype=np.intp), 1
    for column in columns:
        levels = int(column.max(initial=0)) + 1
        if size * levels > 2**62:
            combined, size = np.unique(combined, return_inverse=True)[1], len(combined)
        combined, size = combined * levels + column, size * levels
    if size > 8 * len(combined):
        return np.unique(combined, return_inverse=True)[1]
    return np.asarray((np.cumsum(np.bincount(combined) > 0) - 1)[combined])
