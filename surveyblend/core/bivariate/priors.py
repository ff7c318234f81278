"""Independent priors, and the maps from their supports to the real line."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats

from surveyblend.core.distributions import quantile
from surveyblend.core.types import FloatArray

PARENT_NAMES = ("mu_x", "mu_y", "var_x", "var_y", "rho")


def default_prior(name: str, moments: FloatArray) -> Any:
    """A weak prior. Those of the means and variances follow the sample's, so units do not matter."""
    axis = int(name.endswith("y"))
    if name.startswith("mu"):
        return stats.norm(moments[axis], 5 * moments[2 + axis])
    if name.startswith("var"):
        return stats.lognorm(2.0, scale=moments[2 + axis] ** 2)
    # An exponent needs long tails: near 0 nobody is selected out, and near infinity its variable has no part.
    return stats.uniform(-1, 2) if name == "rho" else stats.fisk(0.4, scale=4)


@dataclass(frozen=True)
class Priors:
    """Frozen SciPy distributions: those of ``PARENT_NAMES``, then those of the weight's parameters."""

    distributions: Mapping[str, Any]

    @cached_property
    def _ordered(self) -> list[Any]:
        return list(self.distributions.values())

    @cached_property
    def _supports(self) -> list[tuple[float, float]]:
        supports = [prior.support() for prior in self._ordered]
        supports[2:4] = [(low**0.5, high**0.5) for low, high in supports[2:4]]
        return supports

    def log_densities(self, params: FloatArray) -> FloatArray:
        """Log densities of shape (parameter, set). Those of variances are turned into those of sds."""
        values = params.T.copy()
        values[2:4] **= 2
        logs = np.array([prior.logpdf(value) for prior, value in zip(self._ordered, values, strict=True)])
        logs[2:4] += np.log(2 * params.T[2:4])
        return logs

    def draw(self, rng: np.random.Generator, size: int) -> FloatArray:
        """Parameter sets from the prior."""
        return self.quantiles(rng.random((size, len(self._ordered))))

    def quantiles(self, levels: FloatArray) -> FloatArray:
        """Quantiles at levels that broadcast to the shape (set, parameter)."""
        columns = np.broadcast_to(levels, (len(levels), len(self._ordered))).T
        with np.errstate(divide="ignore", over="ignore"):  # a very diffuse prior has infinite quantiles
            params = np.column_stack([quantile(*pair) for pair in zip(self._ordered, columns, strict=True)])
        params[:, 2:4] **= 0.5
        return params

    def overruled(self, params: FloatArray) -> list[str]:
        """The parameters whose posterior median lies in the outermost ten-thousandth of their prior."""
        (low, high), middle = self.quantiles(np.array([[5e-5], [1 - 5e-5]])), np.median(params, axis=0)
        return [name for k, name in enumerate(self.distributions) if not low[k] <= middle[k] <= high[k]]

    def free(self, values: FloatArray, first: int) -> FloatArray:
        """Map the parameters from column ``first`` on to the real line."""
        free = np.empty_like(values)
        for column, (low, high) in enumerate(self._supports[first:]):
            value = values[:, column]
            above = np.log(value - low) if np.isfinite(low) else 0.0
            below = np.log(high - value) if np.isfinite(high) else 0.0
            free[:, column] = above - below if np.isfinite([low, high]).any() else value
        return free

    def bounded(self, free: FloatArray, first: int) -> tuple[FloatArray, FloatArray]:
        """The inverse of ``free``, and its log Jacobian."""
        values, log_jacobian = free.copy(), np.zeros(len(free))
        for column, (low, high) in enumerate(self._supports[first:]):
            t = free[:, column]
            if np.isfinite([low, high]).all():
                values[:, column] = low + (high - low) * special.expit(t)
                log_jacobian += np.log(high - low) + special.log_expit(t) + special.log_expit(-t)
            elif np.isfinite([low, high]).any():
                t = t if np.isfinite(low) else -t
                values[:, column] = low + np.exp(t) if np.isfinite(low) else high - np.exp(t)
                log_jacobian += t
        return values, log_jacobian
