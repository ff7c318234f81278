"""Summary tables: ``estimate``, ``sd``, ``lower`` and ``upper`` for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from surveyblend.core.diagnostics import bulk_ess, r_hat
from surveyblend.core.types import FloatArray


def check_level(level: float) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def critical_value(level: float, df: FloatArray | float = np.inf) -> FloatArray:
    """The half-width of a central t interval, in scale units."""
    check_level(level)
    return np.asarray(special.stdtrit(df, (1 + level) / 2))


def labels(names: Sequence[Any], name: str = "term") -> pd.Index:
    return pd.Index(list(names), name=name)


def table(
    index: pd.Index, estimate: FloatArray, sd: FloatArray, lower: FloatArray, upper: FloatArray, **own: Any
) -> pd.DataFrame:
    """The four shared columns, then the method's own."""
    return pd.DataFrame({"estimate": estimate, "sd": sd, "lower": lower, "upper": upper, **own}, index=index)


def t_table(
    index: pd.Index,
    estimate: FloatArray,
    sd: FloatArray,
    level: float,
    df: FloatArray | float = np.inf,
    /,
    **own: Any,
) -> pd.DataFrame:
    """Estimates and standard errors, with t intervals."""
    margin = critical_value(level, df) * sd
    return table(index, estimate, sd, estimate - margin, estimate + margin, **own)


def draws_table(
    index: pd.Index, draws: FloatArray, level: float, *, median: bool = False, diagnostics: bool = True
) -> pd.DataFrame:
    """Draws of shape (chain, draw, row), with equal-tailed intervals and, for a sampler, its diagnostics."""
    check_level(level)
    pooled = draws.reshape(-1, draws.shape[-1])
    lower, middle, upper = np.quantile(pooled, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
    each = np.moveaxis(draws, -1, 0)
    own = {"ess": [bulk_ess(x) for x in each], "r_hat": [r_hat(x) for x in each]} if diagnostics else {}
    return table(
        index, middle if median else pooled.mean(axis=0), pooled.std(axis=0, ddof=1), lower, upper, **own
    )
