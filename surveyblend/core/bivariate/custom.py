"""A weight function that the user wrote, integrated on a Fibonacci lattice."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from scipy import special

from surveyblend.core.bivariate import parent
from surveyblend.core.bivariate.nodes import Nodes
from surveyblend.core.bivariate.selection import in_blocks
from surveyblend.core.types import FloatArray

VALUES, PERCENTILES = ("x", "y"), ("u", "v")
RAREST = 1e-3
"""Simulation gives up on a parameter set that selects a smaller share of the parent."""

_LATTICES = ((610, 377), (1597, 987), (4181, 2584), (10946, 6765), (28657, 17711))
_ROUGH_LATTICE, _FINEST_LATTICES = (233, 144), ((121393, 75025), (317811, 196418))
_STANDARD = np.array([[0.0, 0.0, 1.0, 1.0, 0.0]])


@cache
def _lattice(size: int, stride: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Columns of nodes that cover the plane at the scale of a standard normal, and the area of each."""
    index = np.arange(size)[:, None]
    s, t = (index + 0.5) / size, (index * stride % size + 0.5) / size
    return 1.4 * special.logit(s), 1.4 * special.logit(t), 1.4**2 / (size * s * (1 - s) * t * (1 - t))


@dataclass(frozen=True)
class Custom:
    """``function`` takes some of x, y (values) and u, v (percentiles), and the parameters, by name."""

    function: Callable[..., Any]
    inputs: tuple[str, ...]
    names: tuple[str, ...]
    anchor: FloatArray
    """The sample's moments. A weight of the values is integrated on nodes that stay around the sample:
    that is where the selected distribution lies, and no node then crosses a cut-off as the parent moves."""
    level: int = 0
    correction: float = 1.0

    @property
    def unit_free(self) -> bool:
        """Whether the function reads percentiles only."""
        return not set(self.inputs) & set(VALUES)

    def finer(self) -> Self | None:
        """The same weight on the next lattice."""
        return replace(self, level=self.level + 1) if self.level + 1 < len(_LATTICES) else None

    def _call(self, params: FloatArray, x: FloatArray, y: FloatArray) -> FloatArray:
        """The weight at values whose last axis is the parameter set, or has length 1."""
        arguments = dict(zip(self.names, params.T[5:], strict=True))
        for axis, values in enumerate((x, y)):
            if VALUES[axis] in self.inputs:
                arguments[VALUES[axis]] = values
            if PERCENTILES[axis] in self.inputs:
                percentile = special.ndtr((values - params[:, axis]) / params[:, 2 + axis])
                arguments[PERCENTILES[axis]] = np.clip(percentile, 1e-300, 1 - 1e-16)
        try:
            weight = np.asarray(self.function(**arguments), dtype=float)
            weight = np.broadcast_to(weight, (len(x), len(params)))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The weight function failed on arrays: {error} It must work element by element: "
                "use np.where in place of `if`, and NumPy's functions in place of those of `math`."
            ) from error
        if not (weight.min() >= -1e-12 and weight.max() <= 1 + 1e-12):
            at = tuple(np.argwhere(~((weight >= -1e-12) & (weight <= 1 + 1e-12)))[0])
            inputs = (f"{name}={np.broadcast_to(v, weight.shape)[at]:.4g}" for name, v in arguments.items())
            raise ValueError(
                f"The weight function gave {weight[at]:.4g} at {', '.join(inputs)}. It must give a chance "
                "of selection, from 0 to 1, for any input: try np.clip or scipy.special.expit."
            )
        return np.asarray(np.maximum(weight, 0))

    def log_weight(self, params: FloatArray, nodes: Nodes) -> FloatArray:
        """The log weight, of shape (node, parameter set)."""
        with np.errstate(divide="ignore"):
            return np.log(self._call(params, nodes.x[nodes.ix, None], nodes.y[nodes.iy, None]))

    def _masses(self, params: FloatArray, lattice: tuple[int, int]) -> tuple[FloatArray, ...]:
        """The selected mass at each node, and the nodes' two values."""
        s, t, area = _lattice(*lattice)
        mu_x, mu_y, sigma_x, sigma_y, rho = params.T[:5] if self.unit_free else self.anchor
        x, y = mu_x + sigma_x * s, mu_y + sigma_y * parent.correlate(rho, s, t)
        if self.unit_free:
            mass = area * np.exp(parent.log_density(_STANDARD, s, t))
        else:
            density = np.exp(np.maximum(parent.log_density(params, x, y), -600))
            mass = area * sigma_x * sigma_y * np.sqrt(1 - rho**2) * density
        return mass * self._call(params, x, y), x, y

    def fraction(self, params: FloatArray) -> FloatArray:
        """The share of the parent that is selected."""
        return self.correction * self._fraction(params, _LATTICES[self.level])

    def _fraction(self, params: FloatArray, lattice: tuple[int, int]) -> FloatArray:
        return in_blocks(lambda block: self._masses(block, lattice)[0].sum(axis=0), params, lattice[0])

    def corrected(self, params: FloatArray) -> Self:
        """Without the lattice's constant error near ``params``. It spares the draws, but not DIC."""
        ratios = np.array([self._fraction(params, finest) for finest in _FINEST_LATTICES]) / self.fraction(
            params
        )
        return replace(self, correction=self.correction * float(ratios.mean()))

    def _moments(self, params: FloatArray, lattice: tuple[int, int]) -> FloatArray:
        def block_moments(block: FloatArray) -> FloatArray:
            mass, x, y = self._masses(block, lattice)
            x, y = (x - block[:, 0]) / block[:, 2], (y - block[:, 1]) / block[:, 3]
            sums = np.array([np.einsum("nm,nm->m", mass, term) for term in (x, y, x * x, y * y, x * y)])
            return parent.central(*(sums / mass.sum(axis=0)))

        return in_blocks(block_moments, params, lattice[0])

    def moments(self, params: FloatArray) -> FloatArray:
        """Means, standard deviations and correlation of the selected, on the parent's standard scale."""
        return self._moments(params, _LATTICES[self.level])

    def rough_moments(self, gamma: FloatArray) -> Callable[[FloatArray], FloatArray]:
        """Cheap ``moments`` as a function of rho."""
        standard = np.tile(_STANDARD[:, :4], (len(gamma), 1))
        return lambda rho: self._moments(
            np.column_stack([standard, np.nan_to_num(rho), gamma]), _ROUGH_LATTICE
        )

    def draw(self, rng: np.random.Generator, params: FloatArray, size: int) -> FloatArray:
        """Draw from the parent and keep each unit with its chance. A set that selects too few gets NaN."""
        units = np.full((2, len(params), size), np.nan)
        found, waiting = np.zeros(len(params), dtype=np.intp), np.arange(len(params))
        tried, batch = 0, max(2 * size, 200)
        while len(waiting):
            block = params[waiting]
            zx, noise = rng.standard_normal((2, batch, len(block)))
            zy = parent.correlate(block[:, 4], zx, noise)
            chance = self._call(block, block[:, 0] + block[:, 2] * zx, block[:, 1] + block[:, 3] * zy)
            kept = rng.random(chance.shape) < chance
            place = found[waiting] + np.cumsum(kept, axis=0) - 1
            row, column = np.nonzero(kept & (place < size))
            units[:, waiting[column], place[row, column]] = zx[row, column], zy[row, column]
            found[waiting], tried = place[-1] + 1, tried + batch
            hopeful = found[waiting] + 3 * np.sqrt(found[waiting] + 1) > RAREST * tried
            waiting = waiting[hopeful & (found[waiting] < size)]
        return units
