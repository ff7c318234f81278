"""One regression fitted to each vendor's sample and to the reference, and the distance between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.errors import DataError
from surveyblend.core.families import Family
from surveyblend.core.glm import check_rank, fit_glm
from surveyblend.core.matrix import Matrix
from surveyblend.core.survey_glm import fit_survey_glm
from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.core.variance import SampleDesign
from surveyblend.core.vendors.subsets import Scorer


class Rows(NamedTuple):
    """One sample's arrays."""

    X: Matrix
    y: FloatArray
    offset: FloatArray | None
    design: SampleDesign

    def check_size(self, terms: int) -> None:
        if len(self.y) <= terms or self.design.df < 1:
            raise DataError(
                f"{self.X.label} has too few usable rows or PSUs to give standard errors for {terms} terms. "
                "Use a simpler formula or more rows."
            )


def fitted_blocks(
    X: Matrix, offset: FloatArray | None, coef: FloatArray
) -> Iterator[tuple[slice, FloatArray, FloatArray]]:
    """Row spans, their arrays, and the linear predictors (models, rows) of coefficients (models, terms)."""
    for span, block in X.blocks(2 * len(coef)):
        yield span, block, coef @ block.T + (0.0 if offset is None else offset[span])


@dataclass(frozen=True, eq=False)
class Vendors:
    """Each vendor's unweighted fit. ``original[k]`` is the first vendor that has the same rows as ``k``."""

    samples: tuple[Rows, ...]
    family: Family
    coef: FloatArray  # (vendors, terms)
    covariance: FloatArray  # (vendors, terms, terms)
    original: IntArray

    @classmethod
    def fit(cls, samples: Sequence[Rows], family: Family) -> Self:
        fits = []
        for rows in samples:
            rows.check_size(rows.X.shape[1])
            fits.append(fit_survey_glm(rows.X, rows.y, family, rows.design, offset=rows.offset)[:2])
        coef, covariance = map(np.array, zip(*fits, strict=True))
        close = (np.abs(coef[:, None] - coef) <= 1e-6 * np.abs(coef).max()).all(axis=-1)
        original = np.arange(len(samples))
        for k, first in zip(*np.nonzero(np.tril(close, -1)), strict=True):
            if original[k] == k and _is_copy(samples[k], samples[first], coef[first]):
                original[k] = original[first]
        return cls(tuple(samples), family, coef[original], covariance[original], original)

    @cached_property
    def distinct(self) -> IntArray:
        """The vendors that are not copies of earlier ones."""
        return np.unique(self.original)

    @cached_property
    def membership(self) -> BoolArray:
        """Which vendors (columns) hold each distinct sample (rows)."""
        return np.asarray(self.distinct[:, None] == self.original)

    def resample(self, rng: np.random.Generator, replicates: int) -> FloatArray:
        """Coefficients (replicates, distinct vendors, terms) refitted under exponential row weights."""
        refits = []
        for k in self.distinct:
            X, y, offset, _ = self.samples[k]
            weights = rng.standard_exponential((replicates, len(y)))
            refits.append(fit_glm(X, y, self.family, weights, offset=offset, start=self.coef[k]).coef)
        return np.stack(refits, axis=1)


def _is_copy(one: Rows, other: Rows, coef: FloatArray) -> bool:
    """Whether two samples hold the same rows. With few kinds of row, equal counts may be chance."""
    if len(one.y) != len(other.y):
        return False
    first, second = (np.round(rows.X @ coef + np.pi * rows.y, 9) for rows in (one, other))
    if len(np.unique(first)) > 4:
        first, second = np.sort(first), np.sort(second)
    return bool(np.allclose(first, second, rtol=1e-9, atol=2e-9))


