"""A model matrix kept as level codes and column views, and expanded a block of rows at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from surveyblend.core.types import FloatArray, IntArray

BLOCK_ENTRIES = 2**17  # a block and its weighted copy stay in the processor's cache
KEPT_ENTRIES = 2**23  # a matrix of up to 64 MB is expanded once and kept
WIDE = 8  # a factor with more columns than this is tallied by level, and not multiplied out as dummies


class Part(NamedTuple):
    """Adjacent columns: row ``i`` is ``table[codes[i]]`` times the product of ``values[k][i]``."""

    table: FloatArray
    codes: IntArray | None = None
    values: tuple[NDArray[Any], ...] = ()


class _Split(NamedTuple):
    """A matrix's wide factors as (columns, table, codes), and its other columns."""

    factors: list[tuple[slice, FloatArray, IntArray]]
    columns: list[int]
    rest: "Matrix"


def block_gram(block: FloatArray, weights: FloatArray) -> FloatArray:
    """``block.T @ diag(w) @ block`` for each ``w`` along the last axis of ``weights``."""
    width = block.shape[1]
    if weights.size < width * len(block):
        return np.asarray((block.T * weights[..., None, :]) @ block)
    first, second = np.triu_indices(width)
    gram = np.empty((*weights.shape[:-1], width, width))
    gram[..., first, second] = gram[..., second, first] = weights @ (block.T[first] * block.T[second]).T
    return gram


