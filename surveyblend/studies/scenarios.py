"""The grid of scenarios that a study runs over."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Scenario: TypeAlias = dict[str, Any]
Scenarios: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]

RESERVED = ("estimator", "term", "replication")


def expand(scenarios: Scenarios | None) -> list[Scenario]:
    """List every scenario of a grid, or of several grids over the same settings."""
    if scenarios is None:
        return [{}]
    grids = [scenarios] if isinstance(scenarios, Mapping) else list(scenarios)
    if not all(isinstance(grid, Mapping) for grid in grids):
        raise TypeError("scenarios must be a dict such as {'n': [50, 100]}, or a list of such dicts.")
    names = list(grids[0]) if grids else []
    if taken := [name for name in names if name in RESERVED]:
        raise ValueError(f"A scenario setting cannot be called {taken[0]!r}: the results use that name.")
    cells: dict[tuple[Any, ...], Scenario] = {}
    for grid in grids:
        if set(grid) != set(names):
            raise ValueError(f"All scenarios need the same settings, but found {names} and {list(grid)}.")
        for cell in itertools.product(*(_values(name, grid[name]) for name in names)):
            if cell in cells:
                raise ValueError(f"The scenario {cells[cell]} is listed twice.")
            cells[cell] = dict(zip(names, cell, strict=True))
    if not cells:
        raise ValueError("scenarios is empty. Give each setting at least one value.")
    return list(cells.values())


def _values(name: str, given: Any) -> list[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    values = [v.item() if isinstance(v, np.generic) else v for v in (given if several else [given])]
    for value in values:
        if not isinstance(value, str | int | float | None):
            raise TypeError(
                f"Scenario values label the table's rows, so they must be numbers or text, but {name!r} "
                f"holds a {type(value).__name__}. Pass a name, and look the object up inside generate."
            )
    return values
