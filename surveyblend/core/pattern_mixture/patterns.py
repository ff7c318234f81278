"""The covariates of the two patterns, selected and not, and the sampling error of a proxy's moments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.errors import DataError
from surveyblend.core.matrix import Matrix
from surveyblend.core.sampler import Student
from surveyblend.core.types import FloatArray
from surveyblend.core.variance import SampleDesign


class Target(NamedTuple):
    """The population's moments of the model matrix, whose first column is the intercept."""

    mean: FloatArray
    covariance: FloatArray
    size: float | None = None
    survey: tuple[Matrix, SampleDesign] | None = None  # the rows that the moments were estimated from


class Pattern(NamedTuple):
    """One group's regression of the proxy's columns on the model's terms, which are the first ``q`` columns.

    For a mean, the only term is the intercept.
    """

    coef: FloatArray  # (terms, columns)
    residual: FloatArray  # the covariance of the columns, given the terms
    unit: FloatArray  # the inverse of the mean products of the terms

    @classmethod
    def of(cls, mean: FloatArray, covariance: FloatArray, q: int) -> "Pattern":
        precision, cross = linalg.inverse(covariance[1:q, 1:q]), covariance[1:q, q:]
        uncentre = np.vstack([-mean[1:q], np.eye(q - 1)])
        coef, unit = uncentre @ precision @ cross, uncentre @ precision @ uncentre.T
        coef[0] += mean[q:]
        unit[0, 0] += 1
        return cls(coef, covariance[q:, q:] - cross.T @ precision @ cross, unit)

    def variance(self, weights: FloatArray) -> FloatArray:
        """The variance, given the terms, of the proxy that these weights make of the columns."""
        return np.asarray(np.sum(weights @ self.residual * weights, axis=-1))

    def scores(self, X: Matrix, weights: FloatArray) -> Iterator[tuple[slice, FloatArray, FloatArray]]:
        """For each block of rows: the influence of a unit residual on the coefficients, and the scores.

        The scores are each row's influence on the proxy's coefficients, in standard deviations of the
        proxy, and then on the logarithm of its variance.
        """
        contrast = np.concatenate([-self.coef @ weights, weights]) / np.sqrt(self.variance(weights))
        for span, block in X.blocks():
            lever, residual = block[:, : len(self.unit)] @ self.unit, (block @ contrast)[:, None]
            yield span, lever, np.hstack([lever * residual, residual**2 - 1])


class Patterns(NamedTuple):
    """The selected, the rest of the population, and how they add up to it."""

    selected: Pattern
    others: Pattern
    share: FloatArray
    missing: float  # how many were not selected; infinite when the population's size is unknown
    survey: tuple[Matrix, SampleDesign] | None

    def survey_error(self, rng: np.random.Generator, weights: FloatArray, size: int) -> FloatArray:
        """Draws of the error in the others' proxy coefficients and log variance, as in `Pattern.scores`."""
        width = len(self.share) + 1
        if self.survey is None:
            return np.zeros((size, width))
        X, design = self.survey
        scores = np.concatenate([block for _, _, block in self.others.scores(X, weights)])
        covariance = design.covariance(scores) / design.weights.sum() ** 2
        return Student(np.zeros(width), covariance, design.df).draw(rng, (size,))

    def noise(self, rng: np.random.Generator, size: int) -> FloatArray:
        """Draws of the chance error in the others' own coefficients, for a variable with unit sd."""
        return Student(np.zeros(len(self.share)), self.others.unit / self.missing).draw(rng, (size,))


def split(X: Matrix, counts: FloatArray, target: Target, q: int) -> Patterns:
    """Take the sample, whose rows were each seen ``counts`` times, out of the population.

    With no size, the sample is a negligible part of it. A reference survey's target has none.
    """
    n = float(counts.sum())
    mean, covariance = X.moments(counts)
    if target.size is not None and target.size < n + 2:
        raise DataError(
            f"The population's size is {target.size:,.6g}, but {X.label} has {n:,.0f} usable rows, so "
            "there are no non-selected people to learn about. The population must contain the sample: give "
            "it weights that sum to its real size, or leave its size unknown."
        )
    if target.survey is not None and target.survey[1].df < 1:
        raise DataError(
            f"{target.survey[0].label} has no more PSUs than strata, so its sampling error cannot be "
            "estimated. Use a larger part of it."
        )
    f = 0.0 if target.size is None else n / target.size
    gap = (target.mean - mean) / (1 - f)
    rest = (target.covariance - f * covariance) / (1 - f) - f * np.outer(gap, gap)
    impossible = np.flatnonzero(np.diag(rest)[1:] < -1e-6 * np.diag(covariance)[1:]) + 1
    if len(impossible):
        j = impossible[0]
        raise DataError(
            f"The population cannot contain {X.label}: without its {n:,.0f} rows, {X.names[j]!r} would have "
            f"mean {mean[j] + gap[j]:.4g} and variance {rest[j, j]:.3g}. Check the population's figures and "
            "its size."
        )
    constant = np.diag(rest)[1:q] < 1e-10 * np.diag(covariance)[1:q]
    flagged = np.flatnonzero(constant | linalg.redundant(rest[1:q, 1:q])) + 1
    if len(flagged):
        raise DataError(
            f"{X.names[flagged[0]]!r} is constant, or collinear with other terms, in the population outside "
            f"{X.label}, so it has no coefficient there. Leave it out, or merge its level with another."
        )
    others = Pattern.of(mean + gap, rest, q)
    # Least squares on the whole population weights each pattern by its products of terms, not its size.
    whole = Pattern.of(target.mean, target.covariance, q)
    share = (1 - f) * whole.unit @ linalg.inverse(others.unit) if f else np.eye(q)
    missing = np.inf if target.size is None else target.size - n
    return Patterns(Pattern.of(mean, covariance, q), others, share, missing, target.survey)
