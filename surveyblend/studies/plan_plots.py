"""Plots of a plan's expected error."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from surveyblend.plots.style import axes, series_style

CURVES = {
    "relative_mse": "Adaptive prior",
    "fixed_weights": "Best fixed weights for this bias",
    "unbiased": "A panel known to be unbiased",
}


def draw_splits(table: pd.DataFrame, n_panel: int, ax: Axes | None) -> Axes:
    """The error of each way to spend the budget."""
    ax = _curves(table, "share", n_panel, ax)
    ax.axhline(1, color="grey", linewidth=0.8, label="No panel")
    ax.set(xlabel="Share of the budget spent on the panel", xlim=(-0.02, 1), ylim=(0, 2))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return _with_legend(ax)


def draw_floor(table: pd.DataFrame, n_panel: int, floor: float, ax: Axes | None) -> Axes:
    """The error as the panel grows and the survey stays."""
    ax = _curves(table[table["n_panel"] > 0], "n_panel", n_panel, ax)
    ax.axhline(floor, color="grey", linewidth=0.8, label=f"Floor: {floor:.2f}")
    ax.set(xlabel=f"Panel interviews, beside {table['n_probability'].iloc[0]:,} probability interviews")
    ax.set(xscale="log", ylim=(0, None))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    return _with_legend(ax)


def _curves(table: pd.DataFrame, x: str, n_panel: int, ax: Axes | None) -> Axes:
    ax = axes(ax, height=4.5)
    for position, (column, label) in enumerate(CURVES.items()):
        if column in table:
            style = series_style(position)
            ax.plot(table[x], table[column], label=label, color=style["color"], linestyle=style["linestyle"])
    for _, row in table[table["n_panel"] == n_panel].iterrows():
        label = f"Plan: {row.n_probability:,.0f} probability + {n_panel:,} panel"
        ax.plot(row[x], row.relative_mse, "o", color="black", label=label)
    ax.set_ylabel("MSE ÷ MSE of a probability-only budget")
    return ax


def _with_legend(ax: Axes) -> Axes:
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax
