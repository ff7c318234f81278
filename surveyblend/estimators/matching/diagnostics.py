"""Checks of a matching problem and of a fused file."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError
from surveyblend.core.matching.agreement import Agreement, compare_codes, compare_numbers, deviations
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.estimators.matching.files import common_columns, numeric_outcomes, read_files
from surveyblend.spec.columns import Factor
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.messages import counted


def compare_rows(data: Data, name: str, first: IntArray, second: IntArray, weights: FloatArray) -> Agreement:
    """Compare a column between two sets of rows. All is NaN if one of them has no value with weight."""
    usable, column = data.present(name) & (weights > 0), data.column(name, as_labels=True)
    first, second = first[usable[first]], second[usable[second]]
    if not len(first) or not len(second):
        return Agreement(np.nan, np.nan, np.nan)
    if isinstance(column, Factor):
        return compare_codes(column.codes[first], column.codes[second], (weights[first], weights[second]))
    values = numeric_outcomes(data, (name,))[:, 0]
    return compare_numbers(values[first], values[second], (weights[first], weights[second]))


def compare_files(
    data: Any, variables: str | Sequence[str] | None = None, *, design: Design | None = None
) -> pd.DataFrame:
    """How well the common variables agree between files. Matching assumes that they do.

    Parameters
    ----------
    data : pandas or polars DataFrame
        Files joined by `stack`.
    variables : str or list of str, optional
        The columns to compare. By default, all that every file has.
    design : Design, optional
        Its weights apply to every file that has them.

    Returns
    -------
    DataFrame
        A row for each variable and pair of files. ``total_variation`` and ``hellinger`` run from 0 (equal)
        to 1, over the levels or the pooled deciles. ``p_value`` is Pearson's test on the Kish sizes, which
        does not allow for clusters. Numbers also get ``ks`` (the largest gap between the distribution
        functions), ``mean_difference`` (second less first, in standard deviations) and ``sd_ratio``.
    """
    stacked = Data(data, design)
    if len(stacked.labels) < 2:
        raise DataError("There is only one file to compare. Join several with stack(a=..., b=...).")
    names = [variables] if isinstance(variables, str) else list(variables or common_columns(stacked))
    if not names:
        raise DataError("The files have no common variable. Give shared columns the same name in each.")
    weights, pairs = read_files(stacked)[1].weights, list(combinations(stacked.labels, 2))
    records = [
        (name, *pair, *compare_rows(stacked, name, stacked.rows(pair[0]), stacked.rows(pair[1]), weights))
        for name in names
        for pair in pairs
    ]
    return pd.DataFrame(records, columns=["variable", "first", "second", *Agreement._fields]).set_index(
        "variable"
    )


def imputation_error(data: Any, fused: Any, truth: Any, *, standardize: bool = False) -> pd.DataFrame:
    """How far imputed values lie from true ones that were hidden on purpose.

    Parameters
    ----------
    data, fused, truth : pandas or polars DataFrame
        The frame with gaps, the same frame filled, and the true values, with their rows in the same order.
        Every column that all three have, and in which gaps were filled, is scored.
    standardize : bool
        Whether errors are in standard deviations of the true column.

    Returns
    -------
    DataFrame
        For each outcome, ``aab`` (the average absolute bias), ``asd`` (the average squared deviation) and
        the number of ``rows`` scored. For categories, both measures are the share of wrong values.
    """
    gappy, filled, true = frames = Data(data), Data(fused), Data(truth)
    if len({len(frame) for frame in frames}) > 1:
        sizes = ", ".join(counted(len(frame)) for frame in frames)
        raise DataError(f"data, fused and truth must hold the same rows, but have {sizes}.")
    records: dict[str, tuple[float, float, int]] = {}
    for name in gappy.frame:
        if name not in filled.frame or name not in true.frame:
            continue
        rows = np.flatnonzero(~gappy.present(name) & filled.present(name) & true.present(name))
        if not len(rows):
            continue
        if any(isinstance(frame.column(name, as_labels=True), Factor) for frame in (filled, true)):
            actual, guess = true.factor(name), filled.factor(name)
            wrong = guess.recode(guess.positions_in(actual.levels), actual.levels).codes != actual.codes
            records[name] = (wrong[rows].mean(), wrong[rows].mean(), len(rows))
        else:
            values, imputed = (numeric_outcomes(frame, (name,))[:, 0] for frame in (true, filled))
            unit = float(np.nanstd(values, ddof=1)) if standardize else 1.0
            if not unit > 0:
                raise DataError(f"{name!r} does not vary in truth, so its errors cannot be standardised.")
            records[name] = (*deviations(values[rows] / unit, imputed[rows] / unit), len(rows))
    if not records:
        raise DataError("No value is missing in data, filled in fused and known in truth.")
    return pd.DataFrame(records.values(), pd.Index(list(records), name="outcome"), ["aab", "asd", "rows"])
