"""Quantiles from a characteristic function, by the midpoint rule on Gil-Pelaez's integral.

The rule suits distributions with almost no mass beyond ±7 and no feature narrower than a normal
density of standard deviation 0.3. For those, probabilities are right to about 1e-7.
"""

from collections.abc import Sequence

import numpy as np

from surveyblend.core.types import FloatArray

_ORDER = np.arange(40) + 0.5
FREQUENCIES = _ORDER * 2 * np.pi / 14
_GRID = np.linspace(-7, 7, 281)
_WAVES = np.exp(-1j * FREQUENCIES[:, None] * _GRID)


def quantiles(characteristic: np.ndarray, probabilities: Sequence[float]) -> list[FloatArray]:
    """Quantiles of distributions whose characteristic functions at `FREQUENCIES` fill the last axis."""
    terms = characteristic / (np.pi * _ORDER)
    cdf = 0.5 - (terms @ _WAVES).imag
    step, found = _GRID[1] - _GRID[0], []
    for probability in probabilities:
        left = _GRID[np.clip((cdf < probability).sum(axis=-1) - 1, 0, len(_GRID) - 2)]
        x = left + step / 2
        for _ in range(3):  # Newton's method, kept inside the grid's bracket.
            waves = terms * np.exp(-1j * FREQUENCIES * x[..., None])
            density = np.maximum(waves.real @ FREQUENCIES, 1e-12)
            x = np.clip(x - (0.5 - waves.imag.sum(axis=-1) - probability) / density, left, left + step)
        found.append(x)
    return found
