"""From linearised estimates to the rows of a table: standard errors, intervals and sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surveyblend.core.population import limits
from surveyblend.core.population.limits import Pairs, Spread, ratio
from surveyblend.core.population.methods import Linearised
from surveyblend.core.types import FloatArray

Rows = dict[str, FloatArray]
"""A table's columns, each of shape (subgroups or differences, answers). ``psus`` explains absent limits."""


class Request(NamedTuple):
    """What to report. ``indicator`` says that the outcome is 0 or 1, and ``wald`` asks for plain limits."""

    total: bool = False
    indicator: bool = False
    level: float = 0.95
    wald: bool = False
    pairs: Pairs | None = None

    @property
    def share(self) -> bool:
        return self.indicator and not self.total

    @property
    def tails(self) -> FloatArray:
        return np.array([(1 - self.level) / 2, (1 + self.level) / 2]).reshape(2, 1, 1)


def side_by_side(tables: Sequence[Rows]) -> Rows:
    """Join the tables of single answers."""
    return {name: np.hstack([table[name] for table in tables]) for name in tables[0]}


def estimates(fit: Linearised, request: Request) -> FloatArray:
    """The estimates. Negative weights or a correction can carry a share past 0 or 1, where it stops."""
    return np.clip(fit.value, 0.0, fit.unit[:, None]) if request.indicator else fit.value


def limits_at(fit: Linearised, spread: Spread, request: Request, probability: FloatArray) -> FloatArray:
    """The confidence limits at some probabilities, of shape (probabilities, subgroups, answers)."""
    value = estimates(fit, request)
    if not request.indicator:
        return (limits.wald_limits if request.wald else limits.skewed_limits)(value, spread, probability)
    unit, kish = fit.unit[:, None], fit.sizes.kish[:, None]
    share = np.clip(ratio(value, unit), 0.0, 1.0)
    if not request.total:
        size = limits.share_size(share, spread.variance, kish)
        return limits.wilson_limits(share, size, spread.degrees(), probability)
    plain = np.maximum(limits.wald_limits(value, spread, probability), 0.0)
    rare = unit * limits.wilson_limits(share, kish, spread.degrees(), probability)
    few = events(fit) < limits.FEW_EVENTS
    return np.where(few & (np.abs(rare - value) > np.abs(plain - value)), rare, plain)


def events(fit: Linearised) -> FloatArray:
    """The effective number of rows that gave the rarer answer to a yes/no question."""
    share = np.clip(ratio(fit.value, fit.unit[:, None]), 0.0, 1.0)
    return np.asarray(fit.sizes.kish[:, None] * np.minimum(share, 1 - share))


def group_rows(fit: Linearised, spread: Spread, request: Request) -> Rows:
    """A row for each subgroup."""
    value, sizes = estimates(fit, request), fit.sizes
    lonely = fit.psus < 2
    # One row still says something of a share. Several rows of one PSU may be no better than one.
    unbounded = lonely & ~(request.share & (sizes.rows == 1))
    lower, upper = np.where(unbounded[:, None], np.nan, limits_at(fit, spread, request, request.tails))
    effective = ratio(fit.dispersion, spread.variance)
    usable = (effective > 0) & ~lonely[:, None] & (not request.total)
    effective = np.where(usable, effective, sizes.kish[:, None])
    across = np.ones(value.shape[1])
    return {
        "estimate": value,
        "sd": np.where(lonely[:, None] | np.isnan(value), np.nan, np.sqrt(spread.variance)),
        "lower": lower,
        "upper": upper,
        "n": sizes.rows[:, None] * across,
        "effective_n": effective,
        "missing": sizes.missing[:, None] * across,
        "psus": fit.psus[:, None] * across,
    }


def recovered_differences(rows: Rows, correlation: FloatArray, pairs: Pairs) -> Rows:
    """A row for each difference, from the subgroups' own rows and the correlations between them."""
    first, second = pairs
    value, sd = rows["estimate"], rows["sd"]
    lower, upper = limits.difference_limits(
        value, np.array([rows["lower"], rows["upper"]]), correlation, pairs
    )
    variance = sd[first] ** 2 + sd[second] ** 2 - 2 * correlation * sd[first] * sd[second]
    return {
        "estimate": value[first] - value[second],
        "sd": np.sqrt(np.maximum(variance, 0.0)),
        "lower": lower,
        "upper": upper,
        **{name: rows[name][first] + rows[name][second] for name in ("n", "effective_n", "missing")},
        "psus": np.minimum(rows["psus"][first], rows["psus"][second]),
    }


def table_rows(fit: Linearised, spread: Spread, request: Request) -> Rows:
    """A row for each subgroup, or for each difference if the request has pairs."""
    rows = group_rows(fit, spread, request)
    if request.pairs is None:
        return rows
    rows = recovered_differences(rows, spread.correlation(request.pairs), request.pairs)
    if not request.indicator:
        method = limits.wald_limits if request.wald else limits.skewed_limits
        found = method(rows["estimate"], spread.differences(request.pairs), request.tails)
        rows["lower"], rows["upper"] = np.where(np.isnan(rows["sd"]), np.nan, found)
    return rows
