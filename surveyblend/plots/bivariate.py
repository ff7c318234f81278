"""Plots of a fitted `WeightedBivariate`."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from surveyblend.core.bivariate.priors import Priors
from surveyblend.core.types import FloatArray
from surveyblend.estimators.bivariate.model import WeightedBivariate
from surveyblend.plots.style import COLOURS, axes, literal, series_style
from surveyblend.spec.messages import suggestion

MOST_POINTS = 3000
_GRID = 70
_MASSES = (0.95, 0.8, 0.5)


def _plane(model: WeightedBivariate, ax: Axes | None) -> tuple[Axes, FloatArray, FloatArray, pd.DataFrame]:
    """Labelled axes, and the model's surfaces on a grid that covers both the sample and the parent."""
    model._check_fitted()
    draws, data = model.posterior_.to_numpy(), model.data_
    low = np.minimum(
        np.quantile(draws[:, :2] - 3 * draws[:, 2:4], 0.2, axis=0), (data.min() - data.std() / 3)
    )
    high = np.maximum(
        np.quantile(draws[:, :2] + 3 * draws[:, 2:4], 0.8, axis=0), (data.max() + data.std() / 3)
    )
    x, y = np.meshgrid(*np.linspace(np.asarray(low), np.asarray(high), _GRID).T)
    ax = axes(ax, 6.0, 5.0)
    ax.set(xlabel=literal(data.columns[0]), ylabel=literal(data.columns[1]))
    return ax, x, y, model.density(x, y)


def selected_density(model: WeightedBivariate, *, ax: Axes | None = None) -> Axes:
    """The sample, over the contours that hold 50%, 80% and 95% of the parent and of the selected.

    Parameters
    ----------
    model : WeightedBivariate
        A fitted model. Of a large sample, 3,000 random rows are shown.
    ax : matplotlib.axes.Axes, optional
        Where to draw.
    """
    ax, x, y, surfaces = _plane(model, ax)
    rows = len(model.data_)
    shown = model.data_.sample(min(rows, MOST_POINTS), random_state=0)
    label = "Sample" if rows == len(shown) else f"{len(shown):,} of {rows:,} rows"
    handles: list[Any] = [
        ax.scatter(
            shown.iloc[:, 0], shown.iloc[:, 1], s=7, color="0.55", alpha=0.6, linewidths=0, label=label
        )
    ]
    for position, name in enumerate(("selected", "parent")):
        style = series_style(position)
        colour, line = style["color"], style["linestyle"]
        density = surfaces[name].to_numpy()
        heights = np.sort(density)[::-1]
        levels = np.unique(heights[np.searchsorted(np.cumsum(heights) / heights.sum(), _MASSES)])
        ax.contour(x, y, density.reshape(x.shape), levels, colors=colour, linestyles=line)
        handles.append(Line2D([], [], color=colour, linestyle=line, label=name.capitalize()))
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def weight_surface(model: WeightedBivariate, *, ax: Axes | None = None) -> Axes:
    """The posterior mean chance of selection at each pair of values.

    Parameters
    ----------
    model : WeightedBivariate
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        Where to draw.
    """
    ax, x, y, surfaces = _plane(model, ax)
    weight = np.clip(surfaces["weight"].to_numpy().reshape(x.shape), 0, 1)
    filled = ax.contourf(x, y, weight, np.linspace(0, 1, 11), cmap="Blues")
    ax.figure.colorbar(filled, ax=ax, label="Chance of selection")
    if levels := [level for level in (0.1, 0.5) if weight.min() < level < weight.max()]:
        ax.clabel(ax.contour(x, y, weight, levels, colors="black", linewidths=0.8), fmt="%.1f")
    return ax


def prior_posterior(
    model: WeightedBivariate,
    terms: str | Sequence[str] | None = None,
    *,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Each parameter's posterior against its prior. Where the two agree, the data have said little.

    Parameters
    ----------
    model : WeightedBivariate
        A fitted model.
    terms : str or list of str, optional
        Rows of the model's summary, such as ``"rho"``. The default is all of them.
    ax : matplotlib.axes.Axes or list of them, optional
        Where to draw: one for each term.

    Returns
    -------
    matplotlib.axes.Axes or numpy.ndarray
        The Axes of a single term, or an array with one for each.
    """
    model._check_fitted()
    known = list(model.posterior_.columns)
    wanted = known if terms is None else [terms] if isinstance(terms, str) else list(terms)
    for term in wanted or [""]:
        if term not in known:
            raise ValueError(f"The model has no term {term!r}. {suggestion(term, known)}")
    if ax is None:
        columns = min(len(wanted), 4)
        rows = -(-len(wanted) // columns)
        figure = plt.figure(figsize=(max(2.7 * columns, 4.5), 2.4 * rows + 0.5), layout="constrained")
        ax = [figure.add_subplot(rows, columns, k + 1) for k in range(len(wanted))]
    panels = np.ravel(np.asarray(ax, dtype=object))
    if len(panels) != len(wanted):
        raise ValueError(
            f"ax must hold one Axes for each of the {len(wanted)} terms. Choose some with terms=."
        )
    for panel, term in zip(panels, wanted, strict=True):
        _compare(panel, model, known.index(term))
    panels[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)
    return panels[0] if len(panels) == 1 else panels


def _compare(ax: Axes, model: WeightedBivariate, column: int) -> None:
    """One panel. Exponents go on a log scale, with the density of their logarithm."""
    priors, draws = Priors(model.priors_), model.posterior_.iloc[:, column]
    logged = column >= 5 and draws.name.startswith("gamma") and draws.min() > 0
    values = np.log10(draws) if logged else draws
    low, high = np.quantile(values, [0.001, 0.999])
    heights, edges = np.histogram(values, 35, (low, high), density=True)
    low, high = low - (high - low) / 2, high + (high - low) / 2
    if logged:
        reach = np.log10(priors.quantiles(np.array([[0.02], [0.98]]))[:, column])
        low, high = min(low, reach[0]), max(high, reach[1])
    grid = np.linspace(low, high, 300)
    grid, edges = (10**grid, 10**edges) if logged else (grid[grid > 0] if column in (2, 3) else grid, edges)
    params = np.tile(model.posterior_.iloc[0].to_numpy(), (len(grid), 1))
    params[:, column] = grid
    prior = np.exp(priors.log_densities(params)[column]) * (grid * np.log(10) if logged else 1)
    ax.stairs(heights, edges, fill=True, color=COLOURS[0], alpha=0.5, label="Posterior")
    ax.plot(grid, prior, color="black", linestyle="--", label="Prior")
    ax.set(xlabel=literal(draws.name), ylabel="Density", yticks=[], xscale="log" if logged else "linear")
    ax.spines[["top", "right"]].set_visible(False)
