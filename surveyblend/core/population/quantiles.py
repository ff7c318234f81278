"""Quantiles, and Woodruff's intervals for them: limits for the distribution function, read backwards."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from surveyblend.core.population import limits
from surveyblend.core.population.methods import Weighted
from surveyblend.core.population.stacked import Answers
from surveyblend.core.population.table_rows import (
    Request,
    Rows,
    group_rows,
    recovered_differences,
    side_by_side,
)
from surveyblend.core.types import FloatArray

GRID = 40  # modelled distribution functions are estimated at about this many values
_TAIL = np.array([0.002, 0.005, 0.01, 0.015])
_ROUNDING = 1e-10  # so that a cumulative share of exactly one half reaches the median


def _finish(rows: Rows, correlation: FloatArray | None, request: Request) -> Rows:
    if request.pairs is None:
        return rows
    assert correlation is not None
    return recovered_differences(rows, correlation, request.pairs)


def weighted_quantiles(method: Weighted, y: FloatArray, levels: FloatArray, request: Request) -> Rows:
    """The least answers at which the weighted distribution function reaches each level."""
    sample = method.own
    order = np.flatnonzero(~np.isnan(y) & (sample.weights != 0))
    order = order[np.argsort(y[order])]
    order = order[np.argsort(sample.group[order].astype(np.int16), kind="stable")]
    curves = []
    for members in np.split(order, np.searchsorted(sample.group[order], np.arange(1, sample.n_groups))):
        values, shares = y[members], np.cumsum(sample.weights[members])
        last = np.flatnonzero(np.diff(values, append=np.inf))
        curves.append((values[last], np.maximum.accumulate(shares[last] / shares[-1:])))

    def invert(targets: FloatArray) -> FloatArray:
        found = np.full(targets.shape, np.nan)
        for group, (values, shares) in enumerate(curves):
            if len(values):
                place = np.searchsorted(shares, targets[:, group] - _ROUNDING)
                found[:, group] = values[np.minimum(place, len(values) - 1)]
        return np.where((targets > 0) & (targets < 1), found, np.nan)

    tables = []
    for level in levels:
        centre = np.full((sample.n_groups, 1), level)
        value = invert(centre[None])[0]
        fit = method.linearise(Answers(np.where(np.isnan(y), 0, 1 + (y > value[sample.group, 0])), 2))
        spread = fit.spread(request.pairs)
        below = group_rows(fit, spread, request._replace(indicator=True))
        rows = {name: column[:, :1] for name, column in below.items()}
        # The design effect is measured at the estimate, and applied at the level itself.
        size = limits.share_size(rows["estimate"], spread.variance[:, :1], fit.sizes.kish[:, None])
        t = special.stdtrit(spread.degrees()[:, :1], request.tails)
        reach = (
            t * np.sqrt(limits.ratio(level * (1 - level), size)) * np.where(np.isnan(rows["sd"]), np.nan, 1)
        )
        lower, upper = invert(centre + reach)
        rows.update(estimate=value, sd=(upper - lower) / (2 * t[1]), lower=lower, upper=upper)
        tables.append(_finish(rows, request.pairs and spread.correlation(request.pairs)[:, :1], request))
    return side_by_side(tables)


def _widest(rows: Rows, side: str) -> FloatArray:
    return np.array([rows[name] for name in ("estimate", side, f"safe_{side}") if name in rows])


def modelled_quantiles(
    shares: Callable[[Any], tuple[Rows, FloatArray | None]],
    answers: FloatArray,
    levels: FloatArray,
    request: Request,
) -> Rows:
    """Quantiles from the share at or below each value of a grid, with each share modelled on its own.

    ``shares`` takes a value and returns the subgroups' rows and the pairs' correlations. An outcome with
    few distinct answers has them all on the grid. Otherwise the curve is linear between grid values.
    """
    distinct, counts = np.unique(answers, return_counts=True)
    grid = distinct
    discrete = len(grid) <= GRID
    if not discrete:
        wanted = np.concatenate([np.linspace(0, 1, GRID + 1), _TAIL, 1 - _TAIL])
        grid = np.unique(np.quantile(answers, wanted, method="inverted_cdf"))
        # The curve jumps at a tied answer, so it is also fitted just below one.
        heaps = np.intersect1d(grid[1:], distinct[counts > 1])
        grid = np.union1d(grid, np.nextafter(heaps, -np.inf))
    # Only the stretch of the grid that brackets every subgroup's limits is modelled.
    low, high = np.searchsorted(grid, np.quantile(answers, [levels.min(), levels.max()]))
    found = [shares(value) for value in grid[low : high + 1]]
    while low > 0 and (_widest(found[0][0], "upper") >= levels.min() - _ROUNDING).any():
        low -= 1
        found.insert(0, shares(grid[low]))
    while high < len(grid) - 1 and (_widest(found[-1][0], "lower") < levels.max()).any():
        high += 1
        found.append(shares(grid[high]))
    grid = grid[low : high + 1]
    curves = side_by_side([rows for rows, _ in found])
    groups = np.arange(len(curves["estimate"]))

    def invert(curve: FloatArray, level: float) -> tuple[FloatArray, np.ndarray]:
        curve = np.sort(curve, axis=1)  # separately fitted shares need not rise by themselves
        place = np.minimum((curve < level - _ROUNDING).sum(axis=1), len(grid) - 1)
        before = np.maximum(place - 1, 0)
        back = limits.ratio(curve[groups, place] - level, curve[groups, place] - curve[groups, before])
        value = grid[place] - (0 if discrete else np.clip(back, 0, 1) * (grid[place] - grid[before]))
        value = np.where(np.nextafter(value, np.inf) == grid[place], grid[place], value)
        unknown = np.isnan(curve).any(axis=1) | (curve[:, -1] < level - _ROUNDING)
        return np.where(unknown, np.nan, value)[:, None], place

    tables = []
    for level in levels:
        value, place = invert(curves["estimate"], level)
        rows = {name: column[groups, place, None] for name, column in curves.items()}
        for prefix in ("", "safe_") if "safe_lower" in curves else ("",):
            rows[prefix + "lower"] = invert(curves[prefix + "upper"], level)[0]
            rows[prefix + "upper"] = invert(curves[prefix + "lower"], level)[0]
        z = special.ndtri((1 + request.level) / 2)
        rows.update(estimate=value, sd=(rows["upper"] - rows["lower"]) / (2 * z))
        correlation = None
        if request.pairs is not None:
            middle = (place[request.pairs[0]] + place[request.pairs[1]]) // 2
            correlation = np.array([pair for _, pair in found])[middle, np.arange(len(middle))]
        tables.append(_finish(rows, correlation, request))
    return side_by_side(tables)
