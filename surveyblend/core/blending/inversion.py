"""Quantiles from a characteristic function, by the midpoint rule on Gil-Pelaez's integral.

The rule suits distributions with almost no mass beyond ±7 and no feature narrower than a normal
density of standard deviation 0.42. For those, probabilities are right to about 1e-6.
"""

from collections.abc import Sequence

import numpy as np

from surveyblend.core.types import FloatArray

_ORDER = np.arange(28) + 0.5
FREQUENCIES = _ORDER * 2 * np.pi / 14
_GRID = np.linspace(-7, 7, 281)
_WAVES = np.exp(-1j * FREQUENCIES[:, None] * _GRID)


def normal_characteristic(mean: FloatArray, variance: FloatArray) -> np.ndarray:
    """The characteristic functions of normal distributions, with the frequencies as a new last axis."""
    first = np.exp(1j * FREQUENCIES[0] * mean)
    waves = np.repeat(np.square(first)[..., None], len(FREQUENCIES), axis=-1)
    waves[..., 0] = first
    np.cumprod(waves, axis=-1, out=waves)  # Evenly spaced frequencies need one complex exponential only.
    waves *= np.exp(variance[..., None] * (FREQUENCIES**2 / -2))
    return np.asarray(waves)


def quantiles(characteristic: np.ndarray, probabilities: Sequence[float]) -> list[FloatArray]:
    """Quantiles of distributions whose characteristic functions at `FREQUENCIES` fill the last axis."""
    terms = characteristic / (np.pi * _ORDER)
    cdf = 0.5 - (terms @ _WAVES).imag
    step, found = _GRID[1] - _GRID[0], []
    for probability in probabilities:
        left = _GRID[np.clip((cdf < probability).sum(axis=-1) - 1, 0, len(_GRID) - 2)]
        x = left + step / 2
        for _ in range(3):  # Newton's method, kept inside the grid's bracket.
            waves = terms * normal_characteristic(-x, np.zeros(()))
            density = np.maximum(waves.real @ FREQUENCIES, 1e-12)
            x = np.clip(x - (0.5 - waves.imag.sum(axis=-1) - probability) / density, left, left + step)
        found.append(x)
    return found
