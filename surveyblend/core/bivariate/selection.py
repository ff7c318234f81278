"""What a weight function must offer to the likelihood, the samplers and the summaries."""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np

from surveyblend.core.bivariate.nodes import Nodes
from surveyblend.core.types import FloatArray


class Selection(Protocol):
    """A unit's chance of selection, given its two values and the parameters."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the weight's own parameters."""

    @property
    def unit_free(self) -> bool:
        """Whether the weight depends on the values only through their percentiles in the parent."""

    def log_weight(self, params: FloatArray, nodes: Nodes) -> FloatArray:
        """The log weight, of shape (node, parameter set)."""

    def fraction(self, params: FloatArray) -> FloatArray:
        """The share of the parent that is selected: the likelihood's normalising constant."""

    def moments(self, params: FloatArray) -> FloatArray:
        """Means, standard deviations and correlation of the selected, on the parent's standard scale."""

    def rough_moments(self, gamma: FloatArray) -> Callable[[FloatArray], FloatArray]:
        """Cheap ``moments`` as a function of rho, for a unit-free weight."""

    def draw(self, rng: np.random.Generator, params: FloatArray, size: int) -> FloatArray:
        """Selected units on the parent's standard scale, of shape (2, parameter set, size)."""

    def finer(self) -> Self | None:
        """The same weight with a finer quadrature, if there is one."""


def in_blocks(function: Callable[[FloatArray], FloatArray], params: FloatArray, width: int) -> FloatArray:
    """Apply a function that needs ``width`` numbers for each row to blocks of rows that fit the cache."""
    rows = max(1, 2**16 // width)
    return np.concatenate([function(params[start : start + rows]) for start in range(0, len(params), rows)])


def draw_values(rng: np.random.Generator, selection: Selection, params: FloatArray, size: int) -> FloatArray:
    """A selected sample for each parameter set, in the data's units, of shape (set, size, 2)."""

    def draw(block: FloatArray) -> FloatArray:
        units = np.moveaxis(selection.draw(rng, block, size), 0, 2)
        return np.asarray(block[:, None, :2] + block[:, None, 2:4] * units)

    return in_blocks(draw, params, 4 * size)
