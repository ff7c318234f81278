"""The right-hand side of a formula as a model matrix, encoded one way for every sample."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.matrix import Matrix, Part
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.spec.columns import Factor, as_span
from surveyblend.spec.data import Data
from surveyblend.spec.evaluation import Value, evaluate
from surveyblend.spec.formula import Expression, Formula, variables_of
from surveyblend.spec.messages import counted, listed

MAX_TERMS = 2000


class Coding(NamedTuple):
    """The columns that one factor gives a term, with a row of ``table`` for each level."""

    expression: Expression
    labels: tuple[str, ...]
    table: FloatArray | None = None  # None for numeric columns


Block = tuple[Coding, ...]  # the columns of an interaction; none for the intercept


class Encoded(NamedTuple):
    """The matrix of the chosen rows, their offset, and the covariates' values over the whole frame."""

    X: Matrix
    offset: FloatArray | None
    values: dict[Expression, Value]


@dataclass(frozen=True)
class Encoder:
    """What was learnt from the fitted rows: levels, contrasts and the states of transforms."""

    formula: Formula
    blocks: tuple[Block, ...]
    levels: dict[Expression, tuple[Any, ...]]
    state: dict[str, Any]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for block in self.blocks for name in _names(block))

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that encoding reads."""
        return variables_of([*(c.expression for block in self.blocks for c in block), *self.formula.offsets])

    def encode(self, data: Data, rows: IntArray, weights: FloatArray | None = None) -> Encoded:
        """Encode complete rows of other data. ``weights`` give the share of a level that the fit lacked."""
        values = {}
        for expression in dict.fromkeys(coding.expression for block in self.blocks for coding in block):
            value = evaluate(data, expression, rows, self.state, learn=False)
            if (value.factor is None) == (expression in self.levels):
                kinds = ("numeric", "text or categorical")
                raise DataError(
                    f"{expression.name!r} is {kinds[value.factor is not None]} in {data.name} but "
                    f"{kinds[value.factor is None]} in the fitted data. Code it the same way in both."
                )
            if value.factor:
                levels = self.levels[expression]
                positions = value.factor.positions_in(levels)
                unseen = np.array(positions, dtype=int) < 0
                where = data.name
                refuse_levels(
                    expression.name, value.factor, unseen, rows, weights, where, "the fitted sample"
                )
                value = Value(value.factor.recode(positions, levels), {})
            values[expression] = value
        return self._assemble(data, rows, values, learn=False)

    def _assemble(self, data: Data, rows: IntArray, values: dict[Expression, Value], learn: bool) -> Encoded:
        parts = []
        for block in self.blocks:
            factors = [f for coding in block if (f := values[coding.expression].factor)]
            codes = cross(factors).codes if factors else None
            numeric = [values[c.expression].numbers.values() for c in block if c.table is None]
            parts += [Part(_table(block), codes, vectors) for vectors in itertools.product(*numeric)]
        # The matrix holds views of columns. While their Series live, pandas copies before a write.
        owner = [data.series(name) for name in self.variables]
        X = Matrix(tuple(parts), range(len(data)), self.names, owner=owner).take(rows)
        offsets = [evaluate(data, expression, rows, self.state, learn) for expression in self.formula.offsets]
        if any(value.factor for value in offsets):
            raise FormulaError(f"The offset in {self.formula.text!r} must be numeric.")
        offset = np.sum([value.numbers[""][as_span(rows)] for value in offsets], axis=0) if offsets else None
        return Encoded(X, offset, values)


def learn_encoder(data: Data, formula: Formula, rows: IntArray) -> tuple[Encoder, Encoded]:
    """Learn an encoding from complete rows, in increasing order, and encode them."""
    state: dict[str, Any] = {}
    values, levels = {}, {}
    for expression in formula.covariates:
        value = evaluate(data, expression, rows, state)
        if value.factor:
            factor = value.factor.used(as_span(rows))
            value, levels[expression] = value._replace(factor=factor), factor.levels
            if len(factor.levels) == 1:
                raise DataError(
                    f"{expression.name!r} is constant: it is {factor.levels[0]!r} in all "
                    f"{data.describe(rows)}. Leave it out."
                )
        values[expression] = value
    order = list(values)
    shape = tuple(tuple(order.index(expression) for expression in term) for term in formula.terms)
    scoped = [
        [(order[k], reduced) for k, reduced in block]
        for block in _full_rank(shape, tuple(expression in levels for expression in order))
    ]
    widths = [
        math.prod(len(levels[e]) - r if e in levels else len(values[e].numbers) for e, r in b) for b in scoped
    ]
    if sum(widths) > MAX_TERMS:
        widest = ":".join(expression.name for expression, _ in scoped[int(np.argmax(widths))])
        raise DataError(
            f"The formula gives {sum(widths):,} terms, and the limit is {MAX_TERMS:,}. {widest!r} alone "
            f"gives {max(widths):,}. If it is an identifier, leave it out; otherwise merge its levels."
        )
    blocks = tuple(tuple(_coding(e, values[e], reduced) for e, reduced in block) for block in scoped)
    encoder = Encoder(formula, blocks, levels, state)
    return encoder, encoder._assemble(data, rows, values, learn=True)


@lru_cache(maxsize=256)
def _full_rank(
    terms: tuple[tuple[int, ...], ...], is_factor: tuple[bool, ...]
) -> list[list[tuple[int, bool]]]:
    """Ask formulaic, on a stand-in frame, which factors of each term must give up a baseline."""
    if not any(is_factor):
        return [[(k, False) for k in term] for term in terms]
    frame = pd.DataFrame(
        {f"v{k}": pd.Categorical([0, 1]) if f else [0.0, 1.0] for k, f in enumerate(is_factor)}
    )
    names = [":".join(f"v{k}" for k in term) or "1" for term in terms]
    structure = formulaic.Formula(names, _ordering="none").get_model_matrix(frame).model_spec.structure
    return [
        [(int(factor.factor.expr[1:]), factor.reduced) for factor in scoped.factors]
        for term in structure
        for scoped in term.scoped_terms
    ]


def _coding(expression: Expression, value: Value, reduced: bool) -> Coding:
    if value.factor is None:
        return Coding(expression, tuple(expression.name + suffix for suffix in value.numbers))
    levels, contrasts = list(value.factor.levels), value.contrasts
    if contrasts is None:
        labels = [f"{expression.name}[{'T.' * reduced}{level}]" for level in levels[reduced:]]
        return Coding(expression, tuple(labels), np.eye(len(levels))[:, reduced:])
    try:
        table = np.asarray(contrasts.get_coding_matrix(levels, reduced), dtype=float)
    except (ValueError, AttributeError) as error:
        raise FormulaError(f"The contrasts of {expression.name!r} do not fit its levels: {error}") from error
    pattern, fields = (
        contrasts.get_factor_format(levels, reduced),
        contrasts.get_coding_column_names(levels, reduced),
    )
    return Coding(expression, tuple(pattern.format(name=expression.name, field=f) for f in fields), table)


def _names(block: Block) -> list[str]:
    """A block's column names. The first factor varies fastest."""
    factors = [k for k, coding in enumerate(block) if coding.table is not None]
    order = [k for k in range(len(block)) if k not in factors] + factors[::-1]
    choices = itertools.product(*(block[k].labels for k in order))
    names = [":".join(label for _, label in sorted(zip(order, choice, strict=True))) for choice in choices]
    return names if block else ["Intercept"]


