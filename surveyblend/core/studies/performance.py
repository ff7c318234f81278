"""Measures of an estimator's performance over replications, with Monte Carlo errors.

Arrays have a row for each independent replication. Further axes hold fits that share a replication's
data, so that they count once in the Monte Carlo error.
"""

from typing import NamedTuple

import numpy as np

from surveyblend.core.types import FloatArray


class Measure(NamedTuple):
    """A value and its Monte Carlo standard error."""

    value: float
    mcse: float


def average(values: FloatArray) -> Measure:
    """The mean and its standard error."""
    means = values.reshape(len(values), -1).mean(axis=1)
    if len(means) < 2 or not np.isfinite(means).all():
        return Measure(float(means.mean()), np.nan)
    return Measure(float(means.mean()), float(means.std(ddof=1) / np.sqrt(len(means))))


def point_measures(error: FloatArray, sd: FloatArray) -> dict[str, Measure]:
    """Bias, variance and MSE of the estimates, and the same with the reported variance in their place."""
    bias, reported = average(error), sd**2
    return {
        "bias": bias,
        "variance": average((error - bias.value) ** 2),
        "mse": average(error**2),
        "posterior_variance": average(reported),
        # The mean of this linearisation is bias² + the mean reported variance.
        "posterior_mse": average(bias.value * (2 * error - bias.value) + reported),
    }


def interval_measures(truth: FloatArray, lower: FloatArray, upper: FloatArray) -> dict[str, Measure]:
    """Coverage and width. A missing interval does not cover, and has no width."""
    width = upper - lower
    given = ~np.isnan(width).reshape(len(width), -1).any(axis=1)
    if not given.any():
        return dict.fromkeys(("coverage", "width"), Measure(np.nan, np.nan))
    covers = (lower <= truth) & (truth <= upper)
    return {"coverage": average(covers.astype(float)), "width": average(width[given])}


def mse_ratio(error: FloatArray, baseline: FloatArray) -> Measure:
    """One MSE over another from the same replications, with the error of a paired ratio."""
    if not baseline.any():
        return Measure(np.nan, np.nan)
    denominator = float(np.mean(baseline**2))
    ratio = float(np.mean(error**2)) / denominator
    return Measure(ratio, average(error**2 - ratio * baseline**2).mcse / denominator)
