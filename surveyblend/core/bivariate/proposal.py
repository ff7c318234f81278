"""A mixture of Student distributions, fitted to weighted points."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from surveyblend.core.sampler import Student
from surveyblend.core.types import FloatArray

_DF = 8.0


def normalised(log_weights: FloatArray) -> FloatArray:
    """Weights that sum to 1."""
    weights = np.exp(np.maximum(log_weights - log_weights.max(), -700))
    return np.asarray(weights / weights.sum())


def effective_size(log_weights: FloatArray) -> float:
    """Kish's effective number of points."""
    return float(1 / np.sum(normalised(log_weights) ** 2))


def tempering(log_weights: FloatArray, share: float) -> float:
    """The largest power of the weights, on a grid, that keeps ``share`` of the points in effect."""
    wanted, power = share * np.isfinite(log_weights).sum(), 1.0
    while effective_size(power * log_weights) < wanted:
        power *= 0.7
    return power


@dataclass(frozen=True)
class Mixture:
    """Student components with the given shares, means and scale matrices."""

    shares: FloatArray
    means: FloatArray
    scales: FloatArray

    @classmethod
    def of(cls, student: Student) -> Self:
        """A mixture of one."""
        return cls(np.ones(1), student.mean[None], student.scale[None])

    def blend(self, other: Self, share: float) -> Self:
        """This mixture, with ``share`` of its mass handed to another."""
        return type(self)(
            np.r_[(1 - share) * self.shares, share * other.shares],
            np.concatenate([self.means, other.means]),
            np.concatenate([self.scales, other.scales]),
        )

    def draw(self, rng: np.random.Generator, size: int) -> FloatArray:
        """Independent points, in random order."""
        parts = zip(self.means, self.scales, rng.multinomial(size, self.shares), strict=True)
        points = np.concatenate(
            [Student(mean, scale, _DF).draw(rng, (count,)) for mean, scale, count in parts]
        )
        return points[rng.permutation(size)]

    def _components(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each component's share of the density and its squared distances, as (component, point)."""
        size = points.shape[1]
        roots = np.linalg.cholesky(self.scales)
        inverses = np.linalg.inv(roots)
        whitened = (inverses.reshape(-1, size) @ points.T).reshape(len(roots), size, -1)
        whitened -= inverses @ self.means[:, :, None]
        distances = np.einsum("kdn,kdn->kn", whitened, whitened)
        power = (_DF + size) / 2
        constant = special.gammaln(power) - special.gammaln(_DF / 2) - size / 2 * np.log(_DF * np.pi)
        heights = self.shares / np.diagonal(roots, axis1=1, axis2=2).prod(axis=1) * np.exp(constant)
        return heights[:, None] * np.exp(-power * np.log(1 + distances / _DF)), distances

    def log_density(self, points: FloatArray) -> FloatArray:
        """The normalised log density."""
        return np.asarray(np.log(self._components(points)[0].sum(axis=0)))

    @classmethod
    def fit(
        cls, rng: np.random.Generator, points: FloatArray, log_weights: FloatArray, axes: slice, most: int
    ) -> Self:
        """Fit up to ``most`` components by EM, from seeds that are spread out along ``axes``."""
        weights = normalised(log_weights)
        kept = weights > 1e-3 / len(weights)
        points, weights = points[kept], weights[kept]
        size, worth = points.shape[1], effective_size(log_weights)
        centre = weights @ points
        points = points - centre
        products = (points[:, :, None] * points[:, None, :]).reshape(len(points), -1)
        overall = (weights @ products).reshape(size, size)

        along = points[:, axes] / np.sqrt(np.diag(overall))[axes]
        gaps, chances = [], weights
        for _ in range(int(np.clip(worth / (10 * size), 1, most))):
            seed = along[rng.choice(len(points), p=chances / chances.sum())]
            gaps.append(np.sum((along - seed) ** 2, axis=1))
            chances = weights * np.min(gaps, axis=0)
        member = (np.argmin(gaps, axis=0) == np.arange(len(gaps))[:, None]).astype(float)

        for _ in range(6 if len(gaps) > 1 else 1):
            mass = member * weights
            shares = mass.sum(axis=1)
            means = mass @ points / shares[:, None]
            scales = (mass @ products / shares[:, None]).reshape(-1, size, size)
            scales -= means[:, :, None] * means[:, None, :]
            # A component that rests on few points leans on the average of all components.
            support = (shares**2 / np.sum(mass**2, axis=1))[:, None, None]
            pooled = np.tensordot(shares, scales, 1) + 1e-9 * np.diag(np.diag(overall))
            scales = (support * scales + size * pooled) / (support + size)
            mixture = cls(shares / shares.sum(), means, 0.9 * scales)
            member = mixture._components(points)[0]
            member /= member.sum(axis=0)
        return cls(mixture.shares, mixture.means + centre, mixture.scales)
