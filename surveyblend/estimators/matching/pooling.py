"""One result from the analyses of several completed files."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from surveyblend.core.errors import DataError
from surveyblend.core.matching.rubin import rubin
from surveyblend.estimators.base import Estimator
from surveyblend.results.tables import check_level, t_table
from surveyblend.spec.data import Data
from surveyblend.spec.messages import listed


def _fit_copy(estimator: Estimator, file: Any) -> Estimator:
    """Files with no probability sample among them are analysed as the one sample that they have become."""
    data = Data(file, estimator.design)
    frame = (
        data.frame if data.designed else data.frame.assign(**{data.design.source: data.design.probability})
    )
    fitted: Estimator = clone(estimator).fit(frame)
    return fitted


def _as_table(result: Any) -> pd.DataFrame:
    """An analysis as the columns ``estimate``, ``sd`` and perhaps ``df``."""
    if isinstance(result, Estimator):
        return result.summary()
    if isinstance(result, pd.DataFrame) and {"estimate", "sd"} <= set(result):
        return result
    if hasattr(result, "params") and hasattr(result, "bse"):
        return _as_table((result.params, result.bse)).assign(df=getattr(result, "df_resid", np.inf))
    if isinstance(result, tuple) and len(result) == 2 and np.shape(result[0]) == np.shape(result[1]):
        return pd.DataFrame({"estimate": pd.Series(result[0]), "sd": pd.Series(result[1])}).rename_axis(
            "term"
        )
    raise ValueError(
        "An analysis must give a pair (estimate, standard error) of equal shapes, a table with the columns "
        f"'estimate' and 'sd', a fitted estimator or a statsmodels result, not {type(result).__name__}. "
        "To pool completed files, call pool(files, analysis)."
    )


def pool(
    files: Iterable[Any], analysis: Any = None, *, level: float = 0.95, df: float | None = None
) -> pd.DataFrame:
    """Pool an analysis of completed files by Rubin's rules.

    Parameters
    ----------
    files : list
        Completed files, as ``impute`` gives them. Without ``analysis``, their finished analyses.
    analysis : estimator or function, optional
        An estimator of this package, which is fitted to each file, or a function of one file. The function
        returns a pair (estimate, standard error) of numbers, arrays or Series, a table with the columns
        ``estimate`` and ``sd``, a fitted estimator, or a statsmodels result.
    level : float
        The probability of the intervals.
    df : float, optional
        The degrees of freedom of the analysis of a complete file, for Barnard and Rubin's adjustment. By
        default the degrees of freedom are Rubin's, and no more than the analysis reports. The adjustment
        leaves about two for an association that the files do not identify, however large they are.

    Returns
    -------
    DataFrame
        ``estimate``, ``sd``, ``lower`` and ``upper``; the degrees of freedom ``df``; the fraction of
        ``missing_information``; and the variances ``within`` and ``between`` files. ``attrs["notes"]`` has an
        estimator's notes. It takes a fused file as one sample, unless a part is labelled "probability".
    """
    check_level(level)
    if df is not None and not (isinstance(df, Real) and df > 0):
        raise ValueError(f"df must be a positive number, not {df!r}.")
    results = [files] if hasattr(files, "columns") else list(files)
    if len(results) < 2:
        raise DataError(f"Pooling needs two or more completed files, not {len(results)}. Use impute(m).")
    if analysis is not None:
        results = [
            _fit_copy(analysis, f) if isinstance(analysis, Estimator) else analysis(f) for f in results
        ]
    tables = [_as_table(result) for result in results]
    index = tables[0].index
    for position, table in enumerate(tables):
        if not table.index.equals(index):
            if len(odd := index.symmetric_difference(table.index)) or not table.index.is_unique:
                raise DataError(
                    f"The analyses of files 0 and {position} differ in their terms: {listed(odd)}."
                )
            tables[position] = table.reindex(index)
    estimates, sd = (np.array([table[name] for table in tables], dtype=float) for name in ("estimate", "sd"))
    if (bad := ~np.isfinite(estimates + sd) | (sd < 0)).any():
        raise DataError(
            f"The analysis has no finite estimate and standard error for {listed(index[bad.any(axis=0)])} in "
            f"{bad.any(axis=1).sum()} of {len(tables)} files. Check them for unfilled gaps and empty groups."
        )
    own = np.min([table["df"] for table in tables], axis=0) if "df" in tables[0] else np.inf
    pooled = rubin(estimates, sd**2, np.inf if df is None else df, own if df is None else np.inf)._asdict()
    table = t_table(index, pooled.pop("estimate"), pooled.pop("sd"), level, pooled["df"], **pooled)
    table.attrs["notes"] = list(dict.fromkeys(n for result in results for n in getattr(result, "notes_", ())))
    return table
