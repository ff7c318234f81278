"""Rank-normalised effective sample size and R-hat, as ArviZ defines them.

They stand here so that a summary need not wait seconds for ArviZ to be imported.
"""

import numpy as np
from scipy import fft, special

from surveyblend.core.types import FloatArray


def _normal_scores(draws: FloatArray) -> FloatArray:
    """Replace draws by the normal quantiles of their ranks. Ties share their mean rank."""
    _, position, counts = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return np.asarray(special.ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))[position].reshape(draws.shape))


def _halves(draws: FloatArray) -> FloatArray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _variances(chains: FloatArray) -> tuple[float, float]:
    """The mean variance within chains, and the estimate of the marginal variance."""
    within = float(chains.var(axis=1, ddof=1).mean())
    return within, within * (1 - 1 / chains.shape[1]) + float(chains.mean(axis=1).var(ddof=1))


def _undefined(draws: FloatArray) -> bool:
    return draws.shape[1] < 4 or not np.isfinite(draws).all() or bool(draws.min() == draws.max())


def bulk_ess(draws: FloatArray) -> float:
    """The bulk effective sample size of draws of shape (chain, draw). NaN if they are constant."""
    if _undefined(draws):
        return np.nan
    chains = _normal_scores(_halves(draws))
    length = chains.shape[1]
    padded = fft.next_fast_len(2 * length)
    power = np.abs(fft.rfft(chains - chains.mean(axis=1, keepdims=True), padded)) ** 2
    autocovariance = fft.irfft(power.mean(axis=0), padded)[:length] / length
    within, marginal = _variances(chains)
    correlation = 1 - (within - autocovariance) / marginal
    correlation[0] = 1.0
    # Geyer's rule: sum pairs of lags while they stay positive, and never let them rise.
    pairs = correlation[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    stop = int(np.argmax(pairs < 0)) if (pairs < 0).any() else len(pairs) - 1
    time = 2 * np.minimum.accumulate(pairs[:stop]).sum() - 1 + max(correlation[2 * stop], 0.0)
    return float(chains.size / max(time, 1 / np.log10(chains.size)))


def r_hat(draws: FloatArray) -> float:
    """The larger of the split R-hats of the ranks and of the folded ranks. NaN if draws are constant."""
    if _undefined(draws):
        return np.nan
    chains = _halves(draws)
    variances = [_variances(_normal_scores(x)) for x in (chains, np.abs(chains - np.median(chains)))]
    return max((marginal / within) ** 0.5 if within else np.inf for within, marginal in variances)
