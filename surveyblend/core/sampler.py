"""The sampler driver. A method supplies proposals and their densities; the iteration is done here."""

from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core import linalg
from surveyblend.core.types import FloatArray, IntArray


def independence_metropolis(rng: np.random.Generator, log_ratio: FloatArray) -> IntArray:
    """Run chains over proposals that were all drawn and evaluated beforehand.

    ``log_ratio`` (chain, step) is the log target less the log proposal density of each. The result
    says which proposal each chain holds at each step: use it with ``np.take_along_axis``.
    """
    log_ratio = np.where(np.isnan(log_ratio), -np.inf, log_ratio)
    hurdles = log_ratio + rng.standard_exponential(log_ratio.shape)
    held = np.empty(log_ratio.shape, dtype=np.intp)
    for chain, (ratios, heights) in enumerate(zip(log_ratio.tolist(), hurdles.tolist(), strict=True)):
        index, current, path = 0, ratios[0], []
        for position, height in enumerate(heights):
            if height > current:
                index, current = position, ratios[position]
            path.append(index)
        held[chain] = path
    return held


class Student(NamedTuple):
    """A multivariate t distribution with scale matrix ``scale``; normal when ``df`` is infinite."""

    mean: FloatArray
    scale: FloatArray
    df: float = np.inf

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """Independent draws, of shape (*shape, dimension). The scale may be singular."""
        noise = rng.standard_normal((*shape, len(self.mean))) @ linalg.root(self.scale).T
        if np.isfinite(self.df):
            noise *= np.sqrt(self.df / rng.chisquare(self.df, (*shape, 1)))
        return np.asarray(self.mean + noise)

    def log_density(self, points: FloatArray) -> FloatArray:
        """The normalised log density of points along the last axis."""
        centred, size = points - self.mean, len(self.mean)
        distance = np.sum(centred @ linalg.inverse(self.scale) * centred, axis=-1)
        log_volume = np.linalg.slogdet(self.scale)[1] / 2
        if not np.isfinite(self.df):
            return np.asarray(-0.5 * (distance + size * np.log(2 * np.pi)) - log_volume)
        power = (self.df + size) / 2
        constant = special.gammaln(power) - special.gammaln(self.df / 2) - size / 2 * np.log(self.df * np.pi)
        return np.asarray(constant - log_volume - power * np.log1p(distance / self.df))
