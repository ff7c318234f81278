"""Sums of row-level columns by subgroup and answer: the one pass over the rows that a question costs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement as pairs
from typing import NamedTuple

import numpy as np
from scipy import sparse

from surveyblend.core.matrix import KEPT_ENTRIES, Matrix
from surveyblend.core.types import FloatArray, IntArray


class Scores(NamedTuple):
    """The columns ``times[:, None] * X``, or the single column ``times`` when there is no ``X``."""

    X: Matrix | None
    times: FloatArray

    @property
    def width(self) -> int:
        return 1 if self.X is None else self.X.shape[1]

    def totals(self, key: IntArray, size: int, values: FloatArray | None = None) -> FloatArray:
        """Column totals, each row multiplied by its value, within each key: (size, width)."""
        times = self.times if values is None else self.times * values
        if self.X is None:
            return np.bincount(key, times, size).astype(float)[:, None]
        return self.X.totals(key, size, times)

    def cross(self, other: "Scores", factor: FloatArray) -> FloatArray:
        """The cross-products with other columns of the same rows, each row weighted by ``factor``."""
        everyone = np.zeros(len(factor), dtype=np.int8)
        if self.X is None:
            return other.totals(everyone, 1, self.times * factor)
        if other.X is None:
            return other.cross(self, factor).T
        weights = self.times * other.times * factor
        if self.X is other.X:
            return self.X.gram(weights)
        both = replace(self.X, parts=self.X.parts + other.X.parts, names=self.X.names + other.X.names)
        return both.gram(weights)[: self.width, self.width :]

    def dense(self, rows: IntArray) -> FloatArray:
        """The array of some rows."""
        times = self.times[rows, None]
        return times if self.X is None else self.X.take(rows).dense() * times


class Columns:
    """Several `Scores` side by side."""

    def __init__(self, scores: Sequence[Scores]) -> None:
        self.scores = tuple(scores)
        self.width = sum(part.width for part in self.scores)
        self.length = len(self.scores[0].times)

    def totals(self, key: IntArray, size: int, values: FloatArray | None = None) -> FloatArray:
        """Column totals within each key: (size, width)."""
        return np.hstack([part.totals(key, size, values) for part in self.scores])

    def dense(self, rows: IntArray) -> FloatArray:
        """The array of some rows."""
        return np.hstack([part.dense(rows) for part in self.scores])

    def blocks(self) -> Iterator[tuple[slice, FloatArray]]:
        """Row spans with their arrays."""
        spans = [part.X.blocks(self.width) for part in self.scores if part.X is not None]
        for blocks in zip(*spans, strict=True) if spans else [[(slice(None), np.empty(0))]]:
            span, arrays = blocks[0][0], (block.T for _, block in blocks)
            columns = [p.times[span] * (1.0 if p.X is None else next(arrays)) for p in self.scores]
            yield span, np.vstack(columns).T

    @cached_property
    def cells(self) -> tuple[FloatArray, IntArray] | None:
        """The distinct rows and each row's place among them, if the model matrix's cells determine them."""
        matrices = [part.X for part in self.scores if part.X is not None]
        if not matrices or any(X is not matrices[0] for X in matrices) or not (found := matrices[0].cells()):
            return None
        example, cell = np.empty(len(found[0]), dtype=np.intp), found[1]
        example[cell] = np.arange(len(cell))
        if all((part.times[example][cell] == part.times).all() for part in self.scores):
            return self.dense(example), cell
        return None

    def gram(self, factor: FloatArray) -> FloatArray:
        """The cross-products of the columns, with each row weighted by ``factor``."""
        if self.cells:
            array, cell = self.cells
            return np.asarray((array.T * np.bincount(cell, factor)) @ array)
        matrices = [part.X for part in self.scores if part.X is not None]
        if matrices and all(
            X.has_wide_factors and np.array_equal(X.rows, matrices[0].rows) for X in matrices
        ):
            upper = {(i, j): a.cross(b, factor) for (i, a), (j, b) in pairs(enumerate(self.scores), 2)}
            order = range(len(self.scores))
            return np.block([[upper[i, j] if i <= j else upper[j, i].T for j in order] for i in order])
        return np.asarray(sum((block.T * factor[span]) @ block for span, block in self.blocks()))


class Tabulator:
    """Totals of fixed columns by subgroup, for any number of questions.

    With ``reused`` it pays once for a layout in which each question is a single sparse product.
    """

    def __init__(self, columns: Columns, group: IntArray, n_groups: int, reused: bool) -> None:
        self.columns, self.group, self.n_groups = columns, group, n_groups
        self._offsets: dict[tuple[int, int], IntArray] = {}
        self._kept = None
        if reused and not columns.cells and columns.length * columns.width <= 2 * KEPT_ENTRIES:
            array = np.empty((columns.length, columns.width))
            for span, block in columns.blocks():
                array[span] = block
            self._kept = array, np.arange(columns.length + 1), np.ones(columns.length)

    def __call__(self, codes: IntArray | None, slots: int, values: FloatArray | None = None) -> FloatArray:
        """Totals by subgroup and code, of shape (groups, slots, width). No codes means a single slot."""
        size, cells = self.n_groups * slots, self.columns.cells
        if cells and size * len(cells[0]) <= 8 * self.columns.length:
            counts = np.bincount(self._key(codes, slots, cells[1]), values, size * len(cells[0]))
            table = counts.reshape(-1, size).T.astype(float) @ cells[0]
        elif self._kept:
            array, starts, ones = self._kept
            entries = (ones if values is None else values, self._key(codes, slots), starts)
            table = sparse.csc_array(entries, shape=(size, len(array))) @ array
        else:
            table = self.columns.totals(self._key(codes, slots), size, values)
        return np.asarray(table).reshape(self.n_groups, slots, -1)

    def _key(self, codes: IntArray | None, slots: int, cell: IntArray | None = None) -> IntArray:
        name = slots, cell is None
        if name not in self._offsets:
            unit = self.group if cell is None else cell * self.n_groups + self.group
            self._offsets[name] = unit * slots
        return self._offsets[name] if codes is None else self._offsets[name] + codes
