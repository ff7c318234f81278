"""The values of a formula's expressions."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.utils.stateful_transforms import stateful_eval
from numpy.typing import NDArray

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.types import IntArray
from surveyblend.spec.columns import Column, Factor, as_span, read_column, read_factor, spelling_key
from surveyblend.spec.data import Data
from surveyblend.spec.formula import Expression
from surveyblend.spec.messages import listed, suggestion
from surveyblend.spec.vocabulary import NAMESPACE, Coded


class Value(NamedTuple):
    """A factor, or numeric columns by the suffix of their names. Arrays span all rows of the frame."""

    factor: Factor | None
    numbers: dict[str, NDArray[Any]]
    contrasts: Any = None

    @property
    def column(self) -> Column:
        """The factor, or the first numeric column."""
        return next(iter(self.numbers.values())) if self.factor is None else self.factor


def evaluate(
    data: Data,
    expression: Expression,
    rows: IntArray,
    state: dict[str, Any] | None = None,
    learn: bool = True,
) -> Value:
    """Evaluate at increasing ``rows`` that have all the variables. Other rows hold nothing of use.

    ``state`` keeps what transforms such as ``scale`` learn. Without ``learn`` the data are new, and need
    not hold every level that the code names.
    """
    if expression.code is None:
        column = data.column(expression.name, as_labels=not learn)
        value = Value(column, {}) if isinstance(column, Factor) else Value(None, {"": column})
    else:
        value = _run(data, expression, rows, state, learn)
    span = as_span(rows)
    for numbers in value.numbers.values():
        if numbers.dtype.kind == "f" and not (finite := np.isfinite(numbers[span])).all():
            found = listed(np.unique(numbers[span][~finite]).tolist())
            raise DataError(
                f"{expression.name!r} is not finite ({found}) in {data.describe(rows[~finite])}. "
                "Correct those values, or set them to missing."
            )
    if expression.code and value.factor and (lost := value.factor.codes[span] < 0).any():
        raise DataError(
            f"{expression.name!r} gives no level to {data.describe(rows[lost])}. Cover every value."
        )
    return value


def _run(
    data: Data, expression: Expression, rows: IntArray, state: dict[str, Any] | None, learn: bool
) -> Value:
    names = {
        f"_{k}": _operand(data, name, expression, rows, learn) for k, name in enumerate(expression.variables)
    }
    own_state = {} if state is None else state.setdefault(expression.name, {})
    try:
        with np.errstate(all="ignore"):
            result = stateful_eval(expression.code, NAMESPACE | names, None, own_state, None)
    except (TypeError, ValueError, AttributeError, KeyError, ArithmeticError) as error:
        for name in expression.variables:
            data.column(name)  # numbers saved as text are the usual cause, and have a better message
        raise FormulaError(f"{expression.name!r} cannot be computed: {error}") from error
    labels = getattr(getattr(result, "__formulaic_metadata__", None), "column_names", None)
    result = getattr(result, "__wrapped__", result)
    if isinstance(result, dict):
        columns = {f"[{key}]": column for key, column in result.items() if not str(key).startswith("__")}
    elif not isinstance(result, Coded) and np.ndim(result) == 2:
        array = np.asarray(result)
        columns = {f"[{key}]": v for key, v in zip(labels or range(array.shape[1]), array.T, strict=True)}
    else:
        coded = result if isinstance(result, Coded) else None
        series = pd.Series(coded.values if coded else result, name=expression.name)
        if len(series) != len(rows):
            raise FormulaError(f"{expression.name!r} does not give one value for each row.")
        column = _arrange(read_factor(series), coded, expression, learn) if coded else read_column(series)
        if isinstance(column, Factor):
            codes = _spread(column.codes, rows, len(data), -1)
            return Value(Factor(codes, column.levels), {}, coded.contrasts if coded else None)
        columns = {"": column}
    return Value(
        None, {k: _spread(np.asarray(v, dtype=float), rows, len(data), np.nan) for k, v in columns.items()}
    )


def _operand(data: Data, name: str, expression: Expression, rows: IntArray, learn: bool) -> pd.Series:
    """A variable as the code sees it: floats, which cannot overflow, or a Categorical."""
    column, span = data.column(name, as_labels=True), as_span(rows)
    texts = {spelling_key(text): text for variable, text in expression.compared if variable == name}
    with_text = any(isinstance(text, str) for text in texts)
    if not isinstance(column, Factor):
        if with_text:
            raise FormulaError(f"{expression.name!r} compares the numeric column {name!r} with text.")
        return pd.Series(column[span], dtype=float)
    if not with_text and not (expression.code or "C(").startswith(("C(", "factor(", "relevel(", "as_")):
        data.column(name, as_labels=not learn)
    exact = set(texts.values()).intersection(column.levels)
    texts = {key: text for key, text in texts.items() if text not in exact}
    levels = [texts.pop(spelling_key(level), level) for level in column.levels]
    if learn and (absent := next(iter(texts.values()), None)) is not None:
        raise FormulaError(f"{name!r} has no level {absent!r}. {suggestion(absent, levels)}")
    ordered = bool(getattr(data.series(name).dtype, "ordered", False))
    return pd.Series(pd.Categorical.from_codes(column.codes[span], levels, ordered=ordered))


def _arrange(factor: Factor, coded: Coded, expression: Expression, learn: bool) -> Factor:
    """Put the levels in the order that the code asks for."""
    levels = list(coded.levels or factor.levels)
    if coded.baseline is not None and learn:
        first = [v for v in levels if spelling_key(str(v)) == spelling_key(str(coded.baseline))]
        if not first:
            raise FormulaError(f"{expression.name!r} has no such level. {suggestion(coded.baseline, levels)}")
        levels.insert(0, levels.pop(levels.index(first[0])))
    return factor.recode(factor.positions_in(levels), levels)


def _spread(values: NDArray[Any], rows: IntArray, size: int, fill: float) -> NDArray[Any]:
    if len(rows) == size:
        return values
    whole = np.full(size, fill, dtype=values.dtype)
    whole[as_span(rows)] = values
    return whole
