"""The outcomes and subgroups of a table of population estimates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.matching.points import combine_codes
from surveyblend.core.population.stacked import Answers, Outcome
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.spec.columns import Column, Factor, as_span, plain_level, present, read_factor, spelling_key
from surveyblend.spec.data import Data
from surveyblend.spec.evaluation import evaluate
from surveyblend.spec.formula import Expression
from surveyblend.spec.messages import listed, suggestion
from surveyblend.spec.outcome import AFFIRMATIVE

MAX_ANSWERS = 200
NO_GROUP = "(missing)"


class Question(NamedTuple):
    """An outcome over some rows: numbers, or codes for ``levels``.

    A ``binary`` question reports its last level alone, which is the event.
    """

    name: str
    outcome: Outcome
    levels: tuple[Any, ...] = ()
    binary: bool = False

    @property
    def answers(self) -> tuple[Any, ...]:
        """The levels that the table names. Numbers, and plain 0 and 1, need no name."""
        if self.binary:
            return () if self.levels == (0, 1) else self.levels[1:]
        return self.levels

    def columns(self) -> list[FloatArray]:
        """The numbers, or an indicator of each reported level. NaN is no answer."""
        if not isinstance(self.outcome, Answers):
            return [self.outcome]
        codes = self.outcome.codes
        return [np.where(codes > 0, codes == k, np.nan) for k in range(1 + self.binary, len(self.levels) + 1)]


def expressions(data: Data, given: str | Sequence[str]) -> tuple[Expression, ...]:
    """A column's name, the left side of a formula, or a list of either."""
    found: list[Expression] = []
    for text in [given] if isinstance(given, str) or not np.iterable(given) else given:
        if not isinstance(text, str):
            raise FormulaError(f"Name columns in text, such as 'y1 + y2', not with {type(text).__name__}.")
        found += [Expression(text, (text,))] if text in data.frame else data.formula(f"{text} ~ 1").outcomes
    if not found or len(set(found)) < len(found):
        raise FormulaError("Name one or more columns, each of them once.")
    return tuple(found)


def _column(data: Data, expression: Expression, rows: IntArray, as_labels: bool) -> Column:
    """An expression's values at some rows, missing where a variable is."""
    column: Column
    if expression.code is None:
        column = data.column(expression.name, as_labels)
    elif not len(known := rows[data.present(*expression.variables)[rows]]):
        column = np.full(len(data), np.nan)
    else:
        value = evaluate(data, expression, known)
        if len(value.numbers) > 1:
            raise FormulaError(f"{expression.name!r} has several columns.")
        column = value.column
        if not isinstance(column, Factor) and len(known) < len(rows):
            column = np.where(data.present(*expression.variables), column, np.nan)
    span = as_span(rows)
    return column._replace(codes=column.codes[span]) if isinstance(column, Factor) else column[span]


