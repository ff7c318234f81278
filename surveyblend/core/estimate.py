"""Estimates with their covariances, the common input of the blending methods.

Every array may have leading batch axes, which broadcast.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core import linalg
from surveyblend.core.types import FloatArray


class Estimate(NamedTuple):
    """One sample's estimate (..., p), its covariance (..., p, p) and the covariance's degrees of freedom.

    `df` and `skew` (of the estimate's sampling distribution) are one number, or one for each coefficient.
    """

    value: FloatArray
    covariance: FloatArray
    df: float | FloatArray = np.inf
    skew: float | FloatArray = 0.0

    @property
    def sd(self) -> FloatArray:
        """Standard errors."""
        return np.sqrt(diagonal(self.covariance))

    def interval(self, level: float = 0.95) -> tuple[FloatArray, FloatArray]:
        """Equal-tailed confidence intervals: Student's, when there is no skew."""
        tail = (1 - level) / 2
        return self.value - self.reach(tail, -1) * self.sd, self.value + self.reach(tail, 1) * self.sd

    def reach(self, tail: float | FloatArray, side: float | FloatArray) -> FloatArray:
        """Standard errors from the estimate to a one-sided limit: below it (side −1) or above it (+1).

        The side of the long tail gets the Cornish-Fisher term of a studentised mean. The other is not
        shortened, since samples understate skewness.
        """
        student = -special.stdtrit(self.df, tail)
        return np.asarray(student + np.maximum(side * self.skew, 0) * (2 * special.ndtri(tail) ** 2 + 1) / 6)

    def widened(self) -> FloatArray:
        """The covariance of the normal distribution that has the same 95% intervals."""
        factor = special.stdtrit(self.df, 0.975) / special.ndtri(0.975) * np.ones(self.value.shape[-1])
        return np.asarray(self.covariance * factor[..., :, None] * factor[..., None, :])


class StudentPosterior(NamedTuple):
    """A multivariate Student distribution, which is normal when `df` is infinite.

    Where it comes from a normal-gamma posterior, the error variance is `dispersion` × df / χ²(df).
    """

    mean: FloatArray
    scale: FloatArray
    df: float = np.inf
    dispersion: FloatArray | None = None

    @property
    def covariance(self) -> FloatArray:
        """The posterior covariance."""
        return self.scale / (1 - 2 / self.df)

    @property
    def sd(self) -> FloatArray:
        """Posterior standard deviations."""
        return np.sqrt(diagonal(self.covariance))

    def interval(self, level: float = 0.95) -> tuple[FloatArray, FloatArray]:
        """Equal-tailed credible intervals."""
        return Estimate(self.mean, self.scale, self.df).interval(level)

    def draw(self, rng: np.random.Generator, size: int) -> FloatArray:
        """Independent draws (size, p) from a posterior without batch axes."""
        return self.draw_jointly(rng, size)[0]

    def draw_jointly(self, rng: np.random.Generator, size: int) -> tuple[FloatArray, FloatArray]:
        """Draws of the coefficients, and the multiple of `dispersion` that goes with each."""
        ratio = self.df / rng.chisquare(self.df, size) if np.isfinite(self.df) else np.ones(size)
        noise = rng.standard_normal((size, len(self.mean))) @ linalg.root(self.scale).T
        return self.mean + noise * np.sqrt(ratio)[:, None], ratio


def diagonal(matrix: FloatArray) -> FloatArray:
    """The diagonals of a stack of matrices."""
    return np.diagonal(matrix, axis1=-2, axis2=-1)


def times(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    """Matrix-vector products over leading axes."""
    return np.asarray((matrix @ vector[..., None])[..., 0])


def invert(matrix: FloatArray) -> FloatArray:
    """The inverse of a positive definite matrix, as a product of Cholesky factors.

    Its rounding errors are those of one nearby matrix, so they cancel in the differences that blending
    takes. Those of a general inverse do not, and they swamp a model such as year + year².
    """
    factor = np.linalg.inv(np.linalg.cholesky(matrix))
    return np.asarray(factor.mT @ factor)
