"""A column as users saved it, read as either numbers or a factor."""

import numbers
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from surveyblend.core.errors import DataError
from surveyblend.core.types import BoolArray, IntArray
from surveyblend.spec.messages import counted, listed

NUMBER_AS_TEXT = re.compile(r"\s*[-+−]?[$€£]?\s*[.,]?\d[\d.,' \xa0]*([eE][-+]?\d+)?\s*[%$€£]?\s*")
MOST_CODES = 12  # a column with more numeric labels than this is a measurement, whatever else it holds


class Factor(NamedTuple):
    """Each row's position in ``levels``, or -1 where it is missing."""

    codes: IntArray
    levels: tuple[Any, ...]

    def recode(self, positions: Sequence[int] | IntArray, levels: Sequence[Any]) -> "Factor":
        """Move each old level to a position among new ones; -1 makes it missing."""
        table = np.array([*positions, -1], dtype=np.min_scalar_type(-len(levels) - 1))
        unmoved = table.dtype == self.codes.dtype and (table[:-1] == np.arange(len(table) - 1)).all()
        return Factor(self.codes if unmoved else table[self.codes], tuple(levels))

    def positions_in(self, levels: Sequence[Any]) -> list[int]:
        """Where each level stands among others, however it is spelt there; -1 where it is absent."""
        exact = {level: position for position, level in enumerate(levels)}
        loose = {spelling_key(level): position for level, position in exact.items()}
        return [exact.get(level, loose.get(spelling_key(level), -1)) for level in self.levels]

    def counts(self, rows: IntArray | slice = slice(None), weights: Any = None) -> NDArray[Any]:
        """The number of rows, or the sum of their weights, at each level."""
        return np.bincount(self.codes[rows].astype(np.intp) + 1, weights, len(self.levels) + 1)[1:]

    def seen(self, rows: IntArray | slice = slice(None), weights: Any = None) -> BoolArray:
        """Which levels occur with weight. The first rows usually show that all of them do."""
        chosen = self._replace(codes=self.codes[rows])
        early = chosen.counts(slice(2000), None if weights is None else weights[:2000]) > 0
        return early if early.all() else chosen.counts(weights=weights) > 0

    def used(self, rows: IntArray | slice = slice(None)) -> "Factor":
        """The factor with only those levels that occur in some rows."""
        seen = self.seen(rows)
        levels = [level for level, keep in zip(self.levels, seen, strict=True) if keep]
        return self.recode(np.where(seen, np.cumsum(seen) - 1, -1), levels)


Column = NDArray[Any] | Factor


def present(column: Column) -> BoolArray:
    """Which rows have a value."""
    return column.codes >= 0 if isinstance(column, Factor) else column == column


def as_span(rows: IntArray) -> slice | IntArray:
    """Increasing row positions as a slice where they have no gaps, which spares a copy."""
    return slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] < len(rows) else rows


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_ | Decimal)


def spelling_key(level: Hashable) -> Hashable:
    """What the spellings of one level share: text without its case and its stray spaces."""
    return " ".join(level.split()).casefold() if isinstance(level, str) else level


def level_order(level: Any) -> tuple[int, Any]:
    """Sort numbers, then text whatever its case, then anything else (such as dates)."""
    return (
        (0, level) if is_number(level) else (1, spelling_key(level)) if isinstance(level, str) else (2, level)
    )


def plain_level(level: Any) -> Any:
    """One Python value for True, 1 and 1.0."""
    if not is_number(level):
        return str(level) if isinstance(level, str) else level
    return int(level) if float(level).is_integer() else float(level)


