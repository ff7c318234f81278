"""Fit the proxy of a pattern-mixture model, and draw the parameters that the data identify."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from surveyblend.core import linalg
from surveyblend.core.errors import DataError
from surveyblend.core.families import GAUSSIAN, PROBIT
from surveyblend.core.glm import fit_glm
from surveyblend.core.matrix import Matrix, block_gram
from surveyblend.core.pattern_mixture.model import Mixture, Parameters
from surveyblend.core.pattern_mixture.patterns import Patterns, Target, split
from surveyblend.core.pattern_mixture.probit_posterior import draw_probit
from surveyblend.core.sampler import Student
from surveyblend.core.types import FloatArray

FEWEST_EVENTS = 10
SIGNIFICANCE = 0.05  # a proxy must beat pure noise at this level
BINS_PER_SD = 512


class ProxyFit(NamedTuple):
    """A mixture, with the draws of the outcome's regression among the selected that it rests on."""

    mixture: Mixture
    coef: FloatArray
    sigma: FloatArray


class Proxy(NamedTuple):
    """The proxy's moments, with draws along the first axis. The fields are those of `Parameters`."""

    sd: FloatArray
    shift: FloatArray
    ratio: FloatArray
    noise: FloatArray


def fit_linear(
    rng: np.random.Generator, X: Matrix, y: FloatArray, target: Target, q: int, size: int
) -> ProxyFit:
    """Fit a continuous outcome. The columns of ``X`` after the first ``q`` make the proxy."""
    n, width = X.shape
    if np.ptp(y) == 0:
        raise DataError(f"The outcome is {y[0]:g} in all {n:,} rows of {X.label}, so nothing can predict it.")
    coef = fit_glm(X, y, GAUSSIAN).coef
    if n < width + 3:
        raise DataError(
            f"{X.label} has {n} usable rows for {width} terms, too few to tell a proxy from noise. "
            "Use fewer covariates."
        )
    rows, cell = X.cells() or (X, np.arange(n))
    patterns = split(rows, np.bincount(cell).astype(float), target, q)
    selected, weights = patterns.selected, coef[q:]
    residual = y - (rows @ coef)[cell]
    explained = selected.variance(weights)
    unexplained = max(residual @ residual / n, 1e-24 * np.var(y))
    statistic = explained / (width - q) / (unexplained / (n - width))
    _check_signal(special.fdtrc(width - q, n - width, statistic), X, n, width - q)

    covariance = np.zeros((2 * q + 1,) * 2)
    for span, lever, scores in selected.scores(X, weights):
        scores = np.hstack([lever * residual[span, None], scores]) / n
        covariance += scores.T @ scores
    errors = Student(np.zeros(2 * q + 1), covariance).draw(rng, (size,))
    sigma = np.sqrt(n * unexplained / rng.chisquare(n - width, size))
    steps = Student(0 * weights, linalg.inverse(selected.residual) / n).draw(rng, (size,)) * sigma[:, None]
    observed = coef[:q] + selected.coef @ weights
    level = observed + errors[:, :q] * (sigma / np.sqrt(unexplained))[:, None]

    def parameters(proxy: Proxy, level: FloatArray, sigma: FloatArray) -> Parameters:
        scale = np.hypot(proxy.sd, sigma)
        return Parameters(level, scale, proxy.sd / scale, *proxy[1:])

    point, drawn = _proxy(rng, patterns, weights, steps, errors[:, q:], X.label)
    estimate = parameters(point, observed[None], np.sqrt([unexplained]))
    draws = parameters(drawn, level + drawn.sd[:, None] * errors[:, q:-1], sigma)
    coefs = np.hstack([level - (weights + steps) @ selected.coef.T, weights + steps])
    return ProxyFit(Mixture(False, observed, patterns.share, estimate, draws), coefs, sigma)


def fit_probit(
    rng: np.random.Generator, X: Matrix, y: FloatArray, target: Target, shape: tuple[int, int]
) -> ProxyFit:
    """Fit a 0/1 outcome. The draws of all chains follow one another along the first axis."""
    (n, width), events = X.shape, int(y.sum())
    if min(events, n - events) < FEWEST_EVENTS:
        raise DataError(
            f"The outcome is too rare in {X.label}: {events:,} events and {n - events:,} non-events, where a "
            f"proxy needs {FEWEST_EVENTS} of each. Pool groups or waves, or widen the outcome."
        )
    X, y, counts = _pool(X, y)
    coef = fit_glm(X, y, PROBIT, counts).coef
    patterns = split(X, counts, target, 1)
    x, share = X @ coef, events / n
    threshold = float(special.ndtri(share))
    fitted = counts @ special.log_ndtr(np.where(y > 0, x, -x))
    null = events * np.log(share) + (n - events) * np.log1p(-share)
    _check_signal(special.chdtrc(width - 1, max(2 * (fitted - null), 0.0)), X, n, width - 1)

    # The level is anchored at the observed share. The share that a normal proxy would give differs from
    # it whenever the proxy is skewed, and that gap is not selection bias.
    chance, density = special.ndtr(x), PROBIT.slope(np.array(threshold))
    chance -= counts @ chance / n
    covariance = np.zeros((3, 3))
    for span, _, scores in patterns.selected.scores(X, coef[1:]):
        covariance += block_gram(np.hstack([chance[span, None], scores]), counts[span] / n**2)
    coefs = draw_probit(rng, X, y, counts, coef, shape).reshape(-1, width)
    errors = Student(np.zeros(3), covariance).draw(rng, (len(coefs),))
    moves = coefs @ X.weighted_sum(counts * PROBIT.slope(x)) / n
    level = threshold + (moves - moves.mean() + errors[:, 0]) / density

    weights, steps = coef[1:], coefs[:, 1:] - coef[1:]
    point, drawn = _proxy(rng, patterns, weights, steps, errors[:, 1:], X.label)
    slope = _two_step((x - counts @ x / n) / point.sd, y, counts, threshold)
    # In a small sample a probit's maximum overshoots the truth, and its posterior overshoots the maximum
    # by the same factor. The second can be seen, so both can be taken out.
    overshoot = 1 + steps.mean(axis=0) @ patterns.selected.residual @ weights / point.sd**2

    def parameters(proxy: Proxy, level: FloatArray, slope: FloatArray) -> Parameters:
        return Parameters(level[:, None], np.ones(len(level)), slope / np.hypot(slope, 1), *proxy[1:])

    estimate = parameters(point, np.array([threshold]), np.array([slope]))
    draws = parameters(drawn, level, slope * drawn.sd / point.sd / overshoot**2)
    return ProxyFit(Mixture(True, np.array([share]), patterns.share, estimate, draws), coefs, draws.scale)


