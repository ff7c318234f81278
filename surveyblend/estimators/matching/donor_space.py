"""The common variables as points, under a hot deck's distance."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core import linalg
from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.glm import check_rank
from surveyblend.core.matching.points import Points, combine_codes
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.spec.columns import Factor, as_span
from surveyblend.spec.data import Data
from surveyblend.spec.encoder import refuse_levels
from surveyblend.spec.evaluation import evaluate
from surveyblend.spec.formula import Expression, Formula
from surveyblend.spec.messages import listed

DISTANCES = ("gower", "manhattan", "euclidean", "mahalanobis")
MOST_WHITENED = 100


@dataclass
class Space:
    """A distance. Its first call of `points` learns levels and scales, and later calls keep them."""

    formula: Formula
    distance: str
    classes: tuple[str, ...]
    unit: float = 1.0  # the reported distance is the points' distance over this
    _scaling: FloatArray | None = None
    _levels: dict[Expression, tuple[Any, ...]] = field(default_factory=dict)
    _ordered: set[Expression] = field(default_factory=set)
    _state: dict[str, Any] = field(default_factory=dict)
    _class_levels: list[tuple[Any, ...]] = field(default_factory=list)
    _class_table: Any = None

    def __post_init__(self) -> None:
        if any(len(term) > 1 for term in self.formula.terms):
            raise FormulaError(
                f"A distance would ignore the interaction in {self.formula.text!r}. Join its parts with '+'."
            )

    def points(self, data: Data, rows: IntArray) -> Points:
        """Some complete rows, in increasing order. A class that the fit did not see is -1."""
        learn = self._scaling is None
        numbers, codes = self._columns(data, rows, learn)
        numeric, factors = (
            np.empty((len(rows), len(numbers))),
            np.empty((len(rows), len(codes)), dtype=np.int32),
        )
        for block, columns in ((numeric, numbers.values()), (factors, codes)):
            for j, column in enumerate(columns):
                block[:, j] = column
        if self._scaling is None:
            self._scaling = self._learn_scaling(numeric, list(numbers))
            self.unit = max(len(numbers) + len(codes), 1) if self.distance == "gower" else 1
        numeric = numeric @ self._scaling if self._scaling.ndim == 2 else numeric * self._scaling
        power = 1 if self.distance in ("gower", "manhattan") else 2
        return Points(numeric, factors, self._class_codes(data, rows, learn), power)

    def _columns(self, data: Data, rows: IntArray, learn: bool) -> tuple[dict[str, Any], list[IntArray]]:
        numbers: dict[str, Any] = {}
        codes: list[IntArray] = []
        span = as_span(rows)
        for expression in self.formula.covariates:
            name, value = expression.name, evaluate(data, expression, rows, self._state, learn)
            if learn and value.factor:
                self._levels[expression] = value.factor.used(span).levels
                dtype = None if expression.code else data.series(name).dtype
                if self.distance == "gower" and getattr(dtype, "ordered", False):
                    self._ordered.add(expression)
                    data.notes.append(
                        f"{name!r} is ordered, so its distance is by rank. read_stata marks every labelled "
                        f"column so: write C({name}) if its levels have no order."
                    )
                if len(self._levels[expression]) == 1:
                    raise DataError(f"{name!r} is constant in all {data.describe(rows)}. Leave it out.")
            if (value.factor is None) == (expression in self._levels):
                raise DataError(
                    f"{name!r} is numeric in only one of the fitted and the new data. Code it alike."
                )
            if value.factor is None:
                numbers |= {name + suffix: column[span] for suffix, column in value.numbers.items()}
                continue
            levels = self._levels[expression]
            positions = value.factor.positions_in(levels)
            coded = value.factor.recode(positions, levels).codes[span]
            if expression not in self._ordered and self.distance != "mahalanobis":
                codes.append(np.where(coded < 0, len(levels), coded))
                continue
            refuse_levels(name, value.factor, np.array(positions) < 0, rows, None, "the new data", "the fit")
            if expression in self._ordered:
                numbers[name] = coded
            elif len(numbers) + len(levels) > MOST_WHITENED + 1:
                raise DataError(
                    f"{name!r} has {len(levels):,} levels, and the Mahalanobis distance takes only "
                    f"{MOST_WHITENED} columns. Use it in classes=, or use the Gower distance."
                )
            else:
                numbers |= {f"{name}[{level}]": coded == k for k, level in enumerate(levels) if k}
        return numbers, codes

    def _learn_scaling(self, numeric: FloatArray, names: list[str]) -> FloatArray:
        ranges = np.array([np.ptp(column) for column in numeric.T])
        if not ranges.all():
            raise DataError(
                f"{names[int(np.argmin(ranges))]!r} is constant in all {len(numeric):,} rows. Leave it out."
            )
        if self.distance != "mahalanobis":
            return 1 / ranges if self.distance == "gower" else np.ones(len(ranges))
        X = Matrix.of(numeric, names)
        covariance = X.moments()[1] * len(X) / (len(X) - 1)
        check_rank(X, covariance)
        return linalg.root(linalg.inverse(covariance))

    def _class_codes(self, data: Data, rows: IntArray, learn: bool) -> IntArray:
        if not self.classes:
            return np.zeros(len(rows), dtype=np.intp)
        factors = [data.factor(name) for name in self.classes]
        if learn:
            self._class_levels = [factor.levels for factor in factors]
        columns = [
            factor.recode(factor.positions_in(levels), levels).codes[as_span(rows)].astype(np.intp) + 1
            for factor, levels in zip(factors, self._class_levels, strict=True)
        ]
        combined = combine_codes(columns)
        example = np.empty(combined.max() + 1, dtype=np.intp)
        example[combined] = np.arange(len(rows))
        table = pd.MultiIndex.from_arrays([column[example] for column in columns])
        if learn:
            self._class_table = table
        return np.asarray(self._class_table.get_indexer(table)[combined])

    def name_classes(self, data: Data, rows: IntArray) -> str:
        """The classes of some rows, for a message."""
        factors: list[Factor] = [data.factor(name) for name in self.classes]
        found = np.unique(np.column_stack([factor.codes[rows] for factor in factors]), axis=0)
        pairs = list(zip(self.classes, factors, strict=True))
        return listed(
            ", ".join(f"{n}={f.levels[c]}" for (n, f), c in zip(pairs, row, strict=True)) for row in found
        )
