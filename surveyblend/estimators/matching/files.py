"""A stacked frame read as files to be matched: their designs, common variables and outcomes."""

from dataclasses import replace
from typing import Any

import numpy as np

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.matching.fused_means import Files
from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.core.variance import SampleDesign
from surveyblend.spec.columns import Factor, as_span
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.evaluation import evaluate
from surveyblend.spec.formula import Expression, Formula
from surveyblend.spec.messages import listed
from surveyblend.spec.sampling import compile_design


def read_formula(
    data: Data, text: str, outcomes: int | None = None, classes: tuple[str, ...] = ()
) -> Formula:
    """Parse a matching formula, whose left side names the columns to fill."""
    formula = data.formula(text)
    if not formula.outcomes or len(formula.outcomes) != (outcomes or len(formula.outcomes)):
        wanted = "two outcomes, one from each file" if outcomes else "the columns to fill"
        raise FormulaError(f"The left side of {text!r} must name {wanted}, as in 'y + z ~ x'.")
    if formula.offsets:
        raise FormulaError(f"Matching would ignore the offset in {text!r}. Leave it out.")
    for outcome in formula.outcomes:
        if set(outcome.variables) & set(classes):
            raise FormulaError(f"{outcome.name!r} is both an outcome and a class.")
        if not data.present(*outcome.variables).any():
            raise DataError(f"No file has any value of {outcome.name!r}.")
    if not formula.variables and not classes:
        shared = listed(common_columns(data, formula.outcomes))
        remedy = f"The files share {shared}." if shared else "The files share no column."
        raise FormulaError(f"{text!r} has no common variable on its right side. {remedy}")
    return formula


def common_columns(data: Data, outcomes: tuple[Expression, ...] = ()) -> list[str]:
    """The columns that have values in every file, other than the outcomes and the design's."""
    reserved = {data.design.source, *data.design.columns, *(v for e in outcomes for v in e.variables)}
    names = [name for name in data.frame if isinstance(name, str) and name not in reserved]
    return [name for name in names if all(files_with(data, data.series(name).notna().to_numpy()))]


def files_with(data: Data, present: BoolArray) -> tuple[bool, ...]:
    """Whether each file has any of the marked rows."""
    return tuple((np.bincount(data.source.codes, present, len(data.labels)) > 0).tolist())


def _file_design(data: Data, label: str) -> SampleDesign:
    """The design columns that a file has describe it. A file with none has equal weights."""
    design, rows = data.design, data.rows(label)
    given = {name: data.series(name).iloc[as_span(rows)] for name in design.columns}
    absent = [name for name, column in given.items() if column.isna().all()]
    if absent:
        data.notes.append(f"{label!r} has no {listed(absent)}, so its design goes without.")
    if len(absent) == len(given):
        return SampleDesign.independent(np.ones(len(rows)))
    if design.replicates and set(design.replicates) <= set(absent):
        design = Design(weights=design.weights, strata=design.strata)
    lacking: dict[str, Any] = {
        f: None for f in ("weights", "strata", "psu", "fpc") if getattr(design, f) in absent
    }
    return compile_design(replace(design, **lacking), given, repr(label), data.notes)


def read_files(data: Data, common: tuple[str, ...] = ()) -> tuple[IntArray, Files]:
    """The rows that have all the common variables, and the files that they make up."""
    for name in data.design.columns:
        if data.series(name).isna().all():
            raise DataError(f"The design column {name!r} has no values in any file.")
    for name in common:
        having = files_with(data, data.present(name))
        if not all(having):
            raise DataError(
                f"{name!r} is not a common variable: {data.labels[having.index(False)]!r} lacks it. "
                "Give it the same name in every file, or leave it out."
            )
    usable, designs = np.zeros(len(data), dtype=bool), []
    for label in data.labels:
        rows, design = data.complete_rows(label, common), _file_design(data, label)
        usable[as_span(rows)] = True
        designs.append(design if len(rows) == len(design.weights) else design.take(usable[data.mask(label)]))
        if not designs[-1].weights.any():
            raise DataError(f"Every usable row of {label!r} has a weight of zero.")
    positions = [np.flatnonzero(data.mask(label)[usable]) for label in data.labels]
    return np.flatnonzero(usable), Files.of(positions, designs)


def numeric_outcomes(data: Data, names: tuple[str, ...]) -> FloatArray:
    """The outcomes of all rows, as (row, outcome), with NaN where they are missing."""
    values = np.full((len(data), len(names)), np.nan)
    for j, name in enumerate(names):
        rows = np.flatnonzero(data.present(name)) if name in data.frame else np.arange(0)
        if len(rows):
            column = evaluate(data, Expression(name, (name,)), rows).column
            if isinstance(column, Factor):
                raise DataError(
                    f"{name!r} must be numeric for this method, but holds {listed(column.levels)}. "
                    "HotDeck donates categories, and frechet_bounds bounds their joint distribution."
                )
            values[:, j] = column
    return values
