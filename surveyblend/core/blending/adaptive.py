"""The adaptive prior: a panel estimates the truth plus a bias whose size the data decide.

The gap between panel and survey is written on axes where its sampling errors are independent with
variance one: the level first, then one axis near each slope. The bias on each axis is normal, with a
variance drawn from `VARIANCES`. The axes share a floor under that variance, and each may rise above
the floor by itself. Given the floor the axes are independent, so the posterior is a finite mixture
whose sums factorise: moments and draws are exact, and no chain is run. A second pattern adds a bias that
flattens all slopes together.

Every array may have leading batch axes, which broadcast.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from surveyblend.core import linalg
from surveyblend.core.blending.consensus import readings
from surveyblend.core.blending.inversion import normal_characteristic, quantiles
from surveyblend.core.estimate import Estimate, diagonal, invert, times
from surveyblend.core.types import FloatArray

# Bias variances, in units of the gap's sampling variance, and prior probabilities over them.
VARIANCES = np.array([0.25, 1.5, 5.0, 20.0, 100.0, 1e3, 1e5, 1e10])
FLOOR = np.array([0.5, 0.003, 0.005, 0.03, 0.05, 0.39, 0.012, 0.01])
SLOPE = np.array([0.69, 0.0, 0.27, 0.025, 0.007, 0.004, 0.002, 0.002])
LEVEL = np.array([0.35, 0.35, 0.27, 0.025, 0.002, 0.001, 0.001, 0.001])

# Selection on the outcome, and careless answers, flatten all slopes by about the same proportion.
SCALING_PROBABILITY = 0.1
SCALING_MEAN, SCALING_SD = 0.3, 0.2  # What must be added back, as a share of the panel's slopes.

# Quantiles treat this many of a coefficient's axes exactly, and the sum of the lesser ones as normal.
EXACT_AXES = 12

_KEPT = 1 / (1 + VARIANCES)  # The share of a gap that is sampling error, under each variance.


@dataclass(frozen=True)
class _Branch:
    """The posterior under one pattern and pooling: β = survey + gain @ error + a normal residual.

    `error` is the sampling error of the gap, on the independent axes.
    """

    gap: FloatArray  # (..., axis)
    gain: FloatArray  # (..., term, axis)
    residual: FloatArray  # (..., term, term)
    floor: FloatArray  # (..., floor): posterior probabilities
    variance: FloatArray  # (..., axis, floor, variance): posterior probabilities given the floor
    log_evidence: FloatArray  # (...)

    @cached_property
    def error_moments(self) -> tuple[FloatArray, FloatArray]:
        """Mean and variance of each axis's error given the floor, (..., axis, floor)."""
        kept, gap = self.variance @ _KEPT, self.gap[..., None]
        return gap * kept, 1 - kept + gap**2 * np.maximum(self.variance @ _KEPT**2 - kept**2, 0)

    @cached_property
    def shift(self) -> FloatArray:
        """The posterior mean, less the survey's estimate."""
        return times(self.gain, times(self.error_moments[0], self.floor))

    def covariance(self, about: FloatArray) -> FloatArray:
        """The second moment of the shift from the survey's estimate, about a given shift."""
        mean, variance = self.error_moments
        within = (self.gain * times(variance, self.floor)[..., None, :]) @ self.gain.mT
        apart = self.gain @ mean - about[..., None]
        return np.asarray(self.residual + within + (apart * self.floor[..., None, :]) @ apart.mT)

    def characteristic(self, about: FloatArray, unit: FloatArray) -> np.ndarray:
        """The characteristic function of (shift − about) / unit, (..., term, frequency)."""
        gain = self.gain / unit[..., None]
        exact = np.argsort(-np.abs(gain), axis=-1)[..., :EXACT_AXES]
        lesser = gain.copy()
        np.put_along_axis(lesser, exact, 0, axis=-1)
        mean, variance = self.error_moments
        centre = lesser @ mean - (about / unit)[..., None]
        spread = lesser**2 @ variance + (diagonal(self.residual) / unit**2)[..., None]
        product = normal_characteristic(centre, spread)
        for axis in np.moveaxis(exact, -1, 0):
            loading = np.take_along_axis(gain, axis[..., None], axis=-1)
            gap = np.take_along_axis(self.gap, axis, axis=-1)[..., None]
            odds = np.take_along_axis(self.variance, axis[..., None, None], axis=-3)
            parts = normal_characteristic(loading * gap * _KEPT, loading**2 * (1 - _KEPT))
            product *= (odds @ parts.view(float)).view(complex)
        return np.asarray((self.floor[..., None, :, None] * product).sum(axis=-2))

    def draw(self, rng: np.random.Generator, size: int) -> FloatArray:
        """Independent draws of the shift."""
        floor = rng.choice(len(self.floor), size, p=self.floor)
        shape = (size, len(self.gap))
        uniform, index = rng.random(shape), np.zeros(shape, dtype=np.intp)
        for below in self.variance.cumsum(axis=-1).T[:-1]:
            index += uniform > below[floor]
        kept = _KEPT[index]
        error = kept * self.gap + np.sqrt(1 - kept) * rng.standard_normal(shape)
        return np.asarray(error @ self.gain.T + rng.standard_normal(shape) @ linalg.root(self.residual).T)


