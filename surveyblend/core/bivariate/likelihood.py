"""The likelihood of a selected sample, at a cost that does not grow with the number of rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from surveyblend.core.bivariate import parent
from surveyblend.core.bivariate.nodes import Nodes, distinct_nodes, grid_nodes, row_nodes
from surveyblend.core.bivariate.selection import Selection, in_blocks
from surveyblend.core.types import FloatArray

TOLERANCE = 0.02
"""The error allowed in the whole sample's log likelihood, from each of compression and quadrature."""

_STEPS = (0.6, 0.4, 0.27, 0.18, 0.12, 0.08, 0.05)


def log_density(selection: Selection, params: FloatArray, data: FloatArray) -> FloatArray:
    """The log density of the selected distribution, of shape (parameter set, row)."""
    nodes, result = row_nodes(data), np.empty((len(params), len(data)))
    rows = max(1, 2**16 // len(data))
    for start in range(0, len(params), rows):
        block = params[start : start + rows]
        joint = parent.log_density(block, data[:, :1], data[:, 1:]) + selection.log_weight(block, nodes)
        result[start : start + rows] = joint.T
    result -= np.log(selection.fraction(params))[:, None]
    return result


@dataclass(frozen=True)
class Likelihood:
    """The parent's part comes from five moments, and the weights' part is summed over ``nodes``."""

    selection: Selection
    data: FloatArray
    moments: FloatArray
    rows: Nodes
    nodes: Nodes
    level: int = 0

    @classmethod
    def of(cls, selection: Selection, data: FloatArray) -> Self:
        """The likelihood on the coarsest grid. Call ``refined`` before trusting it."""
        rows = distinct_nodes(data)
        return cls(selection, data, parent.sample_moments(data), rows, rows)._at_level(0)

    def _at_level(self, level: int) -> Self:
        grid = grid_nodes(self.data, _STEPS[level]) if level < len(_STEPS) else self.rows
        return replace(self, nodes=grid if grid.cost < self.rows.cost else self.rows, level=level)

    def _log_weights(self, params: FloatArray, nodes: Nodes) -> FloatArray:
        sums = in_blocks(
            lambda block: nodes.counts @ self.selection.log_weight(block, nodes), params, len(nodes.counts)
        )
        # A weight of zero at a node of the grid says nothing about the rows.
        if nodes is not self.rows and (undefined := ~np.isfinite(sums)).any():
            sums[undefined] = self._log_weights(params[undefined], self.rows)
        return sums

    def __call__(self, params: FloatArray) -> FloatArray:
        """The log likelihood of each parameter set."""
        per_row = parent.mean_log_density(params, self.moments) - np.log(self.selection.fraction(params))
        return np.asarray(len(self.data) * per_row + self._log_weights(params, self.nodes))

    def _grid_error(self, params: FloatArray, exact: FloatArray) -> float:
        return float(np.abs(self._log_weights(params, self.nodes) - exact).max())

    def _rule_error(self, params: FloatArray) -> float:
        """The disagreement with the next finer quadrature. A constant factor would do no harm."""
        finer = self.selection.finer()
        ratios = np.ones(1) if finer is None else finer.fraction(params) / self.selection.fraction(params)
        return len(self.data) * float(np.log(ratios).std())

    def error(self, params: FloatArray) -> float:
        """The error of the log likelihood at ``params``, against the rows and a finer quadrature."""
        return self._grid_error(params, self._log_weights(params, self.rows)) + self._rule_error(params)

    def refined(self, params: FloatArray) -> Self:
        """Refine grid and quadrature until both are within tolerance at ``params``, or can go no further."""
        result = self
        if self.nodes is not self.rows:
            exact = self._log_weights(params, self.rows)
            while result.nodes is not self.rows and not result._grid_error(params, exact) < TOLERANCE:
                result = result._at_level(result.level + 1)
        # The finest rule serves only to check the one before it.
        while (
            (finer := result.selection.finer()) and finer.finer() and result._rule_error(params) > TOLERANCE
        ):
            result = replace(result, selection=finer)
        return result
