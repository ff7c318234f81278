"""What two files can tell about the joint distribution of two categorical outcomes."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.matching.agreement import quantile_groups
from surveyblend.core.matching.frechet import joint_bounds, mean_width, rank_variables
from surveyblend.core.matching.points import combine_codes
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.estimators.base import RandomState, check_count
from surveyblend.estimators.matching.files import common_columns, read_files, read_formula
from surveyblend.results.tables import labels
from surveyblend.spec.columns import Factor, read_factor
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.evaluation import evaluate
from surveyblend.spec.formula import Expression

MOST_LEVELS = 50
FEW_ROWS = 20


class _Tables(NamedTuple):
    outcomes: dict[str, Factor]
    common: dict[str, IntArray]
    weights: FloatArray
    notes: list[str]

    @property
    def yz(self) -> tuple[IntArray, IntArray, FloatArray]:
        y, z = (factor.codes.astype(np.intp) for factor in self.outcomes.values())
        return y, z, self.weights


def _outcome(data: Data, expression: Expression, rows: IntArray) -> Factor:
    known = rows[data.present(*expression.variables)[rows]]
    if not len(known):
        raise DataError(f"No row with weight has both {expression.name!r} and the common variables.")
    column = evaluate(data, expression, known).column if expression.code else data.factor(expression.name)
    factor = (column if isinstance(column, Factor) else read_factor(pd.Series(column))).used(known)
    if len(factor.levels) > MOST_LEVELS:
        raise DataError(
            f"{expression.name!r} has {len(factor.levels):,} values, and the limit is {MOST_LEVELS}. "
            "Group them, or use BayesianMatching for numeric outcomes."
        )
    return Factor(factor.codes[rows], factor.levels)


def _read(table: Any, text: str, design: Design | None, bins: int) -> _Tables:
    check_count("bins", bins, least=2)
    data = Data(table, design)
    if isinstance(text, str) and text.partition("~")[2].strip().startswith("."):
        outcomes = data.formula(text).outcomes
        kept = [
            *common_columns(data, outcomes),
            *(name for outcome in outcomes for name in outcome.variables),
        ]
        data = Data(
            data.frame.filter([*dict.fromkeys(kept), data.design.source, *data.design.columns]), design
        )
    formula = read_formula(data, text, outcomes=2)
    rows, files = read_files(data, formula.variables)
    rows, weights, common = rows[files.weights > 0], files.weights[files.weights > 0], {}
    for expression in formula.covariates:
        value = evaluate(data, expression, rows)
        if len(value.numbers) > 1:
            raise FormulaError(f"{expression.name!r} has several columns. Bounds need plain variables.")
        if isinstance(column := value.column, Factor):
            common[expression.name] = column.codes[rows]
            continue
        common[expression.name] = quantile_groups(column[rows], bins)
        if len(np.unique(column[rows])) > bins:
            data.notes.append(f"{expression.name!r} was cut into at most {bins} groups of about equal size.")
    return _Tables({e.name: _outcome(data, e, rows) for e in formula.outcomes}, common, weights, data.notes)


def frechet_bounds(formula: str, data: Any, *, design: Design | None = None, bins: int = 10) -> pd.DataFrame:
    """The least and the greatest share that each pair of levels of two outcomes can have.

    Parameters
    ----------
    formula : str
        ``"y + z ~ x1 + x2"``: two categorical outcomes, and the common variables, which are fully crossed.
        A ``.`` stands for all columns that every file has.
    data : pandas or polars DataFrame
        Files joined by `stack`.
    design : Design, optional
        Its weights apply to every file that has them.
    bins : int
        A numeric common variable with more values than this is cut into as many quantile groups.

    Returns
    -------
    DataFrame
        For each pair of levels, ``lower`` and ``upper`` given the common variables, the share if the outcomes
        are ``independent`` given them, and ``marginal_lower`` and ``marginal_upper`` without them. The bounds
        are estimates, with no allowance for sampling error. ``attrs["notes"]`` lists any changes to the data.
    """
    tables = _read(data, formula, design, bins)
    cell = combine_codes(list(tables.common.values()))
    given, plain = joint_bounds(cell, *tables.yz), joint_bounds(np.zeros_like(cell), *tables.yz)
    columns = {"lower": given.lower, "independent": given.independent, "upper": given.upper}
    columns |= {"marginal_lower": plain.lower, "marginal_upper": plain.upper}
    index = pd.MultiIndex.from_product(
        [f.levels for f in tables.outcomes.values()], names=list(tables.outcomes)
    )
    bounds = pd.DataFrame({name: shares.ravel() for name, shares in columns.items()}, index)
    if given.unmatched:
        tables.notes.append(
            f"Cells that lack one outcome hold {given.unmatched:.1%} of the population, and widen the bounds."
        )
    rows_per_cell = min(np.count_nonzero(codes >= 0) for codes in tables.yz[:2]) / (cell.max() + 1)
    if rows_per_cell < FEW_ROWS:
        tables.notes.append(f"With {rows_per_cell:.1f} rows to a cell, chance alone narrows the bounds.")
    bounds.attrs["notes"] = tables.notes
    return bounds


def rank_common_variables(
    formula: str, data: Any, *, design: Design | None = None, bins: int = 10, random_state: RandomState = 0
) -> pd.DataFrame:
    """Order the common variables by how much each narrows the Fréchet bounds, given those before it.

    Parameters
    ----------
    formula, data, design, bins
        As for `frechet_bounds`.
    random_state : int or numpy.random.Generator
        For the shuffled copies that show how much a variable narrows the bounds by chance.

    Returns
    -------
    DataFrame
        The variables, best first. ``width`` is the mean width of the bounds given a variable and those before
        it, which make up ``cells`` cells. ``gain`` is how much narrower that is than with the variable
        shuffled. ``alone`` is the width given that variable only, and ``attrs["marginal_width"]`` the width
        given none. Variables are ``chosen`` while they gain 1% of that; each of the rest is shown as if it
        came right after the chosen ones.
    """
    tables = _read(data, formula, design, bins)
    names, columns = list(tables.common), list(tables.common.values())
    steps = rank_variables(np.random.default_rng(random_state), columns, *tables.yz)
    index = labels([names[step.variable] for step in steps], "variable")
    ranking = pd.DataFrame(steps, index).drop(columns="variable")
    ranking["alone"] = [mean_width(combine_codes([columns[step.variable]]), *tables.yz) for step in steps]
    ranking.attrs = {
        "marginal_width": mean_width(np.zeros_like(columns[0], np.intp), *tables.yz),
        "notes": tables.notes,
    }
    return ranking
