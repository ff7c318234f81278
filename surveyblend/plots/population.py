"""Plots of weights, of what they balance, and of several methods' estimates side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from surveyblend.core.errors import DataError
from surveyblend.estimators.pattern_mixture.mean import ProxyPatternMixture
from surveyblend.estimators.population.weight_reports import WeightReports
from surveyblend.plots.style import COLOURS, axes, literal
from surveyblend.spec.messages import listed, suggestion


def _check_weighted(model: object) -> None:
    if not isinstance(model, WeightReports):
        raise ValueError(
            f"{type(model).__name__} has no weights. Plot a Calibration, PropensityWeighting or DoublyRobust."
        )


def _label_rows(ax: Axes, names: Any) -> None:
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)


def _legend_above(ax: Axes) -> None:
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def balance(model: WeightReports, most: int = 40, ax: Axes | None = None) -> Axes:
    """Each covariate's distance from its target, before and after weighting.

    Parameters
    ----------
    model : Calibration, PropensityWeighting or DoublyRobust
        A fitted estimator.
    most : int
        Of more rows than this, those furthest from their targets are shown.
    ax : Axes, optional
    """
    _check_weighted(model)
    table = model.balance()[["gap_before", "gap_after"]]
    shown = table.iloc[np.sort(np.argsort(-table.abs().max(axis=1).to_numpy(), kind="stable")[:most])]
    width = max(7.0, 5.2 + 0.085 * shown.index.str.len().max())
    ax, rows = axes(ax, width, 1.4 + 0.25 * len(shown)), np.arange(len(shown))
    ax.axvspan(-0.1, 0.1, color="0.93")
    ax.axvline(0, color="0.5", linewidth=0.8)
    ax.hlines(rows, shown["gap_before"], shown["gap_after"], color="0.7", linewidth=1)
    ax.plot(shown["gap_before"], rows, "o", color=COLOURS[1], markerfacecolor="white", label="Before")
    ax.plot(shown["gap_after"], rows, "s", color=COLOURS[0], label="After")
    _label_rows(ax, shown.index)
    ax.set_xlabel("Sample less target, in standard deviations (band: ±0.1)")
    ax.set_ylabel("Covariate" if len(shown) == len(table) else f"The {most} worst of {len(table)} covariates")
    _legend_above(ax)
    return ax


def weights(model: WeightReports, ax: Axes | None = None) -> Axes:
    """The distribution of the weights over their mean, on a log scale unless some are negative.

    Parameters
    ----------
    model : Calibration, PropensityWeighting or DoublyRobust
        A fitted estimator.
    ax : Axes, optional
    """
    _check_weighted(model)
    values, found = model.weights_.dropna().to_numpy(), model.diagnostics_
    values = values[values != 0] / values[values != 0].mean()
    ax, low, high = axes(ax, height=3.2), min(values.min(), 0.9), max(values.max(), 1.1)
    edges = np.geomspace(low, high, 41) if low > 0 else np.linspace(low, high, 41)
    ax.hist(values, edges.tolist(), color=COLOURS[0], edgecolor="white", linewidth=0.5)
    ax.axvline(1, color="black", linestyle=":", linewidth=1)
    if low > 0:
        ax.set_xscale("log")
        spaced = LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,))
        ax.xaxis.set_major_locator(spaced if high > 10 * low else MaxNLocator(6))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set(xlabel="Weight over the mean weight", ylabel="Rows")
    size, effective, effect = found[["n", "effective_n", "design_effect"]]
    ax.set_title(f"{size:,.0f} rows count as {effective:,.0f}: design effect {effect:.2f}", fontsize="medium")
    return ax


def _row(table: pd.DataFrame, outcome: str, method: str) -> pd.Series:
    if outcome not in list(table.index):
        raise DataError(f"{method!r} has no estimate of {outcome!r}. {suggestion(outcome, table.index)}")
    return table.loc[outcome]


def estimates(
    models: Mapping[str, Any],
    outcome: str | None = None,
    *,
    level: float = 0.95,
    benchmark: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One outcome's estimate and interval by each of several methods.

    A `ProxyPatternMixture` adds a bar from its estimate at phi = 0 to that at phi = 1, or at the largest
    phi that the data allow. A `BlendedMean` adds its safe interval.

    Parameters
    ----------
    models : dict
        Fitted estimators, by the name to show.
    outcome : str, optional
        A row of their summaries. It may be left out if the first has only one.
    level : float
        The probability of the intervals.
    benchmark : float, optional
        A known value, drawn as a line.
    ax : Axes, optional
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("Give fitted estimators by name, as in {'Raking': raked, 'Doubly robust': robust}.")
    tables = {name: model.summary(level) for name, model in models.items()}
    if outcome is None:
        choices = next(iter(tables.values())).index
        if len(choices) != 1:
            raise ValueError(f"Choose an outcome= among those of the formula: {listed(choices)}.")
        outcome = choices[0]
    rows = [_row(table, outcome, name) for name, table in tables.items()]
    ax, drawn = axes(ax, height=1.7 + 0.4 * len(rows)), set()

    def once(label: str) -> str | None:
        fresh = label not in drawn
        drawn.add(label)
        return label if fresh else None

    for place, (model, row) in enumerate(zip(models.values(), rows, strict=True)):
        if isinstance(model, ProxyPatternMixture):
            ends = model.sensitivity([0.0, min(1.0, 0.999 * row["max_phi"])])["estimate"]
            ends = ends.xs(outcome, level="outcome") if ends.index.nlevels > 1 else ends
            label = once("Range over φ")
            ax.plot(ends, [place] * 2, color="0.78", linewidth=11, solid_capstyle="butt", label=label)
        if "safe_lower" in row:
            safe = row[["safe_lower", "safe_upper"]]
            ax.plot(safe, [place + 0.22] * 2, "|:", color=COLOURS[1], label=once("Safe interval"))
        ax.plot(
            row[["lower", "upper"]], [place] * 2, color=COLOURS[0], label=once(f"{100 * level:g}% interval")
        )
        ax.plot(row["estimate"], place, "o", color=COLOURS[0])
    if benchmark is not None:
        ax.axvline(benchmark, color="black", linestyle="--", linewidth=1, label="Benchmark")
    _label_rows(ax, list(models))
    ax.set(xlabel=f"Estimate of {literal(outcome)}", ylabel="Method")
    _legend_above(ax)
    return ax
