"""Confidence limits for means, shares and their differences, which allow for skewness and rare answers."""

from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core.types import FloatArray, IntArray

Pairs = tuple[IntArray, IntArray]
"""The subgroups of each difference: the first less the second."""

FEW_EVENTS = 5.0  # with fewer, the estimated variance of a share cannot be trusted to be small
SKEW_RATE = 3 / 8  # the Cornish-Fisher term (2 t² + 1) / 6, over t², at the 95% level


def ratio(top: FloatArray | float, bottom: FloatArray) -> FloatArray:
    """The quotient, and 0 where the divisor is 0."""
    return np.asarray(top / np.where(bottom == 0, np.inf, bottom))


class Spread(NamedTuple):
    """The variances of some estimates, and what their intervals need. All fields add over samples.

    A variance with ``v`` degrees of freedom has the noise ``variance ** 2 / v``.
    """

    variance: FloatArray
    noise: FloatArray  # by the design's degrees of freedom
    tail_noise: FloatArray  # by those that heavy tails leave, if they are fewer
    third: FloatArray  # the third cumulant
    gaps: FloatArray  # the variances of the differences between subgroups

    @classmethod
    def of(cls, variances: FloatArray, df: FloatArray, shape: FloatArray | None) -> "Spread":
        """From the subgroups' variances followed by the differences', and power sums of the influence."""
        variance, gaps = variances[: len(df)], variances[len(df) :]
        noise = variance**2 / df
        if shape is None:
            return cls(variance, noise, noise, np.zeros_like(noise), gaps)
        second, cubes, fourth = shape
        # The squared coefficient of variation of a sum of squares is 2 / df when its terms are normal.
        wobble = (ratio(fourth, second**2) - 1 / (df + 1)) / 2
        third = cubes * np.minimum(ratio(variance, second), 1.0) ** 1.5
        return cls(variance, noise, np.maximum(noise, variance**2 * wobble), third, gaps)

    def plus(self, other: "Spread") -> "Spread":
        return Spread(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def degrees(self, tails: bool = False) -> FloatArray:
        """Satterthwaite's degrees of freedom."""
        noise = self.tail_noise if tails else self.noise
        return np.where(noise > 0, ratio(self.variance**2, noise), np.inf)

    def differences(self, pairs: Pairs) -> "Spread":
        """The spread of the differences. Subgroups share PSUs, so their design's df do not add."""
        first, second = pairs
        apart = self.variance[first] + self.variance[second]
        df = ratio(self.variance**2, self.noise)
        share = ratio(self.gaps, apart)
        noise = np.maximum(
            (self.noise[first] + self.noise[second]) * share**2,
            ratio(self.gaps**2, np.maximum(df[first], df[second])),
        )
        tail_noise = np.maximum(noise, (self.tail_noise[first] + self.tail_noise[second]) * share**2)
        third = (self.third[first] - self.third[second]) * np.minimum(share, 1.0) ** 1.5
        return Spread(self.gaps, noise, tail_noise, third, self.gaps[:0])

    def correlation(self, pairs: Pairs) -> FloatArray:
        """The correlation of the two estimates in each difference."""
        first, second = self.variance[pairs[0]], self.variance[pairs[1]]
        return np.clip(ratio(first + second - self.gaps, 2 * np.sqrt(first * second)), -1.0, 1.0)


def _student(df: FloatArray, probability: FloatArray) -> FloatArray:
    return np.asarray(special.stdtrit(df, probability))


def wald_limits(value: FloatArray, spread: Spread, probability: FloatArray) -> FloatArray:
    """Student limits on the design's degrees of freedom. ``probability`` broadcasts over leading axes."""
    return np.asarray(value + np.sqrt(spread.variance) * _student(spread.degrees(), probability))


def skewed_limits(value: FloatArray, spread: Spread, probability: FloatArray) -> FloatArray:
    """Student limits on the degrees of freedom that the tails leave, stretched towards the long tail.

    The short side is not drawn in: the estimated skewness is too noisy for that to keep the level.
    """
    t = _student(spread.degrees(tails=True), probability)
    skewness = ratio(spread.third, spread.variance**1.5)
    stretch = SKEW_RATE * np.maximum(skewness * t, 0.0)
    return np.asarray(value + np.sqrt(spread.variance) * t * (1 + stretch))


def share_size(share: FloatArray, variance: FloatArray, kish: FloatArray) -> FloatArray:
    """The size of the simple random sample that would give a share this variance, or else Kish's size."""
    size = ratio(share * (1 - share), variance)
    few = kish * np.minimum(share, 1 - share) < FEW_EVENTS
    return np.where(size > 0, np.where(few, np.minimum(size, kish), size), kish)


def wilson_limits(share: FloatArray, size: FloatArray, df: FloatArray, probability: FloatArray) -> FloatArray:
    """Wilson's score limits for a share, from an effective size."""
    t = _student(df, probability)
    size = np.where(size > 0, size, np.nan)
    reach = t * np.sqrt(share * (1 - share) / size + t**2 / (4 * size**2))
    limit = np.clip((share + t**2 / (2 * size) + reach) / (1 + t**2 / size), 0.0, 1.0)
    return np.asarray(np.where(t < 0, np.minimum(limit, share), np.maximum(limit, share)))


def difference_limits(
    value: FloatArray, limits: FloatArray, correlation: FloatArray, pairs: Pairs
) -> FloatArray:
    """Limits of differences, recovered from each subgroup's own two limits (Newcombe's method)."""
    first, second = pairs
    reach = np.abs(limits - value)
    mine, theirs = reach[:, first], reach[::-1, second]
    half = np.sqrt(np.maximum(mine**2 + theirs**2 - 2 * correlation * mine * theirs, 0.0))
    return np.asarray(value[first] - value[second] + half * np.array([-1.0, 1.0])[:, None, None])
