"""Plots of pattern-mixture fits: the sensitivity curve, and proxy strength and estimates across groups."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from surveyblend.core.types import FloatArray
from surveyblend.estimators.pattern_mixture.base import PatternMixture
from surveyblend.plots.style import axes, literal, series_style
from surveyblend.spec.messages import listed, suggestion

MOST_SERIES = 8

Selection = Mapping[str, Any] | None


def sensitivity(
    model: PatternMixture,
    value: float | None = None,
    *,
    select: Selection = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The estimate and its interval as phi runs from 0 to 1, beside the sample's own value.

    Parameters
    ----------
    model : ProxyPatternMixture or PatternMixtureRegression
        A fitted model.
    value : float, optional
        A value to mark, with the tipping point at which the estimate crosses it.
    select : dict, optional
        The rows of the summary to draw, as ``{"term": "age"}`` or ``{"wave": [1, 6]}``.
    level : float
        The probability of the intervals.
    ax : Axes, optional
    """
    summary = _summary(model, select, level)
    _check_series(len(summary))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "phi above")  # the plot marks that limit itself
        table = model.sensitivity(np.linspace(0, 1, 51), level)
    everything = model.summary(level).index
    curves = table[["estimate", "lower", "upper"]].to_numpy().reshape(51, len(everything), 3)
    tipping = None if value is None else model.tipping_point(value)
    crossings = np.atleast_1d(tipping["phi"] if isinstance(tipping, pd.DataFrame) else tipping or 0.0)
    phi, ax = np.linspace(0, 1, 51), axes(ax)
    names = _names(summary.index.to_frame(index=False))
    for k, (row, name) in enumerate(zip(everything.get_indexer(summary.index), names, strict=True)):
        style, (estimate, lower, upper) = series_style(k), curves[:, row].T
        ax.fill_between(phi, lower, upper, color=style["color"], alpha=0.15, linewidth=0)
        ax.plot(phi, estimate, **style, markevery=10, label=name or f"Estimate, with {level:.0%} interval")
        own = {**style, "linestyle": "none", "markerfacecolor": "white", "clip_on": False}
        ax.plot(0, summary["observed"].iloc[k], **own, label=None if k else "Sample, unadjusted")
        if (limit := summary["max_phi"].iloc[k]) < 1:
            label = f"{name}: negative variance beyond" if name else "Negative variance beyond"
            ax.axvline(limit, color=style["color"], linestyle=":", linewidth=1, label=label)
        if value is not None and np.isfinite(crossings[row]):
            label = f"Tipping point{name and f' of {name}'}: φ = {crossings[row]:.2f}"
            ax.plot(crossings[row], value, "kx", markersize=9, markeredgewidth=2, label=label)
    if value is not None:
        ax.axhline(value, color="0.4", linewidth=0.8)
    ax.set(xlabel="φ  (0: selection on the covariates; 1: on the outcome)", xlim=(-0.02, 1.02))
    return _finish(ax, _quantity(summary))