def _proxy(
    rng: np.random.Generator,
    patterns: Patterns,
    weights: FloatArray,
    steps: FloatArray,
    errors: FloatArray,
    label: str,
) -> tuple[Proxy, Proxy]:
    """The proxy's estimate, and its draws given ``steps`` in its weights and ``errors`` in its moments.

    Error in the weights across the fitted direction has already lengthened the fitted proxy, and a draw
    of it would lengthen the proxy again. Subtracting its variance instead undoes the overfitting.
    """
    selected, others = patterns.selected, patterns.others
    gap, variance = others.coef - selected.coef, selected.variance(weights)
    ratio = others.variance(weights) / variance
    if ratio < 1e-10:
        raise DataError(
            f"The proxy's implied variance in the population outside {label} is {ratio:.3g} times the "
            "sample's, but must be positive. Check the population's covariances and its size."
        )
    shift = (gap @ weights / np.sqrt(variance))[None]
    point = Proxy(np.sqrt([variance]), shift, np.array([ratio]), np.zeros_like(shift))

    along = steps @ selected.residual @ weights / variance
    across = steps - along[:, None] * weights
    signal = variance - selected.variance(across)
    length = np.sqrt(np.abs(signal)) + along * np.sqrt(variance)
    length[(signal <= 0) | (length <= 0)] = np.nan
    excess = others._replace(residual=others.residual - selected.residual)
    ratios = np.maximum(1 + (excess.variance(weights + steps) - 2 * excess.variance(across)) / length**2, 0)

    survey, growth = patterns.survey_error(rng, weights, len(steps)), np.exp(errors[:, -1] / 2)
    shifts = (weights + steps) @ gap.T / length[:, None] + np.sqrt(ratio) * survey[:, :-1]
    return point, Proxy(
        length * growth,
        shifts / growth[:, None] - errors[:, :-1],
        ratios * np.exp(np.minimum(survey[:, -1], 50.0)) / growth**2,
        patterns.noise(rng, len(steps)),
    )


def _check_signal(p_value: float, X: Matrix, n: int, columns: int) -> None:
    if not p_value < SIGNIFICANCE:
        raise DataError(
            f"There is no usable proxy in {X.label}: its {columns} covariate column(s) predict the outcome "
            f"no better than noise would in {n:,} rows (p = {p_value:.2f}), so they say nothing about "
            "selection on it. Use covariates that predict the outcome, or fewer of them."
        )


def _pool(X: Matrix, y: FloatArray) -> tuple[Matrix, FloatArray, FloatArray]:
    """The distinct pairs of covariates and 0/1 outcome, with how often each occurs."""
    if not (cells := X.cells()):
        return X, y, np.ones(len(y))
    counts = np.bincount(2 * cells[1] + (y > 0))
    seen = np.flatnonzero(counts)
    return cells[0].take(seen // 2), (seen % 2).astype(float), counts[seen].astype(float)


def _two_step(x: FloatArray, y: FloatArray, counts: FloatArray, threshold: float) -> float:
    """The maximum-likelihood ``rho / sqrt(1 - rho**2)`` of a standardised proxy, at a fixed threshold."""
    bins = 2 * ((x - x.min()) * BINS_PER_SD).astype(np.intp) + (y > 0)  # bin means lose under 1e-6
    totals = np.bincount(bins, counts)
    seen = np.flatnonzero(totals)
    x, y = np.bincount(bins, counts * x)[seen] / totals[seen], (seen % 2).astype(float)

    def score(slope: float) -> float:
        spread = np.hypot(slope, 1)
        scores = PROBIT.working(y, threshold * spread + slope * x)[0]
        return float(totals[seen] @ (scores * (threshold * slope / spread + x)))

    high = 1.0
    while score(high) > 0 and high < 1e6:
        high *= 2
    return float(optimize.brentq(score, 0.0, high)) if score(high) <= 0 else high