def read_factor(series: pd.Series, notes: list[str] | None = None) -> Factor:
    """Any column as a factor. A Categorical keeps its levels; other text has its spellings merged."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return Factor(series.array.codes, tuple(map(plain_level, series.dtype.categories.tolist())))
    if series.dtype.kind in "biuf":
        codes, uniques = pd.factorize(read_numbers(series), sort=True)
        whole = uniques.dtype.kind != "f" or ((np.abs(uniques) < 2**53).all() and not (uniques % 1).any())
        return Factor(codes, tuple((uniques.astype(np.int64) if whole else uniques).tolist()))
    codes, uniques = series.factorize()
    raw = Factor(codes, tuple(map(plain_level, uniques.tolist())))
    keys = [spelling_key(level) for level in raw.levels]
    names = {key: _tidy(level) for key, level in zip(keys, raw.levels, strict=True)}
    names.pop("", None)  # blank text is how Stata and SPSS store a missing string
    if repeated := {key for key, times in Counter(keys).items() if times > 1 and key != ""}:
        spellings: dict[Hashable, list[tuple[int, str]]] = {}
        for key, level, count in zip(keys, raw.levels, raw.counts(), strict=True):
            if key in repeated:
                spellings.setdefault(key, []).append((-count, level))
        for key, variants in spellings.items():
            names[key] = _tidy(min(variants)[1])
            if notes is not None:
                notes.append(merged_note(series.name, sorted(level for _, level in variants), names[key]))
    order = {key: position for position, key in enumerate(sorted(names, key=level_order))}
    return raw.recode([order.get(key, -1) for key in keys], [names[key] for key in order])


def merged_note(column: object, spellings: Sequence[str], level: str) -> str:
    return f"In {column!r}, the spellings {listed(spellings)} were read as one level, {level!r}."


def _tidy(level: Any) -> Any:
    return " ".join(level.split()) if isinstance(level, str) else level


def read_numbers(series: pd.Series) -> NDArray[Any]:
    """Numbers in their own dtype, without a copy where possible. Missing values are NaN."""
    if series.dtype.kind in "biuf" and (isinstance(series.dtype, np.dtype) or not series.hasnans):
        values = series.to_numpy()
        return np.asarray(values.view(np.int8) if values.dtype == bool else values)
    return np.asarray(series.to_numpy(dtype=float, na_value=np.nan))


def holds_numbers(series: pd.Series) -> bool:
    """Whether every value is a number or a truth value, whatever the dtype."""
    if series.dtype.kind in "biuf":
        return True
    if series.dtype != object and not str(series.dtype).startswith("decimal"):
        return False
    return all(is_number(value) for value in series.dropna().head(1)) and all(
        is_number(value) for value in series.dropna().unique()
    )


def read_column(series: pd.Series, notes: list[str] | None = None) -> Column:
    """Numbers where all values are numbers, and otherwise a factor."""
    return read_numbers(series) if holds_numbers(series) else read_factor(series, notes)


def check_levels_are_labels(name: str, factor: Factor, declared: bool, source: Factor) -> None:
    """Refuse a column that would become dummies only because of how it was saved."""
    if any(isinstance(level, pd.Timestamp | pd.Timedelta) for level in factor.levels[:1]) and not declared:
        raise DataError(f"{name!r} holds dates or times. Convert it to a number, or write C({name}).")
    looks = [
        is_number(v) or (isinstance(v, str) and bool(NUMBER_AS_TEXT.fullmatch(v))) for v in factor.levels
    ]
    others = [level for level, numeric in zip(factor.levels, looks, strict=True) if not numeric]
    if sum(looks) <= len(others) or (declared and not (others and sum(looks) > MOST_CODES)):
        return
    if sum(looks) <= MOST_CODES and any(re.search(r"\d", str(level)) for level in others):
        return  # "1", "2", "3 or more"
    text = np.array([not is_number(level) for level in factor.levels] + [False])
    odd = np.array([*(not numeric for numeric in looks), False]) if others else text
    where = odd[factor.codes]
    values = [level for level, flagged in zip(factor.levels, odd, strict=False) if flagged]
    values.sort(key=lambda level: "," not in str(level))
    raise DataError(
        f"{name!r} looks like numbers but holds text in {listed(source.used(np.flatnonzero(where)).levels)}: "
        f"{listed(values)} ({counted(int(where.sum()))}). Convert it with pandas.to_numeric, or read the "
        f"file with decimal= and na_values=. If the values are categories, write C({name})."
    )


def check_kinds_agree(name: str, factor: Factor, source: Factor) -> None:
    """Refuse a column that is all numbers in one sample and all text in another."""
    numeric = np.array([is_number(level) for level in factor.levels], dtype=bool)
    if numeric.all() or not numeric.any():
        return
    kinds = {}
    for position, label in enumerate(source.levels):
        seen = factor.seen(np.flatnonzero(source.codes == position))
        if seen.any() and numeric[seen].all() == numeric[seen].any():
            shown = listed((level for level, keep in zip(factor.levels, seen, strict=True) if keep), 4)
            kinds[bool(numeric[seen].all())] = f"{label!r} ({shown})"
    if len(kinds) == 2:
        raise DataError(
            f"{name!r} is text or categorical in {kinds[False]} but numeric in {kinds[True]}. "
            "Code it the same way in both samples."
        )
