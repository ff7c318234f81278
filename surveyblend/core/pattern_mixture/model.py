"""The proxy pattern-mixture model: from a fitted proxy and a value of phi to the population.

A mean is handled as a regression with one term, so results carry a last axis of terms. For a binary
outcome the parameters describe the latent normal variable.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from surveyblend.core.errors import DataError
from surveyblend.core.families import PROBIT
from surveyblend.core.types import BoolArray, FloatArray, IntArray

LEAST_INSIDE = 0.05  # the share of draws that must lie inside the model for a posterior to be reported


class Parameters(NamedTuple):
    """All that the data identify, with draws (or the single estimate) along the first axis."""

    level: FloatArray  # the outcome's mean or coefficients among the selected
    scale: FloatArray  # the outcome's standard deviation about them
    rho: FloatArray  # the correlation of proxy and outcome; NaN in a draw that has no proxy
    shift: FloatArray  # the proxy's mean or coefficients, non-selected less selected, in its sd
    ratio: FloatArray  # the proxy's variance, non-selected over selected
    noise: FloatArray  # the chance error of a finite non-selected group, for a variable with unit sd

    def take(self, draws: IntArray) -> "Parameters":
        return Parameters(*(values[draws] for values in self))

    def gain(self, phi: FloatArray | float) -> FloatArray:
        """How many standard deviations the outcome moves when the proxy moves by one."""
        return (phi + (1 - phi) * self.rho) / (phi * self.rho + 1 - phi)

    def variance(self, phi: FloatArray | float) -> FloatArray:
        """The outcome's implied variance, non-selected over selected. The model needs it positive."""
        return 1 + self.gain(phi) ** 2 * (self.ratio - 1)

    def inside(self, phi: FloatArray | float) -> BoolArray:
        return self.variance(phi) > 0

    def linear(self, phi: FloatArray | float) -> FloatArray:
        """The mean or coefficients of the non-selected."""
        gain = self.gain(phi)[:, None]
        unexplained = np.sqrt(np.maximum(1 - 2 * gain * self.rho[:, None] + gain**2, 0.0))
        return np.asarray(self.level + self.scale[:, None] * (gain * self.shift + unexplained * self.noise))

    def proportion(self, phi: FloatArray | float) -> FloatArray:
        """The share of events among the non-selected."""
        gain, variance = self.gain(phi), np.where(self.inside(phi), self.variance(phi), np.nan)
        z = (self.level[:, 0] + gain * self.shift[:, 0]) / np.sqrt(variance)
        share = special.ndtr(z)
        # A finite group departs from that share by what its known proxy mean and variance leave open.
        covariance = self.rho + gain * (self.ratio - 1)
        first = (gain * self.ratio) * gain - 2 * gain * covariance
        second = z**2 / variance * gain**2 * ((gain * self.ratio) ** 2 / 2 - covariance**2)
        spread = share * (1 - share) + PROBIT.slope(z) ** 2 / variance * (first + second)
        return np.asarray(np.clip(share + np.sqrt(np.maximum(spread, 0.0)) * self.noise[:, 0], 0, 1)[:, None])


@dataclass(frozen=True, eq=False)
class Mixture:
    """A fitted model: everything but phi."""

    binary: bool
    observed: FloatArray  # the sample's own mean or coefficients
    share: FloatArray  # turns non-selected less selected into population less selected; 1 - f for a mean
    estimate: Parameters
    draws: Parameters

    def difference(self, parameters: Parameters, phi: FloatArray | float) -> FloatArray:
        """Selected less non-selected. NaN outside the model."""
        others = parameters.proportion(phi) if self.binary else parameters.linear(phi)
        return np.where(parameters.inside(phi)[:, None], self.observed - others, np.nan)

    def bias(self, parameters: Parameters, phi: FloatArray | float) -> FloatArray:
        """Selected less population."""
        return np.asarray(self.difference(parameters, phi) @ self.share.T)

    def population(self, parameters: Parameters, phi: FloatArray | float) -> FloatArray:
        """The population's mean or coefficients."""
        return self.observed - self.bias(parameters, phi)

    def smub(self, parameters: Parameters, phi: FloatArray | float) -> FloatArray:
        """The bias in standard deviations of the outcome, or of a binary outcome's latent variable."""
        bias = (self.estimate.level - parameters.linear(phi)) @ self.share.T / parameters.scale[:, None]
        return np.asarray(np.where(parameters.inside(phi)[:, None], bias, np.nan))

    def smab(self, parameters: Parameters, phi: FloatArray | float) -> FloatArray:
        """The part of `smub` that adjusting for the covariates would leave."""
        return self.smub(parameters, phi) - self.smub(parameters, 0.0)

    def outside(self, phi: float) -> float:
        """The share of draws that imply a negative variance."""
        return float(np.mean(self.draws.variance(phi)[np.isfinite(self.draws.rho)] <= 0))

    @property
    def max_phi(self) -> float:
        """The phi at which the estimated variance of the non-selected reaches zero, or 1 if it never does."""
        if self.estimate.inside(1.0)[0]:
            return 1.0
        rho, gain = self.estimate.rho[0], (1 - self.estimate.ratio[0]) ** -0.5
        return float(min((gain - rho) / ((1 - rho) * (1 + gain)), 1.0))

    def reach(self) -> FloatArray:
        """A fine grid of the values of phi at which the estimate exists."""
        return np.linspace(0, 1 if self.estimate.inside(1.0)[0] else self.max_phi * (1 - 1e-9), 1001)

    def crossing(self, term: int, value: float) -> float:
        """The least phi at which a term's estimate equals a value. NaN if there is none."""
        grid = self.reach()
        gaps = self.population(self.estimate, grid)[:, term] - value
        rounding = 1e-12 * max(abs(value), float(np.ptp(gaps)))
        signs = np.sign(gaps) * (np.abs(gaps) > rounding)
        crossed = np.flatnonzero((signs != signs[0]) | (signs == 0))
        if not len(crossed):
            return np.nan
        end = crossed[0]
        if signs[end] == 0:
            return float(grid[end])
        return float(
            optimize.brentq(
                lambda phi: self.population(self.estimate, phi)[0, term] - value, grid[end - 1], grid[end]
            )
        )

    def posterior(
        self, rng: np.random.Generator, prior: Callable[[int], FloatArray], label: str
    ) -> tuple[IntArray, FloatArray]:
        """Pair draws with values of phi from ``prior(size)``, given that each pair lies inside the model.

        A pair outside it is replaced whole, so the data do move phi: they rule out values that would need
        a negative variance. Returns the positions of the draws, and phi.
        """
        size = len(self.draws.rho)
        chosen, phi = np.arange(size), prior(size)
        rejected = np.flatnonzero(~self.draws.inside(phi))
        if len(rejected) > (1 - LEAST_INSIDE) * size:
            raise DataError(
                f"This phi implies a negative variance among those not in {label}: their proxy has only "
                f"{self.estimate.ratio[0]:.0%} of the sample's variance, which selection can explain only "
                f"for phi below {self.max_phi:.3f}. Use a smaller phi, or check the population's figures."
            )
        while len(rejected):
            chosen[rejected], phi[rejected] = rng.integers(size, size=len(rejected)), prior(len(rejected))
            rejected = rejected[~self.draws.take(chosen[rejected]).inside(phi[rejected])]
        return chosen, phi
