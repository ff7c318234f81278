"""A self-selected sample, split into waves or groups, each with the population that it stands for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.matching.points import combine_codes
from surveyblend.core.pattern_mixture.patterns import Target
from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.core.variance import SampleDesign
from surveyblend.spec.data import Data
from surveyblend.spec.encoder import learn_encoder
from surveyblend.spec.formula import Formula
from surveyblend.spec.messages import counted, listed
from surveyblend.spec.model import Sample, compile_model
from surveyblend.spec.population import Population
from surveyblend.spec.targets import Targets

MAX_GROUPS = 1000

Key = tuple[Any, ...]


class Group(NamedTuple):
    key: Key
    sample: Sample


class Selected:
    """The nonprobability rows of a frame, against a `Population` or the frame's reference rows.

    Where the population or the reference has a ``by`` column too, a group stands for its own part of it.
    Otherwise, as with waves, each group stands for the whole. If coefficients are wanted, ``formula``
    begins with the terms of ``regression``, and ``terms`` names their columns.
    """

    def __init__(
        self,
        data: Data,
        formula: Formula,
        regression: Formula | None,
        population: Any,
        by: str | Sequence[str] | None,
    ) -> None:
        self.by: tuple[str, ...] = () if by is None else (by,) if isinstance(by, str) else _names(by)
        self._data, self._population = data, population
        self._reference = _reference(data, population)
        self.labels = data.panels or data.labels
        if formula.terms[0]:
            raise FormulaError(f"A pattern-mixture model needs an intercept, which {formula.text!r} removes.")
        if shared := [name for name in self.by if name in formula.variables]:
            raise FormulaError(
                f"{listed(shared)} is constant in each group of by=. Take it out of the formula."
            )
        if taken := [name for name in self.by if name in ("phi", "outcome", "term")]:
            raise ValueError(f"The result tables keep the name {listed(taken)}. Rename that column of by=.")
        if isinstance(population, Mapping) and not self.by:
            raise ValueError("A dict of populations, one for each group, needs by=.")
        if len(self.labels) > 1 and data.design.source not in self.by:
            data.notes.append(
                f"{listed(self.labels)} were pooled. by={data.design.source!r} fits each alone."
            )
        self.model = compile_model(data, formula)
        self.terms: tuple[str, ...] = ()
        if regression:
            rows = np.sort(np.concatenate([sample.rows for sample in self.model.samples.values()]))
            self.terms = learn_encoder(data, regression, rows)[0].names
        self._factors = [data.factor(name) for name in self.by]
        self._targets: dict[Any, tuple[Targets, FloatArray | None]] = {}

        self.rows = np.sort(np.concatenate([self.model.samples[label].rows for label in self.labels]))
        if self.by:
            self.rows = self.rows[self._grouped(self.rows, self.by)]
            if not len(self.rows):
                raise DataError(f"No usable row of {listed(self.labels)} has values of {listed(self.by)}.")
        if self._reference:
            sample = self.model.samples[self._reference]
            self._splits = [
                name
                for name in self.by
                if name != data.design.source and data.present(name)[sample.rows].any()
            ]
            self._survey = sample.where(self._grouped(sample.rows, self._splits))
            data.used[self._reference] = len(self._survey.rows)
            self._note_whole(self._splits)
            if any(data.present(*outcome.variables)[sample.rows].any() for outcome in formula.outcomes):
                data.notes.append(f"Only the covariates of {self._reference!r} were used, not its outcomes.")

    def _grouped(self, rows: IntArray, names: Sequence[str]) -> BoolArray:
        """Which rows have a group. The others are reported."""
        known = self._data.present(*names)[rows]
        if not known.all():
            self._data.notes.append(f"Dropped {self._data.describe(rows[~known])} with no {listed(names)}.")
        return known

    def _note_whole(self, splits: Sequence[str]) -> None:
        if whole := [name for name in self.by if name not in splits]:
            self._data.notes.append(f"Each level of {listed(whole)} stands for the same population.")

    def groups(self) -> Iterator[Group]:
        """Each group's rows, in the order of the levels."""
        X = replace(self.model.samples[self.labels[0]].X, rows=range(len(self._data)))
        members = [self.rows]
        if self.by:
            codes = combine_codes([factor.codes[self.rows] for factor in self._factors])
            sizes = np.bincount(codes)
            if len(sizes) > MAX_GROUPS:
                raise DataError(
                    f"{listed(self.by)} gives {len(sizes):,} groups; the limit is {MAX_GROUPS:,}."
                )
            members = np.split(self.rows[np.argsort(codes, kind="stable")], np.cumsum(sizes)[:-1])
        for rows in members:
            key = tuple(factor.levels[factor.codes[rows[0]]] for factor in self._factors)
            label = ", ".join(f"{name}={level}" for name, level in zip(self.by, key, strict=True))
            label = label or " + ".join(self.labels)
            design = SampleDesign.independent(np.broadcast_to(1.0, len(rows)))
            y = np.broadcast_to(np.nan, len(rows))
            yield Group(key, Sample(label, rows, X.take(rows, repr(label)), y, None, design))

    def answered(self, group: Group, name: str, values: FloatArray) -> Sample:
        """A group's rows that have an outcome. The others count among the non-selected."""
        sample = group.sample._replace(y=values[group.sample.rows])
        known = ~np.isnan(sample.y)
        if not known.any():
            raise DataError(f"{sample.label!r} has no values of {name!r}.")
        if not known.all():
            lost = counted(len(known) - int(known.sum()))
            self._data.notes.append(f"Dropped {lost} of {sample.label!r} with no {name!r}, for that outcome.")
        return sample.where(known)

    def target(self, key: Key, sample: Sample) -> Target:
        """The moments of the population that a group's sample stands for."""
        levels = dict(zip(self.by, key, strict=True))
        if self._reference:
            survey = self._survey
            keep = _matching(self._data, {name: levels[name] for name in self._splits})[survey.rows]
            if not survey.design.weights[keep].any():
                raise DataError(f"{survey.label!r} has no rows with weight for {sample.label!r}.")
            survey = survey.where(keep)
            self.model.require_levels(of=survey, within=sample)
            return Target(*survey.X.moments(survey.design.weights), None, (survey.X, survey.design))
        population = self._population
        if isinstance(population, Mapping):
            part: Any = key if len(key) > 1 else key[0]
            if part not in population:
                raise DataError(f"population has no entry for {part!r}. It has {listed(population)}.")
            population, own = population[part], {}
        else:
            tables = population.tables if isinstance(population, Population) else ()
            names = {name for table in tables for name in table.frame} - {self._data.design.source}
            own = {name: level for name, level in levels.items() if name in names}
            part = tuple(own.values())
            self._note_whole(list(own))
        if part not in self._targets:
            targets = Targets(_part(population, own) if own else population, self.model, self._data)
            if len(self.terms) > 1 and targets.rows is None and population.covariance is None:
                raise DataError(
                    "The population gives no covariances, and the bias of a slope lies in them. Use "
                    "Population.from_frame, from_moments with cov, or stacked reference rows."
                )
            self._targets[part] = targets, None if targets.rows is None else targets.covariance(sample)
        targets, covariance = self._targets[part]
        targets.require_levels(sample)
        return Target(
            targets.mean, targets.covariance(sample) if covariance is None else covariance, targets.size
        )


