"""A `Population` read as the means and covariances of a model's columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.calibration import calibrate
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.spec.columns import Factor, as_span
from surveyblend.spec.data import Data
from surveyblend.spec.encoder import Block, cross, refuse_levels
from surveyblend.spec.formula import variables_of
from surveyblend.spec.messages import listed, suggestion
from surveyblend.spec.model import Model, Sample
from surveyblend.spec.population import Cells, Population

LABEL = "the population"


class Rows(NamedTuple):
    X: Matrix
    weights: FloatArray


class Targets:
    """The population's figures for every column of a model, the intercept included.

    Attributes
    ----------
    mean : array
    size : float or None
    rows : Rows or None
        The population's own model matrix and weights, where one table holds all the variables.
    """

    def __init__(self, population: Population, model: Model, data: Data) -> None:
        if not isinstance(population, Population):
            raise ValueError(
                f"population must be a surveyblend.Population, not {type(population).__name__}. "
                "Make one with Population.from_margins or Population.from_frame."
            )
        self._population, self._model, self._notes = population, model, data.notes
        self.size = population.size
        self.rows: Rows | None = None
        self._levels: list[tuple[str, Factor, IntArray, Cells]] = []
        self._averaged: list[str] = []  # numeric columns of whose margin only the mean is used
        known = {**population.means, "Intercept": 1.0}
        chosen: dict[int, list[Block]] = {}
        for block in filter(None, model.encoder.blocks):
            needed = set(variables_of([coding.expression for coding in block]))
            fitting = [k for k, table in enumerate(population.tables) if needed <= set(table.frame)]
            if fitting:
                chosen.setdefault(fitting[0], []).append(block)
        for position, table in enumerate(population.tables):
            if (
                position in chosen
                and len(chosen) > 1
                and (means := self._plain_margin(table, chosen[position]))
            ):
                known |= means
            elif position in chosen:
                rows = self._encode(table, ((), *chosen[position]))
                known |= zip(
                    rows.X.names, rows.X.weighted_sum(rows.weights / rows.weights.sum()), strict=True
                )
                if set(rows.X.names) >= set(model.terms):
                    self.rows = (
                        self._encode(table, model.encoder.blocks) if rows.X.names != model.terms else rows
                    )
            elif table.is_margin:
                self._notes.append(
                    f"The margin of {listed(table.frame)} is not in the formula, and was not used."
                )
        if population.totals:
            self.size = self.size or self._implied_size()
            known |= {name: total / self.size for name, total in population.totals.items()}
        self._check_known(known)
        self._check_used({**population.means, **population.totals})
        self.mean: FloatArray = np.array([known[name] for name in model.terms])

    def _check_known(self, known: dict[str, float]) -> None:
        if not (lacking := [name for name in self._model.terms if name not in known]):
            return
        population = self._population
        given = [
            *population.means,
            *population.totals,
            *(n for table in population.tables for n in table.frame),
        ]
        absent = (
            [name for name in self._model.encoder.variables if name not in given] if population.tables else []
        )
        if population.tables and not absent and ":" in lacking[0]:
            hint = "An interaction needs a joint margin, keyed by a tuple of columns."
        else:
            lacking, hint = absent or lacking, suggestion((absent or lacking)[0], given)
        raise DataError(
            f"The population has no figure for {listed(lacking)}, which the formula needs. {hint}"
        )

    def _check_used(self, figures: dict[str, float]) -> None:
        """A figure for a level that the sample lacks would otherwise pass to the baseline."""
        unused = [name for name, value in figures.items() if name not in (*self._model.terms, "Intercept")]
        prefixes = tuple(f"{name}[T." for name in self._model.factors)
        if levels := [n for n in unused if n.startswith(prefixes) and "]:" not in n and figures[n]]:
            raise DataError(
                f"The population has a figure for {listed(levels)}, and the model has no such column. Either "
                "the sample lacks that level, or its baseline is another. Merge the level, or reorder them."
            )
        if unused:
            self._notes.append(f"The population's figure for {listed(unused)} was not used.")

    def require_factors(self) -> None:
        """Raise an error if a margin gives shares that weights for a numeric column would not meet."""
        if self._averaged:
            name = self._averaged[0]
            raise FormulaError(
                f"The population gives a share for each value of {name!r}, which is numeric. To meet every "
                f"share, write C({name}). To meet only the mean, write I({name})."
            )

    def _implied_size(self) -> float:
        """The size that totals give where the columns hold a full set of dummies."""
        X, totals = next(iter(self._model.samples.values())).X, self._population.totals
        loadings = linalg.solve(X.gram(), X.weighted_sum(np.ones(len(X))))
        if not np.allclose(X @ loadings, 1) or not set(X.names) <= set(totals):
            self._check_known({**totals, "Intercept": 1.0})
            raise DataError("These totals do not give the population's size. Add size=, or 'Intercept'.")
        return float(loadings @ [totals[name] for name in X.names])

    def _plain_margin(self, table: Cells, blocks: list[Block]) -> dict[str, float]:
        """The means from a margin that lists one factor's levels as the sample spells them.

        That is the usual case, and it needs no cleaning or encoding. Any other gives nothing.
        """
        if not table.is_margin or list(map(len, blocks)) != [1]:
            return {}
        expression, names, contrasts = blocks[0][0]
        if expression.code or contrasts is None or not table.weights.all():
            return {}
        given, levels = table.frame[expression.name].tolist(), self._model.encoder.levels[expression]
        if set(given) != set(levels):
            return {}
        position = {level: k for k, level in enumerate(levels)}
        codes = np.array([position[level] for level in given])
        self._levels.append((expression.name, Factor(codes, levels), np.arange(len(codes)), table))
        return dict(zip(names, table.weights @ contrasts[codes], strict=True))

    def _encode(self, table: Cells, blocks: tuple[Block, ...]) -> Rows:
        encoder = self._model.encoder
        encoder = replace(encoder, blocks=blocks, formula=encoder.formula._replace(offsets=()))
        data = Data(table.frame, label=LABEL, stacked=False)
        rows = data.complete_rows(LABEL, encoder.variables)
        if table.is_margin and len(rows) < len(data):
            raise DataError(
                f"The margin of {listed(table.frame)} has a blank level. Name it, or leave it out."
            )
        rows = rows[table.weights[rows] > 0]
        X, _, values = encoder.encode(data, rows, table.weights[rows])
        self._notes += data.notes
        for term in encoder.formula.terms:
            crossed = {e.name: factor for e in term if e in values and (factor := values[e].factor)}
            if (name := ":".join(crossed)) in self._model.factors:
                self._levels.append((name, cross(list(crossed.values())), rows, table))
        if table.is_margin:
            plain = [e.name for e in values if e.code is None and not values[e].factor]
            self._averaged += [name for name in plain if table.frame[name].nunique() > 2]
        return Rows(replace(X, label=LABEL), table.weights[rows])

    def require_levels(self, sample: Sample, both_ways: bool = False) -> None:
        """Raise an error if the sample lacks a level of the population; ``both_ways``, also the reverse."""
        for name, theirs, rows, table in self._levels:
            ours, weights = self._model.factors[name], table.weights[rows]
            lacking = ~ours.seen(as_span(sample.rows), sample.design.weights)
            refuse_levels(name, theirs, lacking, rows, weights, LABEL, repr(sample.label))
            if both_ways:
                unlisted = ~theirs.seen(rows)
                refuse_levels(name, ours, unlisted, sample.rows, None, repr(sample.label), LABEL)

    def covariance(self, sample: Sample) -> FloatArray:
        """The columns' covariance, with divisor N. If the population has none, that of the raked sample."""
        given, terms = self._population.covariance, list(self._model.terms)
        if self.rows is not None:
            return self.rows.X.moments(self.rows.weights)[1]
        if given is not None:
            return np.asarray(given.reindex(index=terms, columns=terms, fill_value=0.0), dtype=float)
        self._notes.append("The population gives no covariances. They are those of the sample, raked to it.")
        base = sample.design.weights
        return sample.X.moments(calibrate(sample.X, base / base.sum(), self.mean).weights)[1]
