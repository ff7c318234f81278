"""A weighted bivariate model's data, weight function and priors, checked and turned into core objects."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from surveyblend.core.bivariate.custom import PERCENTILES, VALUES, Custom
from surveyblend.core.bivariate.family import MAX_EXPONENT, Family
from surveyblend.core.bivariate.priors import PARENT_NAMES, Priors, default_prior
from surveyblend.core.bivariate.selection import Selection
from surveyblend.core.distributions import quantile, support
from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.types import FloatArray
from surveyblend.spec.data import Data
from surveyblend.spec.formula import variables_of
from surveyblend.spec.messages import counted, listed, suggestion
from surveyblend.spec.outcome import read_outcome

Favours = Sequence[str | None]
SIGNS = {"high": 1, "low": -1, None: 0}
EXPONENTS = ("gamma_x", "gamma_y")
FEWEST_ROWS = 10


def read_pair(data: Data, text: str) -> tuple[tuple[str, str], FloatArray]:
    """The names of the two variables, and their complete rows."""
    formula = data.formula(text)
    if len(formula.outcomes) != 2 or formula.terms != ((),) or formula.offsets:
        raise FormulaError(f"{text!r} must have two variables and no covariates, as 'x + y ~ 1' has.")
    if len(data.labels) > 1:
        raise DataError(
            f"This method fits one sample, but the data hold {listed(data.labels)}. Pass the selected one."
        )
    if data.design.columns:
        raise ValueError(f"This method would ignore the design's {listed(data.design.columns)}.")
    rows = data.complete_rows(data.labels[0], variables_of(formula.outcomes))
    if len(rows) < FEWEST_ROWS:
        raise DataError(
            f"The sample has {counted(len(rows), 'complete row')}, and needs at least {FEWEST_ROWS}."
        )
    x, y = (read_outcome(data, outcome, "gaussian", rows) for outcome in formula.outcomes)
    values = np.stack([x.values[rows], y.values[rows]]).T
    for name, column in zip((x.name, y.name), values.T, strict=True):
        distinct = len(np.unique(column))
        if distinct < 3:
            problem = "is constant" if distinct == 1 else "takes two values only"
            raise DataError(f"{name!r} {problem}, so it cannot come from a normal parent.")
        if distinct < 8:
            data.notes.append(
                f"{name!r} takes only {distinct} values. Such coarseness can pass for selection."
            )
        if (far := np.abs(column - column.mean()) > 7 * column.std()).any():
            shown = (float(f"{value:.6g}") for value in np.unique(column[far]))
            data.notes.append(
                f"{name!r} is over 7 standard deviations from its mean in {data.describe(rows[far])} "
                f"({listed(shown)}). Outliers can pass for selection."
            )
    if abs(np.corrcoef(values.T)[0, 1]) > 0.9995:
        raise DataError(f"{x.name!r} and {y.name!r} are collinear, so their effects cannot be told apart.")
    return (x.name, y.name), values


def read_selection(
    favours: Favours, weight: Callable[..., Any] | None, named: Sequence[str], anchor: FloatArray
) -> Selection:
    """A built-in family, or the user's function. Its arguments with defaults stay fixed unless ``named``."""
    if not (
        isinstance(favours, tuple | list)
        and len(favours) == 2
        and all(isinstance(side, str | None) and side in SIGNS for side in favours)
    ):
        raise ValueError(
            f"favours must be a pair of 'high', 'low' or None, such as ('high', None), not {favours!r}."
        )
    if weight is None:
        return Family((SIGNS[favours[0]], SIGNS[favours[1]]))
    if tuple(favours) != ("high", "high"):
        raise ValueError("Your own weight function would ignore favours. Leave one of the two out.")
    if not callable(weight):
        raise ValueError(f"weight must be a function such as lambda x, y: x + y > 110, not {weight!r}.")
    arguments = inspect.signature(weight).parameters.values()
    by_name = [a for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
    inputs = tuple(a.name for a in by_name if a.name in (*VALUES, *PERCENTILES))
    names = tuple(
        a.name for a in by_name if a.name not in inputs and (a.default is a.empty or a.name in named)
    )
    if not inputs:
        raise ValueError(
            "The weight function must name some of these arguments: x and y for the values, and "
            f"u and v for their percentiles in the parent. It has ({listed(a.name for a in arguments)})."
        )
    if clash := set(names) & set(PARENT_NAMES):
        raise ValueError(
            f"The weight function's {listed(sorted(clash))} is a name of the parent's. Rename it."
        )
    return Custom(weight, inputs, names, anchor)


def prior_names(priors: Mapping[str, Any] | None) -> list[str]:
    """The parameters that were given a prior."""
    if not isinstance(priors, Mapping | None):
        raise ValueError("priors must be a dict such as {'mu_x': scipy.stats.norm(76, 4)}.")
    return list(priors or ())


def read_priors(priors: Mapping[str, Any] | None, selection: Selection, moments: FloatArray) -> Priors:
    """The given priors, and defaults for the rest."""
    names, given = (*PARENT_NAMES, *selection.names), dict(priors or {})
    for name, prior in given.items():
        if name in EXPONENTS and name not in names:
            raise ValueError(f"This model has no {name}, and would ignore its prior. Leave it out.")
        if name not in names:
            raise ValueError(f"priors names {name!r}, which is not a parameter. {suggestion(name, names)}")
        _check_prior(name, prior, exponent=isinstance(selection, Family) and name in EXPONENTS)
    if lacking := [name for name in selection.names if name not in (*given, *EXPONENTS)]:
        raise ValueError(
            f"The weight function's {listed(lacking)} needs an entry in priors. Only x, y, u and v stand for "
            "data, and only gamma_x and gamma_y have a default prior."
        )
    return Priors({name: given[name] if name in given else default_prior(name, moments) for name in names})


def _check_prior(name: str, prior: Any, exponent: bool) -> None:
    if callable(prior) or not (ends := support(prior)):
        raise ValueError(
            f"The prior of {name} must be one continuous SciPy distribution with valid parameters, "
            "such as scipy.stats.norm(76, 4)."
        )
    low, high = ends
    if name == "rho" and not -1 <= low < high <= 1:
        raise ValueError(
            "The prior of rho must lie within -1 and 1, as stats.beta(2, 2, loc=-1, scale=2) does."
        )
    if (exponent or name in ("var_x", "var_y")) and low < 0:
        raise ValueError(f"The prior of {name} allows values below 0. Try stats.lognorm or stats.truncnorm.")
    if exponent and not 1 / MAX_EXPONENT**2 < quantile(prior, 0.15) < quantile(prior, 0.99) <= MAX_EXPONENT:
        raise ValueError(
            f"The prior of {name} is too diffuse: exponents are limited to 1e-12 to {MAX_EXPONENT:.0e}."
        )
