"""Rows, or a few hundred weighted points that stand in for them in sums of smooth functions."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from surveyblend.core.types import FloatArray, IntArray

_STENCIL = np.arange(-2, 4)
_LAGRANGE = np.linalg.inv(np.vander(_STENCIL.astype(float)))


class Nodes(NamedTuple):
    """The points ``(x[ix], y[iy])``, each with a count. Work on one axis is done once for each value."""

    x: FloatArray
    y: FloatArray
    ix: IntArray
    iy: IntArray
    counts: FloatArray

    @property
    def cost(self) -> int:
        """Relative time to evaluate a weight: a normal probability takes ten times a logarithm."""
        return 10 * (len(self.x) + len(self.y)) + len(self.counts)


def row_nodes(data: FloatArray) -> Nodes:
    """One node for each row, in the rows' order."""
    (x, ix), (y, iy) = (np.unique(column, return_inverse=True) for column in data.T)
    return Nodes(x, y, ix, iy, np.ones(len(data)))


def distinct_nodes(data: FloatArray) -> Nodes:
    """One node for each distinct row."""
    x, y, ix, iy, _ = row_nodes(data)
    pairs, counts = np.unique(ix * len(y) + iy, return_counts=True)
    return Nodes(x, y, pairs // len(y), pairs % len(y), counts.astype(float))


def _spread(values: FloatArray, step: float) -> tuple[FloatArray, sparse.csr_array]:
    """A regular grid, and the matrix that interpolates from it to the values by local quintics."""
    centre, width = values.mean(), step * values.std()
    position = (values - centre) / width
    cell = np.floor(position)
    weights = np.vander(position - cell, len(_STENCIL)) @ _LAGRANGE
    columns = (cell - cell.min()).astype(np.intp)[:, None] + np.arange(len(_STENCIL))
    starts = np.arange(len(values) + 1) * len(_STENCIL)
    matrix = sparse.csr_array((weights.ravel(), columns.ravel(), starts))
    return centre + width * (cell.min() + _STENCIL[0] + np.arange(matrix.shape[1])), matrix


def grid_nodes(data: FloatArray, step: float) -> Nodes:
    """Spread the rows onto a grid whose spacing is ``step`` standard deviations.

    A sum over the nodes equals the sum over the rows for any polynomial of degree five in each
    variable, and otherwise errs in proportion to the sixth power of the step. Counts can be negative.
    """
    (x, along_x), (y, along_y) = (_spread(column, step) for column in data.T)
    table = (along_x.T @ along_y).tocoo()
    (used_x, ix), (used_y, iy) = (np.unique(index, return_inverse=True) for index in table.coords)
    return Nodes(x[used_x], y[used_y], ix, iy, table.data)


def representatives(data: FloatArray, step: float) -> tuple[FloatArray, FloatArray]:
    """The most central row in each square of ``step`` whitened standard deviations, and its count."""
    values, vectors = np.linalg.eigh(np.corrcoef(data.T))
    whitened = (data - data.mean(axis=0)) / data.std(axis=0) @ (vectors / np.sqrt(values)) @ vectors.T
    cells = np.floor(whitened / step).astype(np.int64)
    _, cell, counts = np.unique(cells[:, 0] * 2**32 + cells[:, 1], return_inverse=True, return_counts=True)
    gaps = sum((column - (np.bincount(cell, column) / counts)[cell]) ** 2 for column in whitened.T)
    least, chosen = np.full(len(counts), np.inf), np.zeros(len(counts), dtype=np.intp)
    np.minimum.at(least, cell, gaps)
    central = np.flatnonzero(gaps == least[cell])
    chosen[cell[central]] = central
    return data[chosen], counts.astype(float)