def proxy_strength(
    model: PatternMixture, *, select: Selection = None, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The correlation of proxy and outcome in each wave or group, with intervals.

    The last ``by`` column runs along the axis. Other ``by`` columns and outcomes get a series each.

    Parameters
    ----------
    model, select, level, ax
        As in `sensitivity`.
    """
    summary, ax = _summary(model, select, level), axes(ax)
    if "term" in summary.index.names:  # all terms of a regression share one proxy
        terms = summary.index.get_level_values("term")
        summary = summary[terms == terms[0]]
        summary = summary.droplevel("term") if summary.index.nlevels > 1 else summary.rename(lambda _: "")
    for k, (name, x, rows) in enumerate(_series(ax, summary, model)):
        _intervals(ax, x, rows[["rho", "rho_lower", "rho_upper"]], k, name, model)
    ax.set_ylim(0, 1)
    return _finish(ax, f"Proxy strength ρ, with {level:.0%} interval")


def against_benchmark(
    model: PatternMixture,
    benchmark: Mapping[Any, float] | pd.Series | None = None,
    *,
    select: Selection = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each wave's or group's estimate and interval, beside the sample's own value and a benchmark.

    The last ``by`` column runs along the axis. Other ``by`` columns and outcomes get a series each.

    Parameters
    ----------
    benchmark : dict or Series, optional
        True values, keyed by the levels along the axis. It may lack some of them.
    model, select, level, ax
        As in `sensitivity`.
    """
    summary, ax = _summary(model, select, level), axes(ax)
    for k, (name, x, rows) in enumerate(_series(ax, summary, model)):
        prefix = f"{name}: " * bool(name)
        _intervals(
            ax, x, rows[["estimate", "lower", "upper"]], k, f"{prefix}Estimate, {level:.0%} interval", model
        )
        own = {**series_style(k), "linestyle": "none", "markerfacecolor": "white"}
        ax.plot(x, rows["observed"], **own, label=f"{prefix}Sample, unadjusted")
    if benchmark is not None:
        places = _places(summary, model)
        known = pd.Series(benchmark, dtype=float).reindex(places.index).dropna()
        if known.empty:
            raise ValueError(f"The benchmark has none of the labels {listed(places.index)}.")
        line = "-" if model.by else "none"
        ax.plot(
            places[known.index],
            known,
            "k",
            marker="x",
            linestyle=line,
            linewidth=1,
            zorder=3,
            label="Benchmark",
        )
    return _finish(ax, _quantity(summary))


def _summary(model: PatternMixture, select: Selection, level: float) -> pd.DataFrame:
    if not isinstance(model, PatternMixture):
        raise TypeError(f"This plot takes a fitted pattern-mixture model, not a {type(model).__name__}.")
    summary = model.summary(level)
    for name, wanted in (select or {}).items():
        if name not in summary.index.names:
            raise ValueError(f"select has no level {name!r}. {suggestion(name, summary.index.names)}")
        labels = summary.index.get_level_values(name)
        for label in (chosen := wanted if isinstance(wanted, list | tuple) else [wanted]):
            if label not in labels:
                raise ValueError(f"{name!r} has no label {label!r}. {suggestion(label, labels.unique())}")
        summary = summary[labels.isin(chosen)]
    return summary


def _check_series(count: int) -> None:
    if count > MOST_SERIES:
        raise ValueError(
            f"{count} series are too many for one plot. Choose up to {MOST_SERIES} with select=."
        )


def _names(labels: pd.DataFrame) -> list[str]:
    """Each row's name, from the columns that tell rows apart."""
    varying = labels.loc[:, labels.nunique() > 1]
    parts = [
        [f"{name} {label}" if column.dtype.kind in "iuf" else str(label) for label in column]
        for name, column in varying.items()
    ]
    return [literal(", ".join(row)) for row in zip(*parts, strict=True)] or [""] * len(labels)


def _quantity(summary: pd.DataFrame) -> str:
    kind, name = ("coefficient", "term") if "term" in summary.index.names else ("mean", "outcome")
    labels = summary.index.unique(name)
    return f"Population {kind}" + f" of {literal(labels[0])}" * (len(labels) == 1)


def _places(summary: pd.DataFrame, model: PatternMixture) -> pd.Series:
    """Where each label of the level along the axis stands: numbers at their values, others in order."""
    by = [model.by] if isinstance(model.by, str) else model.by
    labels = summary.index.unique(by[-1] if by else summary.index.names[-1])
    if labels.dtype.kind in "iufM":
        labels = labels.sort_values()
    if labels.dtype.kind == "M":
        return pd.Series((labels - labels[0]) / pd.Timedelta(days=1), labels)
    return pd.Series(labels if labels.dtype.kind in "iuf" else range(len(labels)), labels, dtype=float)


def _series(
    ax: Axes, summary: pd.DataFrame, model: PatternMixture
) -> Iterator[tuple[str, FloatArray, pd.DataFrame]]:
    """Label the axis. Then give each series' name, its places (set a little apart) and its rows."""
    places = _places(summary, model)
    along, kind = places.index.name, places.index.dtype.kind
    if kind in "iuf":
        ax.xaxis.set_major_locator(MaxNLocator(integer=kind != "f"))
    else:
        shown = places.iloc[:: 1 + len(places) // 13] if kind == "M" else places
        texts = [literal(label) for label in shown.index.astype(str)]
        ax.set_xticks(shown, texts, rotation=90 if sum(map(len, texts)) + 2 * len(texts) > 55 else 0)
    ax.set_xlabel(literal(along))
    labels = summary.index.to_frame(index=False)
    names = pd.Index(_names(labels.drop(columns=along)))
    _check_series(count := names.nunique())
    step = min(0.12, 0.6 / count) * (places.diff().min() if len(places) > 1 else 1.0)
    for k, name in enumerate(names.unique()):
        x = places[labels[along][names == name]].to_numpy()
        yield name, x + step * (k - (count - 1) / 2), summary[names == name]


def _intervals(
    ax: Axes, x: FloatArray, rows: pd.DataFrame, k: int, label: str, model: PatternMixture
) -> None:
    middle, lower, upper = rows.to_numpy().T
    style = series_style(k) if model.by else {**series_style(k), "linestyle": "none"}
    ax.vlines(x, lower, upper, color=style["color"], linewidth=1.2)
    ax.plot(x, middle, **style, linewidth=1, label=label)


def _finish(ax: Axes, label: str) -> Axes:
    ax.set_ylabel(label)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return ax
