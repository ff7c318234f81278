"""The checks and separate fits that come before any averaging of vendors."""

import math
from numbers import Real
from typing import Any

import numpy as np

from surveyblend.core.errors import DataError
from surveyblend.core.families import GAUSSIAN
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.core.vendors.fits import Reference, Rows, Vendors
from surveyblend.core.vendors.weights import assign_folds
from surveyblend.estimators.base import check_choice, check_count
from surveyblend.spec.data import Data
from surveyblend.spec.messages import counted, listed
from surveyblend.spec.model import Model, Sample
from surveyblend.spec.population import Population
from surveyblend.spec.targets import Targets

METHODS = ("simple", "cost", "lasso", "lasso_select")
LASSO_METHODS = METHODS[2:]
MAX_VENDORS = 100
MAX_FOLDS = 100


def check_settings(settings: dict[str, Any]) -> None:
    method, penalty = settings["method"], settings["penalty"]
    check_choice("family", settings["family"], ("gaussian", "binomial", "poisson"))
    check_choice("method", method, METHODS)
    check_choice("scale", settings["scale"], ("link", "response"))
    if not isinstance(settings["folds"], str):
        check_count("folds", settings["folds"], 3)
    is_number = isinstance(penalty, Real) and not isinstance(penalty, bool) and 0 <= float(penalty) < math.inf
    if not is_number and not (isinstance(penalty, str) and penalty in ("min", "1se", "cp")):
        raise ValueError(
            f"penalty must be 'min', '1se', 'cp' or a finite number, 0 or more, not {penalty!r}."
        )
    if penalty == "cp" and settings["scale"] != "link":
        raise ValueError("penalty='cp' needs scale='link'.")
    if method == "cost" and settings["costs"] is None:
        raise ValueError("method='cost' needs costs, as in costs={'a': 5000, 'b': 8000}.")
    for name, default in {"penalty": "min", "folds": 10, "scale": "link"}.items():
        if method not in LASSO_METHODS and settings[name] != default:
            raise ValueError(f"method={method!r} would ignore {name}. It is for {listed(LASSO_METHODS)}.")


def vendor_names(data: Data) -> tuple[str, ...]:
    names = data.require_panels()
    if len(names) > MAX_VENDORS:
        raise DataError(f"{data.design.source!r} names {len(names):,} vendors. The limit is {MAX_VENDORS}.")
    return names


def _rows(sample: Sample) -> Rows:
    return Rows(sample.X, sample.y, sample.offset, sample.design)


def fit_vendors(model: Model, names: list[str], notes: list[str]) -> Vendors:
    try:
        vendors = Vendors.fit([_rows(model.samples[name]) for name in names], model.outcome.family)
    except DataError:  # an absent level shows as a singular fit, and is better named as what it is
        for name in names:
            for other in sorted(model.samples):
                model.require_levels(of=model.samples[other], within=model.samples[name])
        raise
    for name, original in zip(names, vendors.original, strict=True):
        if name != names[original]:
            notes.append(
                f"{name!r} holds the same rows as {names[original]!r}. Both are averaged, but they count as "
                "one vendor in the intervals, and share one LASSO weight equally."
            )
    return vendors


def fit_reference(sample: Sample, model: Model, notes: list[str]) -> Reference:
    reference = Reference.fit(_rows(sample), model.outcome.family)
    if reference.unknown.size:
        unknown = np.isinf(reference.variance(Matrix.of(np.eye(len(model.terms)))))
        notes.append(
            f"{sample.label!r} cannot estimate {listed(np.array(model.terms)[unknown].tolist())}: it lacks a "
            "level or a column's variation. Their intervals rest on the vendors alone."
        )
    if reference.near_zero:
        notes.append(
            f"The mean fitted value, {reference.mean_fitted:.3g}, is near zero, so the RRMSE means nothing "
            "and is NaN. Use the RMSE."
        )
    return reference


def check_enough_vendors(vendors: Vendors, reference: Reference | None, names: list[str]) -> None:
    if len(vendors.distinct) > 1 or (reference and not reference.unknown.size):
        return
    found = f"{listed(names)} hold the same rows" if len(names) > 1 else f"{names[0]!r} is the only vendor"
    raise DataError(
        f"{found}, so there is nothing to average and no measure of its bias. Stack a second vendor or a "
        "probability sample that has every level, or fit it alone with SurveyRegression."
    )


def read_folds(data: Data, folds: int | str, sample: Sample, reference: Reference, seed: int) -> IntArray:
    """Each reference row's fold, dealt at random or read from a column."""
    if not isinstance(folds, str):
        if folds > MAX_FOLDS:
            raise ValueError(f"folds is limited to {MAX_FOLDS}.")
        dealt = assign_folds(np.random.default_rng(seed), reference, folds)
        if dealt.max() + 1 < folds:
            data.notes.append(f"{sample.label!r} has rows or PSUs for {dealt.max() + 1} folds, not {folds}.")
        return dealt
    codes = data.factor(folds).codes[sample.rows]
    if missing := int((codes < 0).sum()):
        raise DataError(f"{folds!r} is missing in {counted(missing)} of {sample.label!r}. Give each a fold.")
    found, dealt = np.unique(codes, return_inverse=True)
    if not 3 <= len(found) <= MAX_FOLDS:
        raise DataError(
            f"{folds!r} must name 3 to {MAX_FOLDS} folds in {sample.label!r}, not {len(found):,}."
        )
    return dealt


def population_rows(population: Population, model: Model, data: Data) -> tuple[Matrix, FloatArray]:
    """The population's covariates and their weights. A linear model needs only their means."""
    if model.encoder.formula.offsets:
        raise ValueError("A population gives no offsets. Leave it out, and the probability sample will.")
    targets = Targets(population, model, data)
    if model.outcome.family is GAUSSIAN:
        return Matrix.of(targets.mean[None]), np.ones(1)
    if targets.rows is None:
        raise DataError(
            f"A {model.outcome.family.name} mean needs the covariates' joint distribution, which margins "
            "and moments do not give. Use Population.from_frame, with microdata or a table of cells."
        )
    return targets.rows
