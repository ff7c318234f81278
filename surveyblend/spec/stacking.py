"""Several samples as one frame."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError
from surveyblend.spec.columns import (
    holds_numbers,
    level_order,
    merged_note,
    read_factor,
    read_numbers,
    spelling_key,
)
from surveyblend.spec.frames import as_frame

NOTES = "surveyblend_notes"  # the key in DataFrame.attrs of what stacking did to each column


def stack(**frames: Any) -> pd.DataFrame:
    """Concatenate samples into the one frame that every estimator fits.

    Parameters
    ----------
    **frames : pandas or polars DataFrame
        The samples, by name. The one named ``probability`` is the probability (or reference) sample,
        and each other is a nonprobability source.

    Returns
    -------
    DataFrame
        All rows in the order given, with a fresh index and a categorical ``source`` column. A column
        that a sample lacks is missing there. Dtypes and levels are aligned. A column that is text in one
        sample and numeric in another is refused by any fit that uses it.
    """
    if not frames:
        raise DataError("stack needs at least one sample, as in stack(probability=survey, panel=web).")
    tables = {label: as_frame(frame, f"The sample {label!r}") for label, frame in frames.items()}
    for label, table in tables.items():
        if not len(table):
            raise DataError(f"The sample {label!r} is empty.")
        if not table.columns.is_unique:
            twice = table.columns[table.columns.duplicated()][0]
            raise DataError(f"The sample {label!r} has several columns named {twice!r}. Keep one.")
        if "source" in table:
            raise DataError(f"The sample {label!r} already has a column 'source'. Rename or drop it.")
    sizes = [len(table) for table in tables.values()]
    lead = list(tables).index("probability") if "probability" in tables else 0
    dtypes = [dict(zip(table.columns, table.dtypes, strict=True)) for table in tables.values()]
    names = list(dict.fromkeys(name for own in dtypes for name in own))
    columns, notes = {}, {}
    for name in names:
        if not all(name in own and own[name] == dtypes[0][name] != "category" for own in dtypes):
            pieces = [table.get(name) for table in tables.values()]
            columns[name], merged = _join(pieces, sizes, lead)
            if merged:
                notes[name] = merged
    alike = [table.drop(columns=list(columns), errors="ignore") for table in tables.values()]
    columns["source"] = pd.Categorical.from_codes(np.repeat(np.arange(len(sizes)), sizes), list(tables))
    parts = [pd.concat(alike, ignore_index=True), pd.DataFrame(columns, copy=False)]
    stacked = pd.concat(parts, axis=1)[[*names, "source"]]
    if notes:
        stacked.attrs[NOTES] = notes
    return stacked


def _join(pieces: list[pd.Series | None], sizes: list[int], lead: int) -> tuple[Any, list[str]]:
    """One column from each sample's piece of it, and notes on any spellings that were merged."""
    if len({None if piece is None else str(piece.dtype) for piece in pieces}) > 1:
        blank = [piece is None or piece.isna().all() for piece in pieces]
        pieces = pieces if all(blank) else [None if b else p for p, b in zip(pieces, blank, strict=True)]
    given = [piece for piece in pieces if piece is not None]
    declared = any(isinstance(piece.dtype, pd.CategoricalDtype) for piece in given)
    numeric = [holds_numbers(piece) for piece in given]
    if declared and not any(numeric):
        return _join_categoricals(pieces, sizes, lead)
    if all(numeric):
        arrays = [
            np.full(n, np.nan) if p is None else read_numbers(p) for p, n in zip(pieces, sizes, strict=True)
        ]
        if not any(array.dtype.kind in "iu" and array.max() > 2**53 for array in arrays):  # long identifiers
            return np.concatenate(arrays), []
    # Categories become text, so that the fit can tell them from another sample's numbers.
    texts = [p.astype("string") if p is not None and p.dtype == "category" else p for p in pieces]
    dtype = object if any(numeric) or len({piece.dtype for piece in given}) > 1 else given[0].dtype
    filled = [
        pd.Series(index=range(n), dtype=dtype) if p is None else p.astype(dtype)
        for p, n in zip(texts, sizes, strict=True)
    ]
    return pd.concat(filled, ignore_index=True), []


def _join_categoricals(pieces: list[pd.Series | None], sizes: list[int], lead: int) -> tuple[Any, list[str]]:
    """Unite the levels. Plain text takes the spelling of a level that another sample declares."""
    notes: list[str] = []
    factors = {k: read_factor(piece, notes) for k, piece in enumerate(pieces) if piece is not None}
    dtypes = {k: p.dtype for k, p in enumerate(pieces) if p is not None and p.dtype == "category"}
    declared = [level for k in dtypes for level in factors[k].levels]
    spelt: dict[Hashable, Any] = {spelling_key(level): level for level in declared}
    for k in sorted(factors.keys() - dtypes.keys()):
        levels = tuple(v if v in declared else spelt.get(spelling_key(v), v) for v in factors[k].levels)
        name = getattr(pieces[k], "name", None)
        changed = [(old, new) for old, new in zip(factors[k].levels, levels, strict=True) if old != new]
        notes += [merged_note(name, [old, new], new) for old, new in changed]
        factors[k] = factors[k]._replace(levels=levels)

    # An ordered Categorical sets the order. So does the leading sample's, unless another contradicts it.
    ordered = [k for k in dtypes if dtypes[k].ordered]
    guide = lead if lead in ordered or (not ordered and lead in factors) else (ordered or list(factors))[0]
    guide = next((k for k in ordered if set(factors[k].levels) > set(factors[guide].levels)), guide)
    first = factors[guide].levels if guide in dtypes else ()
    rank = {level: position for position, level in enumerate(first)}
    ranks = [[rank[level] for level in factors[k].levels if level in rank] for k in dtypes]
    if not ordered and any(positions != sorted(positions) for positions in ranks):
        first = ()
    rest = {level for factor in factors.values() for level in factor.levels}.difference(first)
    levels = (*first, *sorted(rest, key=lambda level: (level_order(level), str(level))))
    position = {level: k for k, level in enumerate(levels)}
    codes = [
        factors[k].recode([position[v] for v in factors[k].levels], levels).codes
        if k in factors
        else np.full(size, -1, dtype=np.int8)
        for k, size in enumerate(sizes)
    ]
    return pd.Categorical.from_codes(np.concatenate(codes), levels, ordered=bool(ordered) and not rest), notes