def _table(block: Block) -> FloatArray:
    """The columns that a block's factors give, for each combination of their levels."""
    tables = [coding.table for coding in reversed(block) if coding.table is not None]
    return reduce(np.kron, tables) if tables else np.ones((1, 1))


def cross(factors: list[Factor]) -> Factor:
    """Every combination of some factors' levels. The first varies fastest."""
    if len(factors) == 1:
        return factors[0]
    levels = tuple(
        combination[::-1] for combination in itertools.product(*(f.levels for f in reversed(factors)))
    )
    codes = np.zeros(len(factors[0].codes), dtype=np.min_scalar_type(-len(levels) - 1))
    for factor in reversed(factors):
        codes *= len(factor.levels)
        codes += factor.codes
    codes[reduce(np.logical_or, (factor.codes < 0 for factor in factors))] = -1
    return Factor(codes, levels)


def refuse_levels(
    name: str, factor: Factor, lacking: Any, rows: IntArray, weights: FloatArray | None, has: str, lacks: str
) -> None:
    """Raise an error if any of the ``lacking`` levels occurs, with weight, in ``rows``."""
    if not lacking.any():
        return
    totals = factor.counts(rows, weights)
    if (found := lacking & (totals > 0)).any():
        levels = listed(level for level, flagged in zip(factor.levels, found, strict=True) if flagged)
        counts = factor.counts(rows)  # the rows of a margin, one for each level, are not worth counting
        count = f"{counted(int(counts[found].sum()))}, " if counts.max() > 1 else ""
        share = 100 * totals[found].sum() / totals.sum()
        raise DataError(
            f"{name!r} has a level in {has} that {lacks} lacks: {levels} "
            f"({count}{share:.3g}% of {has}). "
            "Nothing can be estimated for it. Merge it with another level, or leave it out."
        )
