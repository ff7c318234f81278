"""An outcome as numbers, with its family and, if it is binary, its event."""

from typing import Any, NamedTuple

import numpy as np

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.families import FAMILIES, GAUSSIAN, LOGIT, POISSON, Binary, Family
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.spec.columns import Column, Factor, as_span, plain_level, spelling_key
from surveyblend.spec.data import Data
from surveyblend.spec.evaluation import evaluate
from surveyblend.spec.formula import Expression
from surveyblend.spec.messages import listed

AFFIRMATIVE = ("yes", "y", "true", "t")


class OutcomeCoding(NamedTuple):
    """How an outcome was read. ``levels`` are the values that became 0 and 1, if it was recoded."""

    expression: Expression
    family: Family
    levels: tuple[Any, Any] | None
    state: dict[str, Any]

    def values(self, data: Data, rows: IntArray) -> FloatArray:
        """The outcome of other data, at rows that have it, read in the same way."""
        return self.apply(evaluate(data, self.expression, rows, self.state, learn=False).column, data, rows)

    def apply(self, column: Column, data: Data, rows: IntArray) -> FloatArray:
        span = as_span(rows)
        if isinstance(column, Factor):
            coded = column.recode(column.positions_in(self.levels or ()), (0, 1)).codes[span]
        elif self.levels is None:
            return column[span].astype(float)
        else:
            coded = np.select([column[span] == level for level in self.levels], [0, 1], -1)
        if (coded < 0).any():
            raise DataError(
                f"{self.expression.name!r} is not {listed(self.levels) if self.levels else 'numeric'}, "
                f"as it was in the fit, in {data.describe(rows[coded < 0])}."
            )
        return coded.astype(float)


class Outcome(NamedTuple):
    """``values`` span all rows of the frame, and are NaN where missing or not asked for."""

    values: FloatArray
    coding: OutcomeCoding

    @property
    def name(self) -> str:
        return self.coding.expression.name

    @property
    def family(self) -> Family:
        return self.coding.family

    @property
    def event(self) -> Any:
        """The value that counts as 1, or None if the outcome is not binary."""
        return self.coding.levels[1] if self.coding.levels else None


def read_outcome(data: Data, expression: Expression, family: str, rows: IntArray | None = None) -> Outcome:
    """Read an outcome at those of ``rows`` (by default all) that have it.

    ``"auto"`` is binomial for an outcome with two values, and otherwise Gaussian.
    """
    if family not in (*FAMILIES, "auto"):
        raise ValueError(f"family must be one of {listed(FAMILIES)} or 'auto', not {family!r}.")
    name, known = expression.name, data.present(*expression.variables)
    rows = np.flatnonzero(known) if rows is None else rows[known[as_span(rows)]]
    if not len(rows):
        raise DataError(f"The outcome {name!r} has no values in the rows that need it.")
    state: dict[str, Any] = {}
    value = evaluate(data, expression, rows, state)
    if len(value.numbers) > 1:
        raise FormulaError(f"The outcome {name!r} has several columns.")
    column, span, chosen = value.column, as_span(rows), FAMILIES.get(family)
    levels: tuple[Any, ...] | None = None
    if isinstance(column, Factor):
        seen = column.used(span).levels
        levels = column.levels if len(seen) == 1 else seen
        if len(levels) != 2 or chosen is POISSON:
            _refuse(data, name, seen, rows, "numbers" if chosen is POISSON else "numbers or two levels")
        levels = levels[::-1] if spelling_key(levels[0]) in AFFIRMATIVE else levels
    elif chosen is None or isinstance(chosen, Binary):
        low, high = column[span].min(), column[span].max()
        if ((column[span] == low) | (column[span] == high)).all() and (low < high or low in (0, 1)):
            levels = (plain_level(low), plain_level(high)) if low < high else (0, 1)
        elif chosen:
            _refuse(data, name, np.unique(column[span]).tolist(), rows, "two values")
    elif chosen is POISSON and (negative := column[span] < 0).any():
        raise DataError(f"The Poisson outcome {name!r} is negative in {data.describe(rows[negative])}.")
    coding = OutcomeCoding(expression, chosen or (LOGIT if levels else GAUSSIAN), levels, state)
    values = np.full(len(data), np.nan)
    values[span] = coding.apply(column, data, rows)
    if levels and levels != (0, 1):
        data.notes.append(f"The event of {name!r} is {levels[1]!r}, against {levels[0]!r}.")
    return Outcome(values, coding)


def _refuse(data: Data, name: str, found: Any, rows: IntArray, wanted: str) -> None:
    raise DataError(
        f"The outcome {name!r} must hold {wanted}, but has {len(found):,} in {data.describe(rows)}: "
        f"{listed(found)}. Set codes for no answer to missing, or name the event: I({name} == {found[-1]!r})."
    )