@dataclass(frozen=True, eq=False)
class Reference:
    """The design-weighted fit to the probability sample.

    A level that the sample missed leaves its fitted values well defined, but not every coefficient.
    The model is then fitted on the ``kept`` columns, and ``unknown`` spans what it cannot estimate.
    """

    rows: Rows
    family: Family
    coef: FloatArray
    covariance: FloatArray
    eta: FloatArray
    kept: BoolArray
    reduced: Matrix
    unknown: FloatArray  # (terms, directions)

    @classmethod
    def fit(cls, rows: Rows, family: Family) -> Self:
        X, width = rows.X, rows.X.shape[1]
        gram = X.gram(rows.design.weights)
        kept = ~linalg.redundant(gram)
        if not kept.any():
            check_rank(X, gram)
        rows.check_size(int(kept.sum()))
        unknown = np.eye(width)[:, ~kept]
        if not kept.all():
            unknown[kept] = -linalg.solve(gram[np.ix_(kept, kept)], gram[np.ix_(~kept, kept)]).T
            names = list(compress(X.names, kept))
            X = replace(Matrix.of(X.dense()[:, kept], names), label=X.label)
        fit = fit_survey_glm(X, rows.y, family, rows.design, offset=rows.offset)
        coef, covariance = np.zeros(width), np.zeros((width, width))
        coef[kept], covariance[np.ix_(kept, kept)] = fit.coef, fit.covariance
        return cls(rows, family, coef, covariance, fit.eta, kept, X, unknown)

    @cached_property
    def df(self) -> float:
        return max(self.rows.design.df + 1 - int(self.kept.sum()), 1.0)

    @cached_property
    def mean_fitted(self) -> float:
        return float(self.family.mean(self.eta).mean())

    @cached_property
    def near_zero(self) -> bool:
        """Whether an outcome of both signs has a mean too small, or too uncertain, to divide by."""
        y = self.rows.y
        if y.min() >= 0 or y.max() <= 0:
            return self.mean_fitted == 0
        return bool(abs(self.mean_fitted) < y.std() * max(0.2, 3 / np.sqrt(len(y))))

    @cached_property
    def metric(self) -> FloatArray:
        """A small change ``d`` in the coefficients moves the fitted values by a mean square of ``d'Md``."""
        return self.rows.X.gram(self.family.slope(self.eta) ** 2) / len(self.eta)

    @property
    def noise(self) -> float:
        """The mean sampling variance of the fitted values: the squared error that the truth would show."""
        return float(np.sum(self.metric * self.covariance))

    def variance(self, X: Matrix) -> FloatArray:
        """The variance of ``X @ coef``, infinite for a row that the sample cannot estimate."""
        variance = X.quadratic_forms(self.covariance)
        if self.unknown.size:
            variance[(np.abs(X @ self.unknown) > 1e-6).any(axis=1)] = np.inf
        return variance

    def errors(self, coef: FloatArray) -> FloatArray:
        """Mean squared distance from the fitted values, for each row of coefficients."""
        total = np.zeros(len(coef))
        for span, _, eta in fitted_blocks(self.rows.X, self.rows.offset, coef):
            gap = self.family.mean(eta) - self.family.mean(self.eta[span])
            total += np.vecdot(gap, gap)
        return total / len(self.eta)

    def scorer(self, coef: FloatArray) -> Scorer:
        """The means to score subsets of the vendors with these coefficients."""
        X, _, offset, _ = self.rows
        if offset is None and (cells := X.cells()):
            X, shares = cells[0], np.bincount(cells[1]) / len(X)
        else:
            shares = np.full(len(X), 1 / len(X))
        eta = (X @ np.vstack([coef, self.coef]).T).T + (0.0 if offset is None else offset)
        return Scorer(np.ascontiguousarray(eta[:-1]), eta[-1], shares, self.family)

    def refit(self, multipliers: FloatArray) -> FloatArray:
        """Coefficients with the design's weights multiplied by each row of positive ``multipliers``."""
        _, y, offset, design = self.rows
        coef = np.zeros((len(multipliers), len(self.coef)))
        weights, start = multipliers * design.weights, self.coef[self.kept]
        coef[:, self.kept] = fit_glm(self.reduced, y, self.family, weights, offset=offset, start=start).coef
        return coef

    def resample(self, multipliers: FloatArray) -> FloatArray:
        """Bootstrap refits under independent row multipliers, spread as the design's covariance requires."""
        return np.asarray(self.coef + (self.refit(multipliers) - self.coef) @ self._stretch.T)

    @cached_property
    def _stretch(self) -> FloatArray:
        """The linear map that turns the covariance of independent rows into that of the design."""
        X, weights, kept = self.reduced, self.rows.design.weights, np.ix_(self.kept, self.kept)
        score, slope = self.family.working(self.rows.y, self.eta)
        colour = linalg.root(linalg.inverse(X.gram(weights * slope)))
        whiten = np.linalg.inv(colour)
        independent = linalg.root(colour.T @ X.gram((weights * score) ** 2) @ colour)
        designed = linalg.root(whiten @ self.covariance[kept] @ whiten.T)
        stretch = np.zeros_like(self.covariance)
        stretch[kept] = colour @ designed @ np.linalg.pinv(independent, 1e-6) @ whiten
        return stretch