def _names(by: Any) -> tuple[str, ...]:
    if not isinstance(by, list | tuple) or not all(isinstance(n, str) for n in by) or len(set(by)) < len(by):
        raise ValueError(f"by must be a column's name, or a list of different names, not {by!r}.")
    return tuple(by)


def _reference(data: Data, population: Any) -> str | None:
    """The label of the reference rows, or None if a population takes their place."""
    stacked = data.probability if data.panels else None
    if population is None and stacked is None:
        raise DataError(
            "Nothing is known of the population. Give population=Population.from_margins(...), or add a "
            "reference survey with stack(probability=..., panel=...)."
        )
    if population is not None and stacked:
        raise ValueError(
            f"The rows of {stacked!r} would be ignored beside population=. Give one or the other."
        )
    if population is not None and data.design.columns:
        raise ValueError(
            "The design would be ignored: it describes reference rows, and the selected sample is used "
            "unweighted. Leave it out."
        )
    return stacked


def _matching(data: Data, levels: Mapping[str, Any]) -> BoolArray:
    """Which rows have these levels, however they are spelt."""
    keep = np.ones(len(data), dtype=bool)
    for name, level in levels.items():
        factor = data.factor(name)
        keep &= np.array([*factor.positions_in([level]), -1])[factor.codes] == 0
    return keep


def _part(population: Population, levels: Mapping[str, Any]) -> Population:
    """The part of a population that has some levels."""
    if population.means or not all(set(levels) <= set(table.frame) for table in population.tables):
        raise DataError(
            f"The population's margins do not describe each level of {listed(levels)}. Give joint margins "
            "with it, or a dict with a Population for each group."
        )
    tables = []
    for table in population.tables:
        keep = _matching(Data(table.frame, stacked=False), levels)
        share = float(table.weights[keep].sum() / table.weights.sum())
        if not share:
            raise DataError(f"The population has nobody with {dict(levels)}.")
        tables.append(table._replace(frame=table.frame[keep], weights=table.weights[keep]))
    return replace(population, size=population.size and population.size * share, tables=tuple(tables))