def read_question(data: Data, expression: Expression, rows: IntArray, reading: str) -> Question:
    """Read an outcome at increasing rows.

    ``reading`` is "levels" for a share of every value, "numbers", "binary", or "auto": shares of text, the
    share of the event in a yes/no, 0/1 or 1/2 column, and otherwise numbers.
    """
    name, column = expression.name, _column(data, expression, rows, reading == "levels")
    if not isinstance(column, Factor):
        low, high = float(np.fmin.reduce(column)), float(np.fmax.reduce(column))
        if np.isinf(low) or np.isinf(high):
            raise DataError(
                f"{name!r} is infinite in {data.describe(rows[np.isinf(column)])}. "
                "Correct those values, or set them to missing."
            )
        if np.isnan(low):
            raise _unanswered(data, name, rows)
        if reading in ("auto", "binary"):
            low, high = (0.0, 1.0) if low == high and low in (0, 1) else (low, high)
            if (
                reading == "binary"
                or (low, high) == (0, 1)
                or ((low, high) == (1, 2) and not expression.code)
            ):
                codes = (column == low).view(np.int8) + 2 * (column == high).view(np.int8)
                if low < high and ((codes > 0) == present(column)).all():
                    return Question(name, Answers(codes, 2), (plain_level(low), plain_level(high)), True)
            if reading == "binary":
                raise _not_binary(name, np.unique(column[present(column)]).tolist())
        if reading != "levels":
            return Question(name, np.asarray(column, dtype=float))
        column = _numbered(column, low, high)
    elif reading == "numbers":
        raise DataError(f"{name!r} holds the categories {listed(column.levels)}, where numbers are needed.")
    declared, column = column, column.used()
    if not column.levels:
        raise _unanswered(data, name, rows)
    if len(column.levels) > MAX_ANSWERS:
        raise DataError(
            f"{name!r} has {len(column.levels):,} different answers, and shares are limited to "
            f"{MAX_ANSWERS}. Group them first."
        )
    column = declared if len(column.levels) == 1 and len(declared.levels) == 2 else column
    binary = reading != "levels" and len(column.levels) == 2
    if reading == "binary" and not binary:
        raise _not_binary(name, column.levels)
    if binary and spelling_key(column.levels[0]) in AFFIRMATIVE:
        column = column.recode([1, 0], column.levels[::-1])
    return Question(name, Answers(column.codes + 1, len(column.levels)), column.levels, binary)


def _numbered(numbers: FloatArray, low: float, high: float) -> Factor:
    """Numbers as levels. Small whole numbers are their own codes."""
    if high - low < 100:
        shifted = np.fmax(numbers.astype(float) - low, -1)
        if ((codes := shifted.astype(np.int8)) == shifted).all() and low.is_integer():
            return Factor(codes, tuple(range(int(low), int(high) + 1)))
    return read_factor(pd.Series(numbers))


def _unanswered(data: Data, name: str, rows: IntArray) -> DataError:
    return DataError(f"The outcome {name!r} has no values in the {data.describe(rows)} that need it.")


def _not_binary(name: str, found: Sequence[Any]) -> DataError:
    return DataError(
        f"The outcome {name!r} must hold two values for this family, but has {len(found):,}: "
        f"{listed(found)}. Set codes for no answer to missing, or name the event: I({name} == {found[-1]!r})."
    )


class Subgroups(NamedTuple):
    """Each row's subgroup, and for each ``by`` variable its name and every subgroup's level."""

    codes: IntArray
    size: int
    labels: dict[str, list[Any]]

    def position(self, level: Any) -> int:
        """The subgroup that has this level, or this tuple of levels."""
        known = list(zip(*self.labels.values(), strict=True))
        wanted = [spelling_key(part) for part in (level if isinstance(level, tuple) else (level,))]
        for place, levels in enumerate(known):
            if [spelling_key(part) for part in levels] == wanted:
                return place
        choices = [levels if len(levels) > 1 else levels[0] for levels in known]
        raise DataError(f"There is no subgroup {level!r}. {suggestion(level, choices)}")


def read_subgroups(data: Data, by: Sequence[Expression], rows: IntArray, limit: int) -> Subgroups:
    """The combinations that occur in some rows. Rows without a value are a subgroup of their own."""
    factors = {}
    for expression in by:
        column = _column(data, expression, rows, as_labels=True)
        factor = column if isinstance(column, Factor) else read_factor(pd.Series(column))
        codes: IntArray = factor.codes.astype(np.intp)
        if not (known := codes >= 0).any():
            raise DataError(f"{expression.name!r} has no values in the {data.describe(rows)} that need it.")
        codes[~known] = len(factor.levels)
        factors[expression.name] = Factor(codes, (*factor.levels, NO_GROUP))
    codes = combine_codes([factor.codes for factor in factors.values()])
    size = int(codes.max()) + 1
    if size > limit:
        raise DataError(
            f"by={listed(factors)} gives {size:,} subgroups, and the limit is {limit:,}. Merge some."
        )
    example = np.empty(size, dtype=np.intp)
    example[codes] = np.arange(len(codes))
    labels = {name: [f.levels[code] for code in f.codes[example]] for name, f in factors.items()}
    return Subgroups(codes, size, labels)
