"""What the three matching estimators share: they are transformers that fill gaps in a stacked frame."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.estimate import Estimate
from surveyblend.core.families import GAUSSIAN
from surveyblend.core.glm import fit_glm
from surveyblend.core.matching.agreement import Agreement, cumulative
from surveyblend.core.matching.fused_means import Files
from surveyblend.core.matrix import Matrix
from surveyblend.core.sampler import Student
from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.estimators.base import Estimator, check_choice
from surveyblend.estimators.matching.diagnostics import compare_files, compare_rows, imputation_error
from surveyblend.estimators.matching.files import numeric_outcomes, read_files, read_formula
from surveyblend.results.idata import Draws
from surveyblend.results.tables import labels
from surveyblend.spec.columns import MOST_CODES, Factor, as_span
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.encoder import Encoder, learn_encoder, refuse_levels
from surveyblend.spec.formula import Formula, variables_of
from surveyblend.spec.frames import as_frame
from surveyblend.spec.messages import counted, listed

CURVE_POINTS = 200


class Matcher(TransformerMixin, Estimator):  # type: ignore[misc]
    """A transformer over a stacked frame, which fills what is missing and keeps what was observed."""

    _left_sides: tuple[str | None, ...] = (None,)  # the code that an outcome may have; None is a plain column

    @abstractmethod
    def _fill(self, data: Data) -> pd.DataFrame:
        """The fused frame."""

    def _read(
        self, data: Data, outcomes: int | None = None, classes: tuple[str, ...] = ()
    ) -> tuple[Formula, IntArray, Files]:
        formula = read_formula(data, self.formula, outcomes, classes)
        for outcome in formula.outcomes:
            if outcome.code not in self._left_sides:
                raise FormulaError(
                    f"{outcome.name!r} is not a column, so it cannot be filled. Compute it first."
                )
        self._frame, self._design = data.frame, data.design
        self._outcomes = variables_of(formula.outcomes)
        self._common = tuple(dict.fromkeys([*formula.variables, *classes]))
        rows, files = read_files(data, self._common)
        if len(rows) < len(data):
            data.notes.append(
                "Rows that lack a common variable stay in the fused file, with their gaps unfilled."
            )
        return formula, rows, files

    def _data(self, X: Any = None) -> Data:
        """Other data, which need no source column, or by default the fitted data."""
        self._check_fitted()
        frame = self._frame if X is None else as_frame(X)
        design = self._design if self._design.source in frame else replace(self._design, source=Design.source)
        return Data(frame, design, label="new data")

    def _gaps(self, data: Data, name: str) -> BoolArray:
        return ~data.present(name) if name in data.frame else np.ones(len(data), dtype=bool)

    def _warn_of_unfilled(self, data: Data, stacklevel: int = 3) -> None:
        stuck = ~data.present(*self._common)
        if (
            stuck.any()
            and (stuck := stuck & np.any([self._gaps(data, y) for y in self._outcomes], axis=0)).any()
        ):
            causes = listed(name for name in self._common if not data.present(name)[stuck].all())
            warnings.warn(
                f"Kept with unfilled gaps: {data.describe(np.flatnonzero(stuck))}, for want of {causes}. "
                "Impute the common variables first, or match on fewer.",
                stacklevel=stacklevel,
            )

    def transform(self, X: Any) -> pd.DataFrame:
        """The frame with its gaps filled. Its rows, index and observed values stay as they are.

        Parameters
        ----------
        X : pandas or polars DataFrame
            The fitted frame, or any with the common variables. An outcome that it lacks is added. A row
            that lacks a common variable is kept unfilled, with a warning.
        """
        data = self._data(as_frame(X))
        self._warn_of_unfilled(data, stacklevel=4)  # scikit-learn wraps this method
        return self._fill(data)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The columns of the fused file."""
        self._check_fitted()
        return np.asarray(self._frame.columns, dtype=object)

    def score(self, X: Any, y: Any = None) -> float:
        """How well the common variables alone predict the outcomes that ``X`` has. Higher is better.

        It is the mean over the outcomes of one less the standardised ASD, which for categories is the share
        of right values. Score rows that were not fitted.
        """
        truth = self._data(X).frame
        names = [name for name in self._outcomes if name in truth]
        fused = self._fill(self._data(truth.drop(columns=names)))
        errors = imputation_error(
            truth[names].assign(**dict.fromkeys(names, np.nan)), fused, truth, standardize=True
        )
        return float(1 - errors["asd"].mean())

    def agreement(self) -> pd.DataFrame:
        """`compare_files` for the common variables of the fit."""
        return compare_files(self._data().frame, self._common, design=self._design)

    def _sides(self, fused: Any) -> tuple[Data, dict[str, tuple[IntArray, IntArray]], FloatArray]:
        """A fused file, each outcome's observed and imputed rows in it, and the rows' weights."""
        data = self._data()
        filled = self._data(self._fill(data) if fused is None else fused)
        if len(filled) != len(data):
            raise DataError(f"fused has {counted(len(filled))}, but the fitted frame has {len(data):,}.")
        gaps = {name: self._gaps(data, name) for name in self._outcomes}
        sides: dict[str, tuple[IntArray, IntArray]] = {
            y: (np.flatnonzero(~gap), np.flatnonzero(gap & filled.present(y))) for y, gap in gaps.items()
        }
        return filled, sides, read_files(data)[1].weights

    def margins(self, fused: Any = None) -> pd.DataFrame:
        """How well each outcome's imputed values agree with its observed ones.

        Parameters
        ----------
        fused : DataFrame, optional
            A completed version of the fitted frame, such as one from ``impute``. By default, `transform`.

        Returns
        -------
        DataFrame
            The measures of `compare_files`, with the observed values first. There is no test, since the two
            samples are not independent.
        """
        filled, sides, weights = self._sides(fused)
        records = [compare_rows(filled, name, *rows, weights) for name, rows in sides.items()]
        return pd.DataFrame(records, labels(self._outcomes, "outcome"), Agreement._fields).drop(
            columns="p_value"
        )

    def distribution(self, outcome: str | None = None, fused: Any = None) -> pd.DataFrame:
        """An outcome's ``observed`` and ``imputed`` shares: by level, or cumulative for numbers.

        Parameters
        ----------
        outcome : str, optional
            By default the last in the formula.
        fused : DataFrame, optional
            As for `margins`.
        """
        filled, sides, weights = self._sides(fused)
        name = self._outcomes[-1] if outcome is None else outcome
        check_choice("outcome", name, self._outcomes)
        if not all(weights[rows].any() for rows in sides[name]):
            raise DataError(f"No value of {name!r} was imputed.")
        column = filled.column(name, as_labels=True)
        if isinstance(column, Factor) or len(np.unique(column)) <= MOST_CODES:
            column = filled.factor(name)
            index = pd.CategoricalIndex(column.levels, column.levels, name=name)
            shares = [column.counts(rows, weights[rows]) / weights[rows].sum() for rows in sides[name]]
        else:
            grid = np.unique(column[np.concatenate(sides[name])])
            grid = grid[np.unique(np.linspace(0, len(grid) - 1, CURVE_POINTS).astype(int))]
            index = pd.Index(grid, name=name)
            shares = [cumulative(column[rows], weights[rows], grid) for rows in sides[name]]
        return pd.DataFrame({"observed": shares[0], "imputed": shares[1]}, index)


