"""Users' tables as pandas frames."""

from typing import Any

import pandas as pd

from surveyblend.core.errors import DataError


def as_frame(table: Any, what: str = "The data") -> pd.DataFrame:
    """A pandas frame that shares the table's memory and that later changes to the table do not reach."""
    if type(table).__module__.startswith("polars") and hasattr(table, "to_pandas"):
        table = table.to_pandas()
        for name in table.select_dtypes("category"):
            if not table[name].cat.ordered:  # only an Enum declares an order; this one is that of appearance
                table[name] = table[name].astype("string")
    if not isinstance(table, pd.DataFrame):
        raise DataError(
            f"{what} must be a pandas or polars DataFrame, not {type(table).__name__}. "
            'In a Pipeline, call set_output(transform="pandas") so that columns keep their names.'
        )
    return table.copy(deep=False)


def series_of(frame: pd.DataFrame, name: str) -> pd.Series:
    """One column, which must not share its name with another."""
    series = frame[name]
    if isinstance(series, pd.DataFrame):
        raise DataError(f"{series.shape[1]} columns are named {name!r}. Rename or drop all but one.")
    return series