@dataclass(frozen=True)
class AdaptivePosterior:
    """The posterior of the coefficients, from `adaptive_posterior`."""

    survey: Estimate
    branches: Sequence[_Branch]
    weights: FloatArray  # (branch, ...)

    @cached_property
    def mean(self) -> FloatArray:
        """Posterior means."""
        return self.survey.value + self._shift

    @cached_property
    def covariance(self) -> FloatArray:
        """The posterior covariance."""
        return self._average([branch.covariance(self._shift) for branch in self.branches])

    @property
    def sd(self) -> FloatArray:
        """Posterior standard deviations."""
        return np.sqrt(diagonal(self.covariance))

    def interval(self, level: float = 0.95) -> tuple[FloatArray, FloatArray]:
        """Equal-tailed credible intervals, computed without draws."""
        lower, upper = quantiles(self._characteristic, [(1 - level) / 2, (1 + level) / 2])
        return self.mean + lower * self._unit, self.mean + upper * self._unit

    def draw(self, rng: np.random.Generator, size: int) -> FloatArray:
        """Independent draws (size, p) from a posterior without batch axes."""
        counts = rng.multinomial(size, self.weights)
        shifts = [branch.draw(rng, count) for branch, count in zip(self.branches, counts, strict=True)]
        return np.asarray(self.survey.value + rng.permutation(np.concatenate(shifts)))

    @cached_property
    def _shift(self) -> FloatArray:
        return self._average([branch.shift for branch in self.branches])

    @cached_property
    def _unit(self) -> FloatArray:
        return np.asarray(np.maximum(np.sqrt(diagonal(self.survey.widened())), self.sd))

    @cached_property
    def _characteristic(self) -> np.ndarray:
        return self._average([branch.characteristic(self._shift, self._unit) for branch in self.branches])

    def _average(self, values: Sequence[np.ndarray]) -> np.ndarray:
        stacked = np.stack(values)
        weights = self.weights.reshape(self.weights.shape + (1,) * (stacked.ndim - self.weights.ndim))
        return np.asarray((weights * stacked).sum(axis=0))


def adaptive_posterior(
    survey: Estimate,
    panels: Sequence[Estimate],
    *,
    cross: FloatArray | None = None,
    directions: FloatArray | None = None,
    intercept: bool = True,
) -> AdaptivePosterior:
    """Blend an unbiased estimate with estimates that may be biased.

    Parameters
    ----------
    survey
        The probability sample's estimate. Its covariance must be positive definite.
    panels
        One estimate for each nonprobability sample, independent of each other.
    cross
        Cov(survey, panel), (..., p, p), when there is one panel and the two are correlated.
    directions
        An invertible (p, p) matrix whose columns are the changes in the coefficients that count as
        one thing going wrong. The default is one coefficient at a time.
    intercept
        Whether the first direction moves the level of the outcome and nothing else.
    """
    if cross is not None and len(panels) != 1:
        raise ValueError("A cross-covariance needs exactly one panel.")
    own = survey.widened()
    if cross is not None:  # Widen all three alike, so that the joint covariance stays valid.
        factor = np.sqrt(diagonal(own)) / survey.sd
        widen = factor[..., :, None] * factor[..., None, :]
        cross, panels = cross * widen, [Estimate(panels[0].value, panels[0].covariance * widen)]
    shared = own if cross is None else own - cross
    branches, log_weights = [], []
    for probability, panel in readings(panels, own):
        noise = shared + panel.covariance - (0 if cross is None else cross.mT)
        for share, gap, spread in _patterns(survey.value, panel.value, noise, directions, intercept):
            branches.append(_branch(gap, spread, own, shared, directions, intercept))
            log_weights.append(np.log(probability * share) + branches[-1].log_evidence)
    return AdaptivePosterior(survey, branches, special.softmax(np.stack(log_weights), axis=0))