class Regressed(NamedTuple):
    """The usable rows, and each outcome's least-squares fit on those that have it."""

    encoder: Encoder
    X: Matrix
    outcomes: FloatArray
    coef: FloatArray


def regress(data: Data, formula: Formula, rows: IntArray, weights: FloatArray, spare: int) -> Regressed:
    """Regress each outcome on the common variables. It needs ``spare`` rows more than there are terms."""
    if formula.terms[0]:
        raise FormulaError(f"{formula.text!r} has no intercept, which matching needs.")
    encoder, (X, _, values) = learn_encoder(data, formula, rows)
    names = tuple(outcome.name for outcome in formula.outcomes)
    outcomes, coef = numeric_outcomes(data, names)[as_span(rows)], np.empty((X.shape[1], len(names)))
    for j, name in enumerate(names):
        at, where = np.flatnonzero(~np.isnan(outcomes[:, j]) & (weights > 0)), f"the sample with {name!r}"
        if len(at) < X.shape[1] + spare:
            raise DataError(
                f"{name!r} is known in {counted(len(at), 'usable row')}, and {X.shape[1]} terms need "
                f"{X.shape[1] + spare}. Use a simpler formula or more rows."
            )
        for expression, value in values.items():
            if value.factor:
                lacking = value.factor.counts(rows[at]) == 0
                refuse_levels(expression.name, value.factor, lacking, rows, weights, "the files", where)
        y = outcomes[at, j]
        if y.min() == y.max():
            raise DataError(f"{name!r} is constant: it is {y[0]:g} in all {data.describe(rows[at])}.")
        if np.isin(y, (y.min(), y.max())).all():
            data.notes.append(
                f"{name!r} is {y.min():g} or {y.max():g}, and is modelled as a number on that scale."
            )
        coef[:, j] = fit_glm(X.take(at, where), y, GAUSSIAN, weights[at]).coef
    return Regressed(encoder, X, outcomes, coef)


def with_numbers(data: Data, names: tuple[str, ...], rows: IntArray, values: FloatArray) -> pd.DataFrame:
    """The frame with the gaps of some rows filled from ``values`` (row, outcome)."""
    fused, known = data.frame.copy(deep=False), numeric_outcomes(data, names)
    for name, column, imputed in zip(names, known.T, values.T, strict=True):
        gaps = np.isnan(column[rows])
        if gaps.any() or name not in fused:
            column[rows[gaps]] = imputed[gaps]
            fused[name] = column
    return fused


def mean_draws(
    rng: np.random.Generator, means: Estimate, names: Sequence[str], shape: tuple[int, int]
) -> Draws:
    """Draws of the sampling distribution of a fused file's means."""
    mu = Student(means.value, means.covariance, float(np.min(means.df))).draw(rng, shape)
    return Draws({"mu": mu}, {"mu": ["outcome"]}, {"outcome": names}, design_based=True)