@dataclass(frozen=True, eq=False)
class Matrix:
    """A matrix of rows by terms that never needs more memory than the columns it was made from.

    ``rows`` picks the rows of ``parts`` that belong to it. ``names`` and ``label`` (the sample) serve
    error messages. ``owner`` keeps alive whatever protects the column views from being overwritten.
    """

    parts: tuple[Part, ...]
    rows: range | IntArray
    names: tuple[str, ...]
    label: str = "the sample"
    owner: object = field(default=None, repr=False)

    @classmethod
    def of(cls, array: "FloatArray | Matrix", names: Sequence[str] | None = None) -> "Matrix":
        """Wrap a two-dimensional array."""
        if isinstance(array, Matrix):
            return array
        if names is None:
            names = [f"column {j}" for j in range(array.shape[1])]
        one = np.ones((1, 1))
        matrix = cls(tuple(Part(one, None, (v,)) for v in array.T), range(len(array)), tuple(names))
        matrix.__dict__["_kept"] = np.asarray(array, dtype=float)
        return matrix

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("parts", "rows", "names", "label")}

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.names)

    def take(self, rows: IntArray, label: str | None = None) -> Self:
        """The matrix of some rows, given by position. Nothing is copied."""
        picked = rows + self.rows.start if isinstance(self.rows, range) else self.rows[rows]
        if len(picked) and picked[-1] - picked[0] == len(picked) - 1 and (np.diff(picked) == 1).all():
            return replace(self, rows=range(picked[0], picked[-1] + 1), label=label or self.label)
        return replace(self, rows=picked, label=label or self.label)

    def _source_rows(self, span: slice) -> slice | IntArray:
        rows = self.rows[span]
        return slice(rows.start, rows.stop) if isinstance(rows, range) else rows

    def _expand(self, span: slice) -> FloatArray:
        rows = self._source_rows(span)
        columns = np.empty((len(self.names), len(self.rows[span])))
        start = 0
        for table, codes, values in self.parts:
            out = columns[start : start + table.shape[1]]
            start += len(out)
            if codes is None:
                out[:] = values[0][rows] if values else 1.0
            else:
                np.take(table.T, codes[rows], axis=1, out=out, mode="clip")
            for vector in values[codes is None :]:
                out *= vector[rows]
        return columns.T

    @cached_property
    def _kept(self) -> FloatArray | None:
        return self._expand(slice(None)) if len(self) * len(self.names) <= KEPT_ENTRIES else None

    def dense(self) -> FloatArray:
        """The whole matrix as an array, which the caller must not change. Large samples use `blocks`."""
        return self._expand(slice(None)) if self._kept is None else self._kept

    def blocks(self, batch: int = 1) -> Iterator[tuple[slice, FloatArray]]:
        """Row spans with their arrays. Blocks are shorter when each row gets ``batch`` results."""
        size = max(256, BLOCK_ENTRIES // max(len(self.names), batch, 1))
        for start in range(0, len(self), size):
            span = slice(start, start + size)
            yield span, self._expand(span) if self._kept is None else self._kept[span]

    @cached_property
    def _split(self) -> _Split | None:
        if len(self) * len(self.names) <= BLOCK_ENTRIES:
            return None
        columns: list[int] = []
        factors, others, start = [], [], 0
        for part in self.parts:
            stop = start + part.table.shape[1]
            if part.codes is not None and not part.values and stop - start > WIDE:
                factors.append((slice(start, stop), part.table, part.codes[self._source_rows(slice(None))]))
            else:
                others.append(part)
                columns += range(start, stop)
            start = stop
        rest = replace(self, parts=tuple(others), names=tuple(self.names[j] for j in columns))
        return _Split(factors, columns, rest) if factors else None

    @property
    def has_wide_factors(self) -> bool:
        """Whether the products below are much faster than the same products of `blocks`."""
        return self._split is not None

    def __matmul__(self, coef: FloatArray) -> FloatArray:
        if split := self._split:
            by_level = ((table @ coef[columns])[codes] for columns, table, codes in split.factors)
            return sum(by_level, split.rest @ coef[split.columns])
        result = np.empty((len(self), *coef.shape[1:]))
        for span, block in self.blocks():
            result[span] = block @ coef
        return result

    def weighted_sum(self, weights: FloatArray) -> FloatArray:
        """``weights @ X``, with rows along the last axis of ``weights``."""
        total = np.zeros((*weights.shape[:-1], len(self.names)))
        if weights.ndim == 1 and (split := self._split):
            total[split.columns] = split.rest.weighted_sum(weights)
            for columns, table, codes in split.factors:
                total[columns] = np.bincount(codes, weights, len(table)) @ table
            return total
        for span, block in self.blocks():
            total += weights[..., span] @ block
        return total

    def gram(self, weights: FloatArray | None = None) -> FloatArray:
        """``X.T @ diag(weights) @ X``, with rows along the last axis of ``weights``."""
        total = np.zeros((len(self.names),) * 2)
        if (weights is None or weights.ndim == 1) and (split := self._split):
            total[np.ix_(split.columns, split.columns)] = split.rest.gram(weights)
            for columns, table, codes in split.factors:
                by_level = self.totals(codes, len(table), np.ones(len(self)) if weights is None else weights)
                total[columns] = table.T @ by_level
                total[:, columns] = total[columns].T
            return total
        for span, block in self.blocks():
            total = total + (block.T @ block if weights is None else block_gram(block, weights[..., span]))
        return total

    def quadratic_forms(self, covariance: FloatArray) -> FloatArray:
        """``x @ covariance @ x`` for each row: the variance of its linear predictor."""
        forms, (factors, others, rest) = np.empty(len(self)), self._split or ([], slice(None), self)
        inner = covariance[others][:, others]
        by_level = [(2 * table @ covariance[columns][:, others], codes) for columns, table, codes in factors]
        for span, block in rest.blocks():
            loadings = sum((table[codes[span]] for table, codes in by_level), block @ inner)
            forms[span] = np.einsum("ij,ij->i", loadings, block)
        for (mine, left, first), (theirs, right, second) in product(factors, repeat=2):
            forms += (left @ covariance[mine, theirs] @ right.T)[first, second]
        return np.maximum(forms, 0.0)

    def totals(self, groups: IntArray, n_groups: int, weights: FloatArray) -> FloatArray:
        """Weighted column totals within each group, of shape (groups, terms)."""
        if n_groups == 1:
            return self.weighted_sum(weights)[None]
        total = np.zeros((n_groups, len(self.names)))
        if split := self._split:
            total[:, split.columns] = split.rest.totals(groups, n_groups, weights)
            for columns, table, codes in split.factors:
                pairs = np.bincount(
                    groups.astype(np.intp) * len(table) + codes, weights, n_groups * len(table)
                )
                total[:, columns] = pairs.reshape(n_groups, -1) @ table
            return total
        for span, block in self.blocks():
            present, local = np.arange(n_groups), groups[span]
            if n_groups > len(block):
                present, local = np.unique(local, return_inverse=True)
            entries = (weights[span], local, np.arange(len(block) + 1))
            total[present] += sparse.csc_array(entries, shape=(len(present), len(block))) @ block
        return total

    def moments(self, weights: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Weighted mean and covariance of the columns. The divisor is the sum of the weights."""
        shares = np.full(len(self), 1 / len(self)) if weights is None else weights / weights.sum()
        mean = self.weighted_sum(shares)
        if split := self._split:  # only the other columns can have means so large as to need centring first
            covariance = self.gram(shares) - np.outer(mean, mean)
            covariance[np.ix_(split.columns, split.columns)] = split.rest.moments(weights)[1]
            return mean, covariance
        covariance = np.zeros((len(mean),) * 2)
        for span, block in self.blocks():
            covariance += block_gram(block - mean, shares[span])
        return mean, covariance

    def cells(self) -> tuple["Matrix", IntArray] | None:
        """The distinct rows, and each row's position among them. None unless rows repeat a lot."""
        return self._cells

    @cached_property
    def _cells(self) -> tuple["Matrix", IntArray] | None:
        rows = self._source_rows(slice(None))
        arrays = {id(v): v for part in self.parts for v in (part.codes, *part.values) if v is not None}
        if len(self) < 2 or any((v[self._source_rows(slice(64))] % 1).any() for v in arrays.values()):
            return None
        index = np.int32 if len(self) < 2**28 else np.int64
        cell: IntArray = np.zeros(len(self), dtype=index)
        count = 1
        for array in arrays.values():
            vector = array[rows]
            low, size = float(vector.min()), int(float(vector.max()) - float(vector.min())) + 1
            if count * size > 4 * len(self):
                cell, count = _renumber(cell, count)
            if count * size > 4 * len(self) or abs(low) > 2**30:
                return None
            whole: IntArray = vector.astype(index)
            if vector.dtype.kind == "f" and (whole != vector).any():
                return None
            cell *= size
            cell += whole - int(low)
            count *= size
        cell, count = _renumber(cell, count)
        if count > len(self) // 2:
            return None
        example = np.empty(count, dtype=np.intp)
        example[cell] = np.arange(len(self))
        return self.take(example), cell


def _renumber(codes: IntArray, count: int) -> tuple[NDArray[np.intp], int]:
    """Close the gaps between the codes that occur."""
    seen = np.zeros(count, dtype=bool)
    seen[codes] = True
    return (np.cumsum(seen) - 1)[codes], int(seen.sum())