def moderated(cross: FloatArray, survey: FloatArray, panel: FloatArray) -> FloatArray:
    """The covariance of two estimates of a single number, held below both their variances.

    Above either, one estimate would get a negative weight, on the word of a noisy variance.
    """
    return cross if cross.shape[-1] > 1 else np.minimum(cross, (1 - 1e-6) * np.minimum(survey, panel))


def _patterns(
    survey: FloatArray, panel: FloatArray, noise: FloatArray, directions: FloatArray | None, intercept: bool
) -> list[tuple[float, FloatArray, FloatArray]]:
    """The prior probability, the gap and its covariance, without and with flattened slopes undone."""
    if panel.shape[-1] - intercept < 2:
        return [(1.0, panel - survey, noise)]
    precision, slopes = invert(noise), [survey, panel]
    if intercept:  # The change pivots on the centre of the data, which leaves the level's axis alone.
        level = np.eye(panel.shape[-1])[0] if directions is None else directions[:, 0]
        row = level @ precision
        slopes = [b - level * ((row * b).sum(axis=-1) / (row @ level))[..., None] for b in slopes]
    own, other = ((b * times(precision, b)).sum(axis=-1, keepdims=True) for b in slopes)
    # Slopes over twice the survey's are mostly bias, and would be taken to explain themselves. The second
    # limit keeps the sum well conditioned when the fit is almost exact.
    limit = np.clip(4 * own, 1, 1e8)
    scaling = slopes[1] * np.sqrt(limit / np.maximum(other, limit))
    scaled = noise + SCALING_SD**2 * scaling[..., :, None] * scaling[..., None, :]
    gap = panel - survey
    return [
        (1 - SCALING_PROBABILITY, gap, noise),
        (SCALING_PROBABILITY, gap + SCALING_MEAN * scaling, scaled),
    ]


def _branch(
    gap: FloatArray,
    noise: FloatArray,
    own: FloatArray,
    shared: FloatArray,
    directions: FloatArray | None,
    intercept: bool,
) -> _Branch:
    """Update on one gap, whose covariance is `noise` and whose covariance with the survey is −`shared`."""
    whiten = _whitening(noise, directions, intercept)
    z, gain = times(whiten, gap), shared @ whiten.mT
    prior = np.stack(
        [_above_floor(LEVEL if intercept else SLOPE)] + [_above_floor(SLOPE)] * (z.shape[-1] - 1)
    )
    log_density = (np.log(_KEPT) - z[..., None] ** 2 * _KEPT) / 2
    peak = log_density.max(axis=-1, keepdims=True)
    joint = prior * np.exp(log_density - peak)[..., None, :]
    marginal = joint.sum(axis=-1)
    log_floor = np.log(FLOOR) + (np.log(marginal) + peak).sum(axis=-2)
    evidence = np.logaddexp.reduce(log_floor, axis=-1)
    return _Branch(
        gap=z,
        gain=np.broadcast_to(gain, (*z.shape, z.shape[-1])),
        residual=own - gain @ gain.mT,
        floor=special.softmax(log_floor, axis=-1),
        variance=joint / marginal[..., None],
        log_evidence=evidence + np.linalg.slogdet(whiten)[1],
    )


def _whitening(noise: FloatArray, directions: FloatArray | None, intercept: bool) -> FloatArray:
    """The map from coefficients to independent axes. A shift of the level moves the first axis only."""
    p, first = noise.shape[-1], int(intercept)
    onto = np.eye(p) if directions is None else np.linalg.inv(directions)
    noise = onto @ noise @ onto.mT
    whiten = np.zeros_like(noise)
    whiten[..., first:, first:] = np.linalg.inv(linalg.root(noise[..., first:, first:]))
    if intercept:
        row = invert(noise)[..., 0, :]
        whiten[..., 0, :] = row / np.sqrt(row[..., :1])
    return np.asarray(whiten @ onto)


def _above_floor(probabilities: FloatArray) -> FloatArray:
    """The distribution of the larger of a floor and an axis's own variance, (floor, variance)."""
    above = np.triu(np.tile(probabilities, (len(probabilities), 1)), 1)
    return np.asarray(above + np.diag(probabilities.cumsum()))
