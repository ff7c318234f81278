"""Studies on a real survey: what would a smaller probability sample have given?"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from surveyblend.core.errors import DataError
from surveyblend.core.types import IntArray
from surveyblend.estimators.base import Estimator, check_count
from surveyblend.estimators.population.base import PopulationEstimator
from surveyblend.estimators.population.survey_mean import SurveyMean
from surveyblend.estimators.regression.survey import SurveyRegression
from surveyblend.spec.columns import read_numbers
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.studies.scenarios import expand
from surveyblend.studies.simulation import simulate
from surveyblend.studies.study import innermost, named_estimators

REGRESSIONS = {"SurveyRegression", "BlendedRegression", "VendorAverage"}
MEANS = {"SurveyMean", "Calibration", "PropensityWeighting", "MassImputation", "DoublyRobust", "BlendedMean"}


def subsample(
    estimators: Mapping[str, Any],
    data: Any,
    sizes: int | Iterable[int],
    truth: Any = None,
    *,
    replace: bool = False,
    replications: int = 100,
    **settings: Any,
) -> pd.DataFrame:
    """Score estimators on nested subsamples of a real probability sample.

    Each replication shuffles the probability rows and keeps the first ``n``, so each smaller sample lies
    inside the larger ones. Strata keep their shares, weights are raised to stand for the rows left out,
    and nonprobability samples stay whole.

    Parameters
    ----------
    estimators : dict
        Estimators by name. Their ``design`` says which rows are the probability sample.
    data : pandas or polars DataFrame
        The real samples, joined by `stack`.
    sizes : int or list of int
        Numbers of probability rows to keep, counted before rows with missing values are dropped.
    truth : pandas.Series, dict or estimator, optional
        The true values, or an estimator whose fit to all of ``data`` stands for them. The default is
        `SurveyRegression` or `SurveyMean` on the whole probability sample, where the estimators share a
        regression formula or the outcomes of a mean.
    replace : bool, default False
        Draw with replacement. Without it, a subsample's variance about the whole sample is only
        1 − n/N times that of a fresh survey, which flatters the probability-only estimator.
    replications : int, default 100
        Shuffles of the probability sample.
    **settings
        ``level``, ``report``, ``baseline``, ``n_jobs``, ``random_state``, ``checkpoint`` and
        ``progress``, as in `simulate`.

    Returns
    -------
    pandas.DataFrame
        The table of `simulate`, indexed by ``n``, ``estimator`` and ``term``.
    """
    models = list(named_estimators(estimators).values())
    whole = Data(data, _shared_design(models))
    label = whole.require_probability(or_only=True)
    whole.sample_design(label)  # Faults in the design's columns stop the study here, not in every fit.
    rows, cells = whole.rows(label), expand({"n": sizes})
    for cell in cells:
        check_count("Each of sizes", cell["n"])
        if cell["n"] > len(rows):
            raise DataError(f"sizes asks for {cell['n']:,} rows, but {label!r} has {len(rows):,}.")
    frame = _with_declared_events(whole, models)
    if truth is None:
        truth = _probability_only(models, whole.design)
    if hasattr(truth, "get_params"):
        truth = _fitted_truth(clone(truth).fit(frame), frame, settings.get("report"))
    strata = whole.factor(whole.design.strata).used(rows).codes[rows] if whole.design.strata else 0 * rows
    others = np.flatnonzero(~whole.mask(label))
    generate = NestedSamples(frame, whole.design, rows, strata, others, replace)
    return simulate(estimators, generate, truth, scenarios=cells, replications=replications, **settings)


def _fitted_truth(model: Any, frame: pd.DataFrame, report: Any) -> pd.Series:
    """The whole sample's estimates, from the same table that the subsamples will give."""
    if isinstance(report, Mapping):
        raise ValueError("With a report for each estimator, give truth= as values.")
    truth = (report(model, frame) if report else innermost(model).summary())["estimate"]
    for term in truth.index:
        if re.search(r"\b(scale|center|poly|bs|cr|cc)\(", str(term)):
            raise ValueError(
                f"{term!r} is learnt anew in each fit, so it has no fixed truth. Compute the column first."
            )
    return truth


def _with_declared_events(whole: Data, models: list[Any]) -> pd.DataFrame:
    """Declare both levels of outcomes coded 1/2, or a subsample of 1s alone would take 1 for the event."""
    means = [
        m for m in models if isinstance(m, PopulationEstimator) and getattr(m, "family", "auto") == "auto"
    ]
    names = [e.name for m in means for e in whole.formula(m.formula).outcomes if e.code is None]
    coded = [n for n in names if len(means) == len(models) and set(whole.series(n).dropna()) == {1, 2}]
    return whole.frame.astype(dict.fromkeys(coded, "category"))


@dataclass(frozen=True, eq=False)
class NestedSamples:
    """Draws subsamples. They are nested because every size of a replication gets the same random numbers."""

    frame: pd.DataFrame
    design: Design
    rows: IntArray
    strata: IntArray
    others: IntArray
    replace: bool

    def __call__(self, rng: np.random.Generator, n: int) -> pd.DataFrame:
        size = np.bincount(self.strata)
        start = size.cumsum() - size
        shuffled = rng.permutation(len(self.rows))
        shuffled = shuffled[np.argsort(self.strata[shuffled], kind="stable")]
        stratum = self.strata[shuffled]
        # Each stratum's rows queue at even spacing, so every head of the queue is proportionally allocated.
        turn = (np.arange(len(stratum)) - start[stratum] + rng.random(len(size))[stratum]) / size[stratum]
        if self.replace:
            shuffled = shuffled[start[stratum] + rng.integers(size[stratum])]
        chosen = np.argpartition(turn, n - 1)[:n]
        kept = stratum[chosen]
        share = np.r_[np.bincount(kept)[kept] / size[kept], np.ones(len(self.others))]
        positions = np.r_[self.rows[shuffled[chosen]], self.others]
        order = np.argsort(positions, kind="stable")
        return self._reweighted(self.frame.take(positions[order]).reset_index(drop=True), share[order])

    def _reweighted(self, sample: pd.DataFrame, share: np.ndarray) -> pd.DataFrame:
        design = self.design
        for name in filter(None, (design.weights, *(design.replicates or ()))):
            sample[name] = read_numbers(sample[name]) / share
        if design.fpc and not design.psu and np.nanmax(fractions := read_numbers(sample[design.fpc])) <= 1:
            sample[design.fpc] = fractions * share
        return sample


def _shared_design(models: list[Any]) -> Design | None:
    """The one design that the estimators name, wherever they sit in a pipeline or a search."""
    designs = {
        value for model in models for value in model.get_params().values() if isinstance(value, Design)
    }
    if len(designs) > 1:
        raise ValueError(f"The estimators must share one design, but have {sorted(map(repr, designs))}.")
    return designs.pop() if designs else None


def _probability_only(models: list[Any], design: Design | None) -> Estimator:
    """The design-based estimator of what all the models estimate."""
    kinds, formula = {type(model).__name__ for model in models}, str(getattr(models[0], "formula", ""))
    if kinds <= REGRESSIONS and len({(one.formula.replace(" ", ""), one.family) for one in models}) == 1:
        return SurveyRegression(formula, family=models[0].family, design=design)
    if kinds <= MEANS and len({one.formula.replace(" ", "").partition("~")[0] for one in models}) == 1:
        return SurveyMean(formula.partition("~")[0] + "~ 1", design=design)
    raise ValueError(
        "There is a default truth only for regressions with one formula and family, or for means of the "
        "same outcomes. Give truth= the values, or an estimator to fit to the whole sample."
    )
