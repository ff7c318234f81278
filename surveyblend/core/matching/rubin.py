"""Rubin's rules, and their degrees of freedom."""

from typing import NamedTuple

import numpy as np

from surveyblend.core.types import FloatArray


class Pooled(NamedTuple):
    estimate: FloatArray
    sd: FloatArray
    df: FloatArray
    missing_information: FloatArray
    within: FloatArray
    between: FloatArray


def rubin(
    estimates: FloatArray,
    variances: FloatArray,
    complete_df: float = np.inf,
    most_df: float | FloatArray = np.inf,
) -> Pooled:
    """Pool estimates and variances of shape (file, term). A finite ``complete_df`` adjusts the df."""
    m = len(estimates)
    within, between = variances.mean(axis=0), (estimates - estimates[0]).var(axis=0, ddof=1)
    total = within + (1 + 1 / m) * between
    share = (1 + 1 / m) * between / np.where(total > 0, total, 1.0)
    with np.errstate(divide="ignore"):
        finite = 1 / complete_df
        observed = finite * (1 + 3 * finite) / (1 + finite) / np.maximum(1 - share, 1e-12)
        df = np.minimum(1 / (share**2 / (m - 1) + observed), most_df)
    information = share + (1 - share) * 2 / (df + 3)
    return Pooled(estimates.mean(axis=0), np.sqrt(total), df, information, within, between)
