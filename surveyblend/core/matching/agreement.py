"""How far two weighted samples of one variable are apart."""

from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core.matching.points import combine_codes
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.core.variance import kish_size

GROUPS = 10


class Agreement(NamedTuple):
    total_variation: float
    hellinger: float
    p_value: float
    ks: float = np.nan
    mean_difference: float = np.nan
    sd_ratio: float = np.nan


def cumulative(values: FloatArray, weights: FloatArray, at: FloatArray) -> FloatArray:
    """The weighted share of values that do not exceed each of ``at``."""
    order = np.argsort(values)
    shares = np.append(0.0, np.cumsum(weights[order]))
    return np.asarray(shares[np.searchsorted(values[order], at, side="right")] / shares[-1])


def percentiles(values: FloatArray, weights: FloatArray, classes: IntArray) -> FloatArray:
    """Each value's cumulative share within its class. A class with no weight counts its rows equally."""
    weights = np.where(np.bincount(classes, weights)[classes] > 0, weights, 1.0)
    rank = combine_codes([classes, np.unique(values, return_inverse=True)[1]])
    totals = np.bincount(classes, weights)
    reached = np.cumsum(np.bincount(rank, weights / totals[classes]))
    return np.asarray(reached[rank] - (np.cumsum(totals > 0) - 1)[classes]).round(12)


def quantile_groups(values: FloatArray, groups: int = GROUPS) -> IntArray:
    """Codes for groups of about equal size, or for the values themselves if there are no more of them."""
    cuts = np.unique(values)
    if len(cuts) > groups:
        found = np.quantile(values, np.arange(1, groups) / groups, method="inverted_cdf")
        cuts = np.unique(np.minimum(found, cuts[-2]))  # a cut at the maximum would divide nothing
    return np.searchsorted(cuts, values)


def compare_codes(first: IntArray, second: IntArray, weights: tuple[FloatArray, FloatArray]) -> Agreement:
    """Distances between the shares, and Pearson's test on the samples' Kish sizes."""
    levels = int(max(first.max(), second.max())) + 1
    p, q = (
        np.bincount(codes, w, levels) / w.sum() for codes, w in zip((first, second), weights, strict=True)
    )
    m, n = map(kish_size, weights)
    pooled = (m * p + n * q) / (m + n)
    seen = pooled > 0
    statistic = m * n / (m + n) * np.sum((p - q)[seen] ** 2 / pooled[seen])
    hellinger = np.sqrt(np.sum((np.sqrt(p) - np.sqrt(q)) ** 2) / 2)
    return Agreement(np.abs(p - q).sum() / 2, hellinger, special.chdtrc(max(seen.sum() - 1, 1), statistic))


def compare_numbers(
    first: FloatArray, second: FloatArray, weights: tuple[FloatArray, FloatArray]
) -> Agreement:
    """The comparison of the pooled deciles, with measures that use the numbers themselves."""
    both, samples = np.concatenate([first, second]), list(zip((first, second), weights, strict=True))
    codes, grid = quantile_groups(both), np.unique(both)
    below = [cumulative(values, w, grid) for values, w in samples]
    means = [np.average(values - grid[0], weights=w) for values, w in samples]
    variances = [np.cov(values - grid[0], aweights=w, bias=True) for values, w in samples]
    with np.errstate(divide="ignore", invalid="ignore"):
        return compare_codes(codes[: len(first)], codes[len(first) :], weights)._replace(
            ks=float(np.abs(below[0] - below[1]).max()),
            mean_difference=(means[1] - means[0]) / np.sqrt(np.mean(variances)),
            sd_ratio=float(np.sqrt(variances[1] / variances[0])),
        )


def deviations(truth: FloatArray, imputed: FloatArray) -> tuple[float, float]:
    """The average absolute bias and the average squared deviation."""
    return float(np.mean(np.abs(truth - imputed))), float(np.mean((truth - imputed) ** 2))
