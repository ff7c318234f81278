"""Coordinates in which the posterior's ridges are straight.

The data pin down the moments of the *selected* distribution, while the parent slides along a curve as the
exponents change. So a point holds the weight's parameters, and the parent's offsets from the one parent
that would reproduce the sample's moments under that weight. The map is triangular: it need only be
roughly right to help, and its Jacobian is exact in any case.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from surveyblend.core.bivariate.priors import Priors
from surveyblend.core.bivariate.selection import Selection, in_blocks
from surveyblend.core.sampler import Student
from surveyblend.core.types import FloatArray

_ONE_SD = np.array([[0.1587], [0.5], [0.8413]])


def _offsets(params: FloatArray, moments: FloatArray) -> FloatArray:
    """Parents relative to the sample: standardised means, log ratios of scales, and Fisher's z."""
    means, scales = (params[:, :2] - moments[:2]) / moments[2:4], np.log(params[:, 2:4] / moments[2:4])
    return np.column_stack([means, scales, np.arctanh(params[:, 4]) - np.arctanh(moments[4])])


def matching_offsets(selection: Selection, gamma: FloatArray, correlation: float) -> FloatArray:
    """The offsets of the parent whose selected distribution has the sample's moments."""
    at, target = selection.rough_moments(gamma), np.arctanh(correlation)
    z, slope = np.full(len(gamma), target), np.ones(len(gamma))
    selected = at(np.tanh(z))
    for _ in range(3):  # secant steps on Fisher's scale, where the relation is almost linear
        step = (target - np.arctanh(selected[:, 4])) / slope
        z, before, selected = z + step, selected, at(np.tanh(z + step))
        change = np.arctanh(selected[:, 4]) - np.arctanh(before[:, 4])
        slope = np.clip((change * step + 1e-12) / (step**2 + 1e-12), 0.5, 3)
    offsets = [-selected[:, :2] / selected[:, 2:4], -np.log(selected[:, 2:4]), z - target]
    return np.asarray(np.nan_to_num(np.column_stack(offsets), posinf=0, neginf=0))


@dataclass(frozen=True)
class Coordinates:
    """The map from points to parameters, and a wide distribution of points from which to start."""

    selection: Selection
    priors: Priors
    moments: FloatArray
    follow: FloatArray
    """How far each of the parent's parameters follows the ridge: a tight prior holds it still."""
    start: Student

    @classmethod
    def of(cls, selection: Selection, priors: Priors, moments: FloatArray, size: int) -> Self:
        """Weigh each prior against the precision of a sample of ``size`` rows."""
        quantiles = priors.quantiles(_ONE_SD)
        low, middle, high = np.column_stack([_offsets(quantiles, moments), priors.free(quantiles[:, 5:], 5)])
        spread = np.nan_to_num((high - low) / 2, nan=1e3, posinf=1e3)
        # With no ridge to follow, the parent may lie well away from the sample.
        noise = np.array([1, 1, 0.5, 0.5, 1]) / size if selection.unit_free else np.full(5, 0.25)
        follow = spread[:5] ** 2 / (spread[:5] ** 2 + noise)
        centre = np.r_[(1 - follow) * np.nan_to_num(middle[:5], posinf=0, neginf=0), middle[5:]]
        variances = np.r_[1.5 * follow * noise, 1.5 * spread[5:] ** 2]
        return cls(selection, priors, moments, follow, Student(centre, np.diag(variances), 6))

    def params(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The parameter sets at points, and the log Jacobian."""
        gamma, log_jacobian = self.priors.bounded(points[:, 5:], 5)
        offsets = points[:, :5]
        if self.selection.unit_free and self.selection.names:
            ridge = in_blocks(lambda g: matching_offsets(self.selection, g, self.moments[4]), gamma, 128)
            offsets = offsets + self.follow * ridge
        mu = self.moments[:2] + self.moments[2:4] * offsets[:, :2]
        sigma = self.moments[2:4] * np.exp(offsets[:, 2:4])
        rho = np.tanh(np.arctanh(self.moments[4]) + offsets[:, 4])
        log_jacobian += np.log(sigma * self.moments[2:4]).sum(axis=1) + np.log1p(-(rho**2))
        return np.column_stack([mu, sigma, rho, gamma]), log_jacobian
