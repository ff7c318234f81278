"""What a plan assumes about the two kinds of interview: read from a pilot fit, or guessed."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError
from surveyblend.core.studies.planning import ErrorModel
from surveyblend.core.types import FloatArray
from surveyblend.estimators.population.blended_mean import BlendedMean
from surveyblend.estimators.regression.blended import BlendedRegression
from surveyblend.spec.design import Design
from surveyblend.spec.messages import listed, suggestion
from surveyblend.studies.study import innermost, term_label


class Assumptions(NamedTuple):
    """One error model for each set of terms that are blended together."""

    terms: list[str]
    models: list[ErrorModel]


def check_number(name: str, value: Any, sign: str = "positive") -> float:
    """A finite number that is "positive", "non-negative" or just "real"."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if (
        not np.isfinite(number)
        or not {"positive": number > 0, "non-negative": number >= 0, "real": True}[sign]
    ):
        raise ValueError(f"{name} must be a finite {sign} number, not {value!r}.")
    return number


def from_guess(sd: float, design_effect: float, panel_design_effect: float) -> Assumptions:
    """One mean, with no bias as yet."""
    variance = np.full((1, 1), check_number("sd", sd) ** 2)
    survey = variance * check_number("design_effect", design_effect)
    panel = variance * check_number("panel_design_effect", panel_design_effect)
    return Assumptions(["mean"], [ErrorModel(survey, panel, np.zeros(1), np.zeros((1, 1)))])


def from_pilot(pilot: Any) -> Assumptions:
    """The pilot's variances for each interview. The bias is its gap, as uncertain as the gap is."""
    pilot = innermost(pilot)
    if not isinstance(pilot, BlendedRegression | BlendedMean):
        raise TypeError(
            f"pilot must be a fitted BlendedRegression or BlendedMean, not {type(pilot).__name__}."
        )
    rows = pilot.samples_["rows"]  # Incomplete interviews are paid for too.
    n = int(rows[str((pilot.design or Design()).probability)])
    m = int(rows.sum()) - n
    return _regression(pilot, n, m) if isinstance(pilot, BlendedRegression) else _means(pilot, n, m)


def _regression(pilot: BlendedRegression, n: int, m: int) -> Assumptions:
    evidence = pilot.evidence_
    if pilot.prior != "adaptive":
        raise ValueError(f"Plans are for prior='adaptive', and the pilot has {pilot.prior!r}. Refit it.")
    if len(evidence.panels) > 1:
        raise DataError(
            "A plan buys one panel, and the pilot has several. Fit it with the one you would buy."
        )
    if (missed := evidence.survey.missed | evidence.panels[0].missed).any():
        raise DataError(
            f"A sample of the pilot lacks a level, so the errors of {listed(pilot.coef_.index[missed])} "
            "are unknown. Merge that level with another."
        )
    survey, panel = evidence.survey.marginal, evidence.panels[0].marginal
    model = ErrorModel(
        survey=n * survey.covariance,
        panel=m * panel.covariance,
        bias=panel.value - survey.value,
        doubt=survey.covariance + panel.covariance,
        coef=survey.value,
        directions=evidence.directions,
        intercept=evidence.intercept,
    )
    return Assumptions(list(pilot.coef_.index), [model])


def _means(pilot: BlendedMean, n: int, m: int) -> Assumptions:
    models, one = [], np.ones((1, 1))
    for term, row in pilot.borrowing_.iterrows():
        if not (row.direct_sd > 0 and row.panel_variance > 0):
            raise DataError(f"{term!r} does not vary in a sample of the pilot. Leave it out, or guess sd=.")
        cross = row.correlation * row.direct_sd * row.adjusted_sd
        model = ErrorModel(
            survey=one * n * row.direct_sd**2,
            panel=one * m * row.panel_variance,
            bias=np.array([row.adjusted - row.direct]),
            doubt=one * (row.direct_sd**2 + row.adjusted_sd**2 - 2 * cross),
            adjustment=one * n * row.reference_variance,
            cross=one * n * cross,
        )
        models.append(model)
    return Assumptions([term_label(term) for term in pilot.borrowing_.index], models)


def with_bias(assumptions: Assumptions, bias: Any, bias_sd: Any) -> Assumptions:
    """Put the user's belief about the bias in place of what was assumed."""
    terms, models = assumptions
    ends = np.cumsum([len(model.bias) for model in models])[:-1]
    means = np.split(_by_term("bias", bias, terms, "real"), ends)
    sds = np.split(_by_term("bias_sd", bias_sd, terms, "non-negative"), ends)
    blocks = zip(models, means, sds, strict=True)
    return Assumptions(terms, [replace(model, bias=mean, doubt=np.diag(sd**2)) for model, mean, sd in blocks])


def positions(name: str, wanted: Any, terms: list[str]) -> list[int]:
    """Where some terms stand among all."""
    wanted = [term_label(term) for term in ([wanted] if isinstance(wanted, str) else wanted)]
    for term in wanted or [None]:
        if term not in terms:
            raise ValueError(f"{name} names {term!r}, which is not a term. {suggestion(term, terms)}")
    return [terms.index(term) for term in dict.fromkeys(wanted)]


def _by_term(name: str, given: Any, terms: list[str], sign: str) -> FloatArray:
    if not isinstance(given, pd.Series | Mapping):
        if check_number(name, given, sign) and len(terms) > 1:
            raise ValueError(
                f"The terms have their own units, so give {name} as a dict over {listed(terms)}."
            )
        return np.full(len(terms), float(given))
    values = np.full(len(terms), np.nan)
    values[positions(name, given.keys(), terms)] = [check_number(name, v, sign) for _, v in given.items()]
    if absent := [term for term, value in zip(terms, values, strict=True) if np.isnan(value)]:
        raise ValueError(f"{name} has no value for {listed(absent)}. Give every term one, if only 0.")
    return values
