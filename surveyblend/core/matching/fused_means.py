"""The means of a fused file, with variances that allow for the imputation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.estimate import Estimate
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.core.variance import SampleDesign, kish_size


class Files(NamedTuple):
    """Independent samples of one population. ``weights`` sum to each file's Kish size."""

    positions: tuple[IntArray, ...]
    designs: tuple[SampleDesign, ...]
    weights: FloatArray

    @classmethod
    def of(cls, positions: Sequence[IntArray], designs: list[SampleDesign]) -> "Files":
        weights = np.empty(sum(map(len, positions)))
        for at, design in zip(positions, designs, strict=True):
            weights[at] = design.weights * (kish_size(design.weights) / design.weights.sum())
        return cls(tuple(positions), tuple(designs), weights)

    def covariance(self, influence: FloatArray) -> FloatArray:
        """The covariance of ``weights @ influence``."""
        total = np.zeros((influence.shape[1],) * 2)
        for at, design in zip(self.positions, self.designs, strict=True):
            total += design.covariance(influence[at]) * (self.weights[at].sum() / design.weights.sum()) ** 2
        return total

    @property
    def clustered(self) -> bool:
        return any(design.psu is not None or design.replicates is not None for design in self.designs)

    def df(self, rows: IntArray) -> float:
        """The design degrees of freedom of some rows."""
        chosen = np.zeros(len(self.weights), dtype=bool)
        chosen[rows] = True
        parts = zip(self.positions, self.designs, strict=True)
        return max(sum(design.take(chosen[at]).df for at, design in parts if chosen[at].any()), 1.0)

    def design_effects(self, outcomes: FloatArray) -> FloatArray:
        """For each file, the most that its clusters inflate the variance of an outcome's mean, or 1."""
        effects = np.ones(len(self.designs))
        for k, (at, design) in enumerate(zip(self.positions, self.designs, strict=True)):
            if design.psu is None and design.replicates is None:
                continue
            for values in outcomes[at].T:
                weights = design.weights * ~np.isnan(values)
                if weights.any():
                    centred = np.nan_to_num(values - np.nansum(weights * values) / weights.sum())[:, None]
                    plain = SampleDesign.independent(design.weights).covariance(centred)[0, 0]
                    effects[k] = max(effects[k], design.covariance(centred)[0, 0] / plain if plain else 1.0)
        return effects


def regression_means(X: Matrix, outcomes: FloatArray, coef: FloatArray, files: Files) -> Estimate:
    """The means of the fitted values. A row moves them through its X and through the coefficients."""
    weights, terms = files.weights, X.shape[1]
    fitted, x_mean = X @ coef, X.weighted_sum(weights) / weights.sum()
    influence, df = (fitted - x_mean @ coef) / weights.sum(), np.empty(coef.shape[1])
    for j, values in enumerate(outcomes.T):
        rows = np.flatnonzero(~np.isnan(values) & (weights > 0))
        own = X.take(rows)
        leverage = own @ linalg.solve(own.gram(weights[rows]), x_mean)
        lost = np.sqrt((len(rows) - 1) / (len(rows) - terms))
        influence[rows, j] += leverage * (values - fitted[:, j])[rows] * lost
        df[j] = max(files.df(rows) + 1 - terms, 1.0)
    return Estimate(x_mean @ coef, files.covariance(influence), df)


def independence_moments(
    X: Matrix, outcomes: FloatArray, coef: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The normal maximum-likelihood mean and covariance of X and the outcomes, independent given X."""
    mean, covariance = X.moments(weights)
    loadings = np.hstack([np.eye(len(mean))[:, 1:], coef])
    residuals = outcomes - X @ coef
    noise = weights @ np.nan_to_num(residuals) ** 2 / (weights @ ~np.isnan(residuals))
    return mean @ loadings, loadings.T @ covariance @ loadings + np.diag(
        np.append(np.zeros(len(mean) - 1), noise)
    )
