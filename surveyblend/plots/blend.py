"""The survey, the panels and their blend, side by side."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from surveyblend.estimators.regression.blended import BlendedRegression
from surveyblend.plots.style import MARKERS, axes, literal, series_style
from surveyblend.spec.messages import suggestion

MOST_TERMS = 100


def coefficients(
    model: BlendedRegression,
    *,
    terms: Sequence[str] | None = None,
    level: float = 0.95,
    standardize: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient's estimate and interval from the survey, from each panel, and blended.

    The blend's bar is the credible interval, and the brackets around it are the safe interval.

    Parameters
    ----------
    model : BlendedRegression
        A fitted model.
    terms : list of str, optional
        The terms to show, at most 100. By default all.
    level : float
        The probability of the intervals.
    standardize : bool
        Whether to divide each term by its survey standard error and centre it on the survey's estimate, so
        that terms in different units share an axis. The blended estimates are then printed on the right.
    ax : Axes, optional
        Where to draw.
    """
    blend, samples = model.summary(level), model.by_sample(level)
    names = list(blend.index) if terms is None else [terms] if isinstance(terms, str) else list(terms)
    for name in names:
        if name not in blend.index:
            raise ValueError(f"The model has no term {name!r}. {suggestion(name, blend.index)}")
    if not 1 <= len(names) <= MOST_TERMS:
        raise ValueError(
            f"The plot shows 1 to {MOST_TERMS} terms, not {len(names)}. Choose some with terms=."
        )
    sources = list(samples.index.unique("sample"))
    blend, tables = blend.loc[names], [samples.loc[source].loc[names] for source in sources]
    centre, unit = np.zeros(len(names)), np.ones(len(names))
    if standardize:  # Where the survey lacks a level, the blend sets the scale.
        centre, unit = (tables[0][name].fillna(blend[name]).to_numpy() for name in ("estimate", "sd"))

    ax = axes(ax, 7.5, 1.4 + len(names) * (0.25 + 0.13 * len(sources)) + 0.2 * (len(sources) // 3))
    panels = ["Panel"] if len(sources) == 2 else [f"Panel: {literal(source)}" for source in sources[1:]]
    captions = ["Survey", *panels, "Blend"]
    others = [marker for marker in MARKERS if marker not in "oD"]
    offsets, handles = np.linspace(-0.3, 0.3, len(captions)) * (1 - 0.9 / len(captions)), []
    for k, (table, caption) in enumerate(zip([*tables, blend], captions, strict=True)):
        y = np.arange(len(names)) + offsets[k]
        middle, lower, upper = ((table[c].to_numpy() - centre) / unit for c in ("estimate", "lower", "upper"))
        colour = "black" if table is blend else series_style(k + (k > 1))["color"]
        marker = "D" if table is blend else others[(k - 1) % len(others)] if k else "o"
        face = "white" if 0 < k < len(tables) else colour
        ax.hlines(y, lower, upper, color=colour, linewidth=2.5 if table is blend else 1.3)
        handles += ax.plot(
            middle, y, marker, color=colour, markerfacecolor=face, markersize=5.5, label=caption
        )
    safe = [(blend[column].to_numpy() - centre) / unit for column in ("safe_lower", "safe_upper")]
    ax.hlines(y, *np.where(np.isfinite(safe), safe, np.nan), color="black", linewidth=0.7, linestyle=":")
    handles += ax.plot(np.concatenate(safe), np.tile(y, 2), "k|", markersize=8, label="Safe interval")

    ax.axvline(0, color="0.8", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_ylabel("Term")
    quantity = "Distance from the survey's estimate, in its standard errors" if standardize else "Coefficient"
    ax.set_xlabel(f"{quantity} ({100 * level:g}% intervals)")
    if standardize:
        right = ax.secondary_yaxis("right")
        right.set_yticks(
            range(len(names)), [f"{e:.3g} ± {s:.2g}" for e, s in blend[["estimate", "sd"]].to_numpy()]
        )
        right.set_ylabel("Blended estimate ± sd")
    ax.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=4 if len(handles) == 4 else 3,
        frameon=False,
    )
    return ax
