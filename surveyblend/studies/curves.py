"""Curves of a study's measures over its scenarios."""

import math
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from surveyblend.plots.style import axes, literal, series_style
from surveyblend.spec.messages import listed, suggestion

MAX_PANELS = 48
LABELS = {"mse": "MSE", "posterior_mse": "Bias² + mean posterior variance", "mse_ratio": "MSE ÷ baseline's"}


def plot_curves(
    table: pd.DataFrame,
    measure: str = "mse",
    *,
    x: str | None = None,
    where: Mapping[str, Any] | None = None,
    log: bool = False,
    ax: Axes | None = None,
) -> Any:
    """Plot a measure against one setting, with a line for each estimator.

    Bars span two Monte Carlo errors each way. Each term, and each value of the other settings, gets a panel.

    Parameters
    ----------
    table : pandas.DataFrame
        From `simulate` with ``scenarios``, or from `subsample`.
    measure : str, default "mse"
        A column of the table.
    x : str, optional
        The setting on the horizontal axis. The default is the one with the most values.
    where : dict, optional
        Values, or lists of values, to keep, as in ``{"term": "x2", "bias": [0, 1]}``.
    log : bool, default False
        Use a logarithmic vertical axis.
    ax : matplotlib.axes.Axes, optional
        Where to draw, if there is only one panel.

    Returns
    -------
    matplotlib.axes.Axes or numpy.ndarray
        The Axes, or a two-dimensional array of them if there are several panels.
    """
    _check_name("measure", measure, table.select_dtypes("number").columns)
    table = _selected(table, where or {})
    settings = [name for name in table.index.names if name not in ("estimator", "term")]
    if not settings or "estimator" not in table.index.names:
        raise ValueError("Curves need a table indexed by scenario and estimator: run with scenarios=.")
    x = max(settings, key=lambda name: len(table.index.unique(name))) if x is None else x
    _check_name("x", x, settings)
    facets = [n for n in table.index.names if n not in (x, "estimator") and len(table.index.unique(n)) > 1]
    panels = list(table.groupby(level=facets, sort=False, dropna=False)) if facets else [((), table)]
    if len(panels) > (limit := MAX_PANELS if ax is None else 1):
        raise ValueError(
            f"{listed(facets)} make {len(panels)} panels, and the limit is {limit}. Choose some with where=."
        )
    grid = (
        np.array([[axes(ax)]])
        if len(panels) == 1
        else _grid(len(panels), len(table.index.unique(facets[-1])))
    )
    names, places = list(table.index.unique("estimator")), table.index.unique(x)
    handles = {}
    for panel, (key, part) in zip(grid.flat, panels, strict=False):
        for name, line in part.groupby(level="estimator", sort=False):
            handles[literal(name)] = _line(panel, line, measure, x, places, names.index(name))
        _horizontal_axis(panel, places)
        key = key if isinstance(key, tuple) else (key,)
        panel.set_title(literal(", ".join(f"{n} = {v}" for n, v in zip(facets, key, strict=True))), size=9)
        panel.set_yscale("log" if log else "linear")
    label = literal(LABELS.get(measure, measure.replace("_", " ").capitalize()))
    if len(panels) == 1:
        grid[0, 0].set(xlabel=literal(x), ylabel=label)
        grid[0, 0].legend(handles.values(), handles, frameon=False)
        return grid[0, 0]
    figure = grid[0, 0].figure
    figure.supxlabel(literal(x), size=10)
    figure.supylabel(label, size=10)
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    return grid


def _check_name(what: str, name: Any, known: Any) -> None:
    if name not in known:
        raise ValueError(f"The table has no {what} {name!r}. {suggestion(name, list(known))}")


def _selected(table: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    for name, wanted in where.items():
        _check_name("level", name, table.index.names)
        values = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
        for value in values:
            _check_name(name, value, table.index.unique(name))
        table = table[table.index.get_level_values(name).isin(values)]
    return table


def _grid(count: int, columns: int) -> np.ndarray:
    columns = columns if columns <= 5 else 4
    rows = math.ceil(count / columns)
    size = (3.0 * columns + 0.4, 2.2 * rows + 0.9)
    _, grid = plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    for position, panel in enumerate(grid.flat):
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_visible(position < count)
    return np.asarray(grid)


def _line(ax: Axes, line: pd.DataFrame, measure: str, x: str, places: pd.Index, position: int) -> Any:
    values = line.index.get_level_values(x)
    at = values.to_numpy(float) if _is_scale(places) else places.get_indexer(values)
    order = np.argsort(at)
    line = line.iloc[order]
    error = 2 * line[f"{measure}_mcse"] if f"{measure}_mcse" in line else None
    return ax.errorbar(
        at[order], line[measure], error, markersize=4, elinewidth=0.6, **series_style(position)
    )


def _is_scale(places: pd.Index) -> bool:
    return bool(places.dtype.kind in "iuf" and np.isfinite(places).all())


def _horizontal_axis(ax: Axes, places: pd.Index) -> None:
    if not _is_scale(places):
        ax.set_xticks(range(len(places)), [literal(place) for place in places])
    elif 0 < 10 * places.min() <= places.max():
        ax.set_xscale("log")
        ticks = [places.min()]
        for place in places.sort_values():  # the study's own values, thinned to leave room for their labels
            if place / ticks[-1] >= (places.max() / places.min()) ** 0.2:
                ticks.append(place)
        ax.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
        ax.xaxis.set_minor_locator(NullLocator())
