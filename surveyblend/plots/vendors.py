"""Plots of a fitted `VendorAverage`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from surveyblend.estimators.vendors.average import VendorAverage
from surveyblend.plots.style import axes, literal, series_style

MOST_POINTS = 3000
METHOD_NAMES = {"simple": "Simple", "cost": "Cost", "lasso": "LASSO", "lasso_select": "LASSO-selected"}


def _measure(table: pd.DataFrame) -> str:
    """The RRMSE, or the RMSE where the mean fitted value is too near zero."""
    return "rrmse" if table["rrmse"].notna().any() else "rmse"


def subset_errors(model: VendorAverage, samples: int | None = None, ax: Axes | None = None) -> Axes:
    """The error of every subset of vendors against its size, with the worst, mean and best at each size.

    Parameters
    ----------
    model : VendorAverage
        Fitted with a probability sample.
    samples : int, optional
        As in `VendorAverage.subsets`.
    ax : Axes, optional
        Where to draw.
    """
    subsets = model.subsets(samples=samples)
    measure, ax = _measure(subsets), axes(ax)
    rng = np.random.default_rng(0)
    shown = subsets.iloc[rng.choice(len(subsets), min(len(subsets), MOST_POINTS), replace=False)]
    label = "Subsets" if len(shown) == 2 ** len(model.costs_) - 1 else "A sample of subsets"
    ax.scatter(shown["size"] + rng.uniform(-0.15, 0.15, len(shown)), shown[measure], 8, "0.7", label=label)
    by_size = subsets.groupby("size")[measure].agg(Worst="max", Mean="mean", Best="min")
    for position, name in enumerate(by_size):
        ax.plot(by_size.index, by_size[name], label=name, **series_style(position))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="Number of vendors averaged", ylabel=measure.upper(), ylim=(0, None))
    ax.legend(frameon=False)
    return ax


def vendor_methods(model: VendorAverage, samples: int | None = None, ax: Axes | None = None) -> Axes:
    """Each method's error, placed on the distribution of the errors of all subsets of vendors.

    A filled marker is the error in the sample. An open one is the cross-fitted error of a LASSO method.

    Parameters
    ----------
    model : VendorAverage
        Fitted with a probability sample. The cost average is drawn if it has costs.
    samples : int, optional
        As in `VendorAverage.subsets`.
    ax : Axes, optional
        Where to draw.
    """
    subsets, methods = model.subsets(samples=samples), model.compare()
    measure, ax = _measure(subsets), axes(ax)
    errors = subsets[measure].to_numpy()
    shares = np.append(0, subsets["represents"].cumsum() / subsets["represents"].sum())
    ax.step(np.append(errors[0], errors), shares, where="post", color="0.5", label="Subsets")
    for position, (method, name) in enumerate(METHOD_NAMES.items()):
        if method not in methods.index or not methods.loc[method, "vendors"]:
            continue
        style = series_style(position)
        marks = [(measure, name, style["color"])]
        if method.startswith("lasso"):
            marks.append((f"crossfit_{measure}", f"{name}, cross-fitted", "none"))
        for column, label, fill in marks:
            error = methods.loc[method, column]
            share = shares[np.searchsorted(errors, error * (1 + 1e-9))]
            # Methods often tie. Each later marker is smaller, so that none is hidden.
            size, edge = (16 - position, style["color"]) if fill == "none" else (15 - 2.5 * position, "white")
            ax.plot(error, share, style["marker"], label=label, mfc=fill, mec=edge, ms=size)
    ax.set(xlabel=measure.upper(), ylabel="Share of subsets with this error or less", xlim=(0, None))
    ax.legend(frameon=False, labelspacing=0.8)
    return ax


def vendor_weights(
    model: VendorAverage, replicates: int = 500, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Each vendor's mean bootstrap weight and its range, against how often the LASSO selects it.

    Parameters
    ----------
    model : VendorAverage
        Fitted with a LASSO method.
    replicates, level
        As in `VendorAverage.bootstrap`.
    ax : Axes, optional
        Where to draw.
    """
    table, ax = model.bootstrap(replicates, level), axes(ax)
    ax.axhline(0, color="0.8", linewidth=1)
    for position, (name, row) in enumerate(table.iterrows()):
        style = {**series_style(position), "linestyle": "none"}
        ax.vlines(row["selected"], row["lower"], row["upper"], color=style["color"], linewidth=1, alpha=0.5)
        ax.plot(row["selected"], row["mean"], label=literal(name), markersize=8, zorder=3, **style)
    ax.set(xlabel="Share of bootstrap samples that select the vendor")
    ax.set(ylabel=f"Weight: mean and {100 * level:g}% range")
    ax.set_xlim(min(table["selected"].min() - 0.04, 0.68), 1.015)  # a closer view would magnify chance
    columns = 1 + (len(table) - 1) // 12
    ax.legend(title="Vendor", frameon=False, loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)
    return ax
