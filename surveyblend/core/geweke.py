"""Geweke's convergence score: the start of a chain against its end."""

import numpy as np

from surveyblend.core.types import FloatArray

FEWEST_DRAWS = 50


def _variance_of_mean(series: FloatArray) -> FloatArray:
    """From the spectrum at zero of an autoregression, fitted by Levinson's recursion and chosen by AIC."""
    n = series.shape[-1]
    centred = series - series.mean(axis=-1, keepdims=True)
    orders = min(n - 2, int(10 * np.log10(n)))
    lags = np.stack([np.vecdot(centred[..., k:], centred[..., : n - k]) / n for k in range(orders + 1)])
    coef, error = lags[:0], lags[0]
    scores, spectra = [n * np.log(error)], [error * n / (n - 1)]
    for order in range(1, orders + 1):
        reflection = (lags[order] - (coef * lags[order - 1 : 0 : -1]).sum(axis=0)) / error
        coef = np.concatenate([coef - reflection * coef[::-1], reflection[None]])
        error = error * (1 - reflection**2)
        scores.append(n * np.log(error) + 2 * order)
        spectra.append(error * n / (n - order - 1) / (1 - coef.sum(axis=0)) ** 2)
    return np.asarray(np.take_along_axis(np.array(spectra), np.argmin(scores, axis=0)[None], axis=0)[0] / n)


def geweke(draws: FloatArray) -> FloatArray:
    """The z score of the mean of the first tenth against that of the last half, along the last axis.

    It is NaN for a chain that is constant or too short.
    """
    n = draws.shape[-1]
    if n < FEWEST_DRAWS:
        return np.full(draws.shape[:-1], np.nan)
    draws = draws - draws[..., :1]
    early, late = draws[..., : int(np.ceil(1 + (n - 1) / 10))], draws[..., (n - 1) // 2 :]
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = np.sqrt(_variance_of_mean(early) + _variance_of_mean(late))
        return np.asarray((early.mean(axis=-1) - late.mean(axis=-1)) / spread)
