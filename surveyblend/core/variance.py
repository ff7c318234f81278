"""Design-based variance: strata, clusters, finite populations and replicate weights."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from surveyblend.core.matrix import Matrix
from surveyblend.core.types import BoolArray, FloatArray, IntArray


class Strata(NamedTuple):
    """What the variance needs of each stratum of the whole sample."""

    size: IntArray  # the number of PSUs drawn
    factor: FloatArray  # (1 - sampling fraction) * size / (size - 1), or what the lonely-PSU rule makes it
    centred: BoolArray  # False compares a lonely PSU with the mean of all PSUs, not with itself


class Replicates(NamedTuple):
    """Replicate weights, of shape (replicates, rows), and the multiplier of each squared deviation."""

    weights: FloatArray
    scales: FloatArray
    df: float


@dataclass(frozen=True, eq=False)
class SampleDesign:
    """The design of some rows of a sample.

    `take` keeps the whole sample's counts of PSUs, so a subset is treated as a domain: rows left out
    count as zeros. With ``psu=None`` each row is its own PSU. PSU codes are unique across strata.
    """

    weights: FloatArray
    stratum: IntArray
    strata: Strata
    psu: IntArray | None = None
    replicates: Replicates | None = None

    @classmethod
    def independent(cls, weights: FloatArray) -> Self:
        """Rows drawn independently: no strata, clusters or finite population."""
        n = len(weights)
        strata = Strata(np.array([n]), np.array([n / max(n - 1, 1)]), np.array([True]))
        return cls(weights, np.zeros(n, dtype=np.int8), strata)

    def take(self, rows: IntArray | BoolArray) -> Self:
        """The design of a domain."""
        replicates = self.replicates and self.replicates._replace(weights=self.replicates.weights[:, rows])
        psu = None if self.psu is None else self.psu[rows]
        return replace(
            self, weights=self.weights[rows], stratum=self.stratum[rows], psu=psu, replicates=replicates
        )

    @property
    def df(self) -> float:
        """Degrees of freedom: the PSUs less the strata among rows with weight, or those of the replicates."""
        if self.replicates:
            return self.replicates.df
        weighted = self.weights > 0
        psus = np.count_nonzero(weighted if self.psu is None else np.bincount(self.psu, weighted))
        return float(psus - np.count_nonzero(np.bincount(self.stratum, weighted)))

    def covariance(self, scores: Matrix | FloatArray, times: FloatArray | None = None) -> FloatArray:
        """The covariance of the weighted column totals of ``scores``, each row multiplied by ``times``.

        Scores are of shape (rows, k) and carry no weights. Given each row's influence on an estimate,
        this is that estimate's covariance.
        """
        scores = Matrix.of(scores)
        if self.replicates:
            shifts = np.array([w - self.weights for w in self.replicates.weights])
            return self.replicate_covariance(scores.weighted_sum(shifts if times is None else shifts * times))
        weights = self.weights if times is None else self.weights * times
        if self.psu is None:
            return self._between(scores, weights, self.stratum)
        sampled = np.flatnonzero(np.bincount(self.psu))
        stratum = np.zeros(sampled[-1] + 1, dtype=np.intp)
        stratum[self.psu] = self.stratum
        totals = scores.totals(self.psu, len(stratum), weights)[sampled]
        return self._between(Matrix.of(totals), np.ones(len(sampled)), stratum[sampled])

    def _between(self, units: Matrix, weights: FloatArray, stratum: IntArray) -> FloatArray:
        """Sum the squared deviations of PSU totals from their strata's means. Absent PSUs total zero."""
        size, factor, centred = self.strata
        totals = units.totals(stratum, len(size), weights)
        means = np.where(centred[:, None], totals / size[:, None], totals.sum(axis=0) / size.sum())
        if units.has_wide_factors:
            cross = (totals.T * factor) @ means
            return np.asarray(
                units.gram(factor[stratum] * weights**2)
                - cross
                - cross.T
                + (means.T * (factor * size)) @ means
            )
        absent = size - np.bincount(stratum, minlength=len(size))
        covariance = (means.T * (factor * absent)) @ means
        scale = np.sqrt(factor)
        for span, block in units.blocks():
            codes = stratum[span] if len(size) > 1 else stratum[:1]
            deviations = block.T * weights[span] - means[codes].T
            deviations *= scale[codes]
            covariance += deviations @ deviations.T
        return np.asarray(covariance)

    def replicate_covariance(self, deviations: FloatArray) -> FloatArray:
        """The covariance from each replicate's estimates less the full sample's: (replicates, k)."""
        assert self.replicates is not None
        return np.asarray((deviations.T * self.replicates.scales) @ deviations)


def kish_size(weights: FloatArray) -> float:
    """The number of equally weighted rows that would give the same precision."""
    return float(weights.sum() ** 2 / (weights @ weights))
