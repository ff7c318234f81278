"""Samples from a weighted bivariate normal distribution."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.bivariate.custom import RAREST
from surveyblend.core.bivariate.selection import Selection, draw_values
from surveyblend.core.types import FloatArray
from surveyblend.estimators.base import RandomState, check_count
from surveyblend.spec.bivariate import Favours, read_selection
from surveyblend.spec.messages import counted, listed

MAX_ROWS = 20_000_000


def simulate_selection(
    n: int,
    *,
    mu: Sequence[float] = (0.0, 0.0),
    sigma: Sequence[float] = (1.0, 1.0),
    rho: float = 0.0,
    gamma: float | Sequence[float] | Mapping[str, float] = (),
    favours: Favours = ("high", "high"),
    weight: Callable[..., Any] | None = None,
    names: Sequence[str] = ("x", "y"),
    random_state: RandomState = None,
) -> pd.DataFrame:
    """Draw a selected sample from any model that `WeightedBivariate` fits.

    Parameters
    ----------
    n : int
        The number of selected rows.
    mu, sigma : pair of float
        The parent's means and standard deviations.
    rho : float
        The parent's correlation.
    gamma : float, sequence or dict
        An exponent for each variable that selects. With ``weight``, the values of that function's
        parameters, in its order or by name.
    favours, weight
        As in `WeightedBivariate`. ``favours=(None, None)`` draws from the parent.
    names : pair of str
        The names of the columns.
    random_state : int or numpy.random.Generator, optional
        Makes the sample repeatable.

    Returns
    -------
    pandas.DataFrame
    """
    if isinstance(names, str) or not len(names) == len(set(names)) == 2:
        raise ValueError(f"names must be two different column names, not {names!r}.")
    if np.shape(mu) != (2,) or np.shape(sigma) != (2,) or np.ndim(rho):
        raise ValueError("mu and sigma must each be a pair of numbers, and rho one number.")
    parent = np.array([*mu, *sigma, rho], dtype=float)
    if not (np.isfinite(parent).all() and min(sigma) > 0 and abs(rho) < 1):
        raise ValueError("mu must be finite, sigma above 0, and rho strictly between -1 and 1.")
    selection = read_selection(favours, weight, list(gamma) if isinstance(gamma, Mapping) else [], parent)
    if isinstance(gamma, Mapping):
        gamma = [gamma[name] for name in selection.names] if set(gamma) == set(selection.names) else np.nan
    own = np.ravel(gamma).astype(float)
    if len(own) != len(selection.names) or not np.isfinite(own).all() or (weight is None and (own < 0).any()):
        raise ValueError(
            f"This model takes {counted(len(selection.names), 'number')} in gamma"
            f"{': ' if selection.names else ''}{listed(selection.names)}. No exponent may be below 0."
        )
    return simulated_frame(selection, np.r_[parent, own], n, names, np.random.default_rng(random_state))


def simulated_frame(
    selection: Selection, params: FloatArray, n: int, names: Sequence[str], rng: np.random.Generator
) -> pd.DataFrame:
    """One sample under one parameter set."""
    check_count("n", n)
    if n > MAX_ROWS:
        raise ValueError(f"n is limited to {MAX_ROWS:,}.")
    values = draw_values(rng, selection, params[None], n)[0]
    if np.isnan(values).any():
        raise ValueError(
            f"The weight function selects under {RAREST:.1%} of this parent: too few to simulate."
        )
    return pd.DataFrame(values, columns=list(names))
