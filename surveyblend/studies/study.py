"""One replication of a study: draw the data, fit each estimator, and keep the numbers."""

import re
import zlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.studies.records import Fit, Replication
from surveyblend.studies.scenarios import Scenario

Estimators: TypeAlias = Mapping[str, Any] | Callable[..., Mapping[str, Any]]
Truth: TypeAlias = pd.Series | Mapping[Any, float] | Callable[..., Any] | None
Report: TypeAlias = Callable[[Any, Any], pd.DataFrame]


@dataclass(frozen=True)
class Study:
    """All that a worker needs to run any replication. Each list has an entry for each scenario."""

    scenarios: list[Scenario]
    estimators: list[dict[str, Any]]
    truths: list[dict[Hashable, float] | None]
    generate: Callable[..., Any]
    reports: dict[str, Report]
    level: float
    seed: int

    def run(self, scenario: int, number: int) -> Replication:
        """Run one replication. Its random numbers depend on the seed and on `number` alone."""
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(number,)))
        try:
            data = self.generate(rng, **self.scenarios[scenario])
        except Exception as error:
            error.add_note(f"Raised by generate in replication {number} of {self.scenarios[scenario]}.")
            raise
        truth = self.truths[scenario]
        if isinstance(data, tuple) != (truth is None):
            raise ValueError("Give the truth once: as truth=, or by returning (data, truth) from generate.")
        if truth is None:
            data, truth = data[0], true_values(data[1])
        fits = {
            name: self._fit(name, estimator, data, truth, number)
            for name, estimator in self.estimators[scenario].items()
        }
        return Replication(scenario, number, {term_label(term): value for term, value in truth.items()}, fits)

    def _fit(self, name: str, estimator: Any, data: Any, truth: dict[Hashable, float], number: int) -> Fit:
        # Seeded by name, so that adding or removing an estimator leaves the others' results alone.
        stream = np.random.SeedSequence(self.seed, spawn_key=(number, zlib.crc32(name.encode())))
        model = clone(estimator)
        keys = [key for key in model.get_params() if key.rpartition("__")[2] == "random_state"]
        model.set_params(**dict(zip(keys, stream.generate_state(len(keys)).tolist(), strict=True)))
        try:
            model.fit(data)
            report = self.reports.get(name)
            table = report(model, data) if report else innermost(model).summary(level=self.level)
        except (FormulaError, MemoryError):  # faults of the study or the machine, not of this sample
            raise
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return _rows(name, table, truth)

    def describe(self) -> dict[str, Any]:
        """The settings by which a checkpoint knows this study."""
        return {
            "random_state": self.seed,
            "level": self.level,
            "scenarios": self.scenarios,
            "estimators": [{name: _settings(e) for name, e in cell.items()} for cell in self.estimators],
        }


def named_estimators(estimators: Any) -> dict[str, Any]:
    """Check a dict of estimators."""
    if not isinstance(estimators, Mapping) or not estimators:
        raise TypeError("estimators must be a dict such as {'blended': sb.BlendedRegression('y ~ x')}.")
    for name, estimator in estimators.items():
        if not isinstance(name, str):
            raise TypeError(f"The names of the estimators must be text, but found {name!r}.")
        if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
            raise TypeError(f"{name!r} must be an estimator such as sb.SurveyRegression('y ~ x').")
    return dict(estimators)


def true_values(truth: Any) -> dict[Hashable, float]:
    """Check the true value of each term."""
    if not isinstance(truth, pd.Series | Mapping) or len(truth) == 0:
        raise TypeError("The truth must be a Series or a dict, with a value for each term to be scored.")
    values = {term: float(value) for term, value in truth.items()}
    if len(values) < len(truth):
        raise DataError("The truth names a term more than once. Give each term one value.")
    if bad := [term for term, value in values.items() if not np.isfinite(value)]:
        raise DataError(f"The truth is missing or infinite for {bad}. Leave those terms out.")
    return values


def _rows(name: str, table: Any, truth: dict[Hashable, float]) -> Fit:
    if not isinstance(table, pd.DataFrame) or "estimate" not in table.columns:
        raise TypeError(f"The table of {name!r} must be a DataFrame with an 'estimate' column.")
    position = {term: i for i, term in enumerate(table.index)}
    if len(position) < len(table):
        raise ValueError(f"The table of {name!r} repeats a row label. Use pd.concat with keys.")
    found = [term for term in truth if term in position]
    if not found:
        raise DataError(
            f"The truth names {list(truth)}, but the table of {name!r} has the rows {list(position)}. "
            "Label the truth as the table is labelled."
        )
    # A scored factor's other levels are kept too, since a lost one may have been the baseline.
    factors = tuple(f"{name}[T." for term in found for name in re.findall(r"^(.*?)\[T\.", str(term)))
    found += [term for term in position if str(term).startswith(factors) and term not in truth]
    numbers = table.select_dtypes(["number", "bool"])
    values = numbers.to_numpy(float, na_value=np.nan).tolist()
    columns = [str(column) for column in numbers.columns]
    return {term_label(term): dict(zip(columns, values[position[term]], strict=True)) for term in found}


def term_label(term: Hashable) -> str:
    return " / ".join(map(str, term)) if isinstance(term, tuple) else str(term)


def innermost(model: Any) -> Any:
    """The estimator at the end of a pipeline, or the one that a grid search chose."""
    if isinstance(model, Pipeline):
        return innermost(model[-1])
    return innermost(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def _settings(estimator: Any) -> str:
    """The estimator as text that is the same in every process: no line breaks or memory addresses."""
    return " ".join(re.sub(r" at 0x\w+", "", estimator.__repr__(N_CHAR_MAX=10**6)).split())
