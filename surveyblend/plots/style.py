"""What all plots share: axes, literal labels, and series that differ by more than colour."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

COLOURS = ("#0072B2", "#D55E00", "#000000", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = ("o", "s", "D", "^", "v", "P", "X", "*")
LINES = ("-", "--", ":", "-.")


def axes(ax: Axes | None, width: float = 7.0, height: float = 4.0) -> Axes:
    """The given Axes, or those of a new figure of this size in inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(label: object) -> str:
    """A user's text as matplotlib must be given it: no maths, and no underscore that hides a legend entry."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def series_style(position: int) -> dict[str, Any]:
    """The colour, marker and line style of the n-th series."""
    choices = {"color": COLOURS, "marker": MARKERS, "linestyle": LINES}
    return {name: values[position % len(values)] for name, values in choices.items()}
