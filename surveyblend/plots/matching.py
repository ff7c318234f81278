"""Plots of what statistical matching can tell, and of what it imputed."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from surveyblend.estimators.matching.base import Matcher
from surveyblend.estimators.matching.bayesian import BayesianMatching
from surveyblend.plots.style import COLOURS, axes, literal, series_style

MOST_ROWS = 120


def _rows(ax: Axes | None, names: list[str], label: str) -> Axes:
    """Axes with a labelled row for each name, the first at the top."""
    if len(names) > MOST_ROWS:
        raise ValueError(
            f"There are {len(names):,} rows to plot, and the limit is {MOST_ROWS}. Merge or select levels."
        )
    ax = axes(ax, height=1.6 + 0.24 * len(names))
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set(ylim=(len(names) - 0.5, -0.5), ylabel=literal(label))
    return ax


def _legend(ax: Axes, columns: int) -> Axes:
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1.0), ncols=columns, frameon=False, fontsize="small")
    return ax


def _plot_correlation(model: BayesianMatching, ax: Axes | None) -> Axes:
    draws = model._draws().posterior["correlation"].ravel()
    ax, (lower, upper), (y, z) = axes(ax), model.bounds_, model.coef_.columns
    ax.hist(draws, bins=40, density=True, color=COLOURS[0], alpha=0.45, label="Posterior")
    for end, label in ((lower, "Identified bounds"), (upper, None)):
        ax.axvline(end, color="black", label=label)
    ax.axvline((lower + upper) / 2, color=COLOURS[1], linestyle="--", label="Conditional independence")
    ax.set(xlim=(-1.02, 1.02), xlabel=literal(f"Correlation of {y} and {z}"), ylabel="Density")
    return _legend(ax, 3)


def bounds(result: BayesianMatching | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Show what the files leave open about the two outcomes together.

    Parameters
    ----------
    result : BayesianMatching or DataFrame
        A fitted model, whose posterior correlation is drawn with its identified bounds, or rows of the table
        from `frechet_bounds`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure.
    """
    if isinstance(result, BayesianMatching):
        result._check_fitted()
        return _plot_correlation(result, ax)
    if not isinstance(result, pd.DataFrame) or "marginal_lower" not in result:
        raise ValueError("plots.bounds takes a fitted BayesianMatching, or the table from frechet_bounds.")
    pairs = result.index.to_frame(index=False).astype(str)
    ax = _rows(ax, [", ".join(levels) for levels in pairs.to_numpy()], ", ".join(map(str, pairs.columns)))
    at = np.arange(len(result))
    ax.hlines(
        at, result["marginal_lower"], result["marginal_upper"], "grey", linewidth=1, label="Margins only"
    )
    ax.hlines(at, result["lower"], result["upper"], COLOURS[0], linewidth=5, label="Given common variables")
    ax.plot(
        result["independent"],
        at,
        "o",
        color="black",
        markerfacecolor="white",
        label="Conditional independence",
    )
    ax.set_xlabel("Share of the population")
    return _legend(ax, 3)


def margins(model: Matcher, outcome: str | None = None, fused: Any = None, ax: Axes | None = None) -> Axes:
    """Compare an outcome's imputed values with its observed ones.

    Parameters
    ----------
    model : BayesianMatching, RegressionMatching or HotDeck
        A fitted model.
    outcome : str, optional
        By default the last in the formula.
    fused : DataFrame, optional
        A completed version of the fitted frame, such as one from ``impute``. By default, ``transform``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure.
    """
    if not isinstance(model, Matcher):
        raise ValueError("plots.margins takes a fitted BayesianMatching, RegressionMatching or HotDeck.")
    shares = model.distribution(outcome, fused)
    levels = isinstance(shares.index, pd.CategoricalIndex)
    ax = _rows(ax, list(map(str, shares.index)), shares.index.name) if levels else axes(ax)
    for position, name in enumerate(shares):
        style = series_style(position)
        style.update({"label": name.capitalize(), "linestyle" if levels else "marker": "none"})
        if levels:
            ax.plot(shares[name], np.arange(len(shares)) + 0.2 * position - 0.1, **style)
        else:
            ax.step(shares.index, shares[name], where="post", **style)
    if levels:
        ax.set(xlabel="Share", xlim=(0, 1.1 * shares.to_numpy().max()))
    else:
        ax.set(xlabel=literal(shares.index.name), ylabel="Cumulative share")
    return _legend(ax, 2)
