"""Tables of subsets of vendors, with their errors and costs."""

import math
from dataclasses import dataclass
from itertools import compress
from numbers import Real

import numpy as np
import pandas as pd

from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.core.vendors.subsets import Scorer, improve, sample_subsets, subset_totals, within_budget
from surveyblend.estimators.base import check_count

ALL_UP_TO = 20  # vendors
DEFAULT_SAMPLES = 100_000


@dataclass(frozen=True, eq=False)
class SubsetTables:
    """``costs`` are NaN when none were given, and ``unit``, the divisor of the RRMSE, when it has none."""

    scorer: Scorer
    names: tuple[str, ...]
    costs: FloatArray
    unit: float

    def score(self, rng: np.random.Generator, samples: int | None) -> pd.DataFrame:
        """Every subset, or a sample of them, with the best first."""
        k = len(self.names)
        if samples is not None:
            check_count("samples", samples, 2 * k)
            if samples > 2**ALL_UP_TO:
                raise ValueError(f"samples is limited to {2**ALL_UP_TO:,}.")
        elif k > ALL_UP_TO:
            samples = DEFAULT_SAMPLES
        if samples is None or samples >= 2**k - 1:
            vendors: list[tuple[str, ...]] = [()]
            for name in self.names:
                vendors += [(*subset, name) for subset in vendors]
            size, cost = subset_totals(np.ones(k))[1:], subset_totals(self.costs)[1:]
            table = self._table(vendors[1:], size, cost, self.scorer.of_all())
        else:
            table = self._listed(sample_subsets(rng, k, samples))
        possible = np.array([float(math.comb(k, size)) for size in range(k + 1)])
        sizes = table["size"].to_numpy()
        table["worst"] = table.index.isin(table.groupby("size")["rmse"].idxmax())
        table["represents"] = possible[sizes] / np.bincount(sizes)[sizes]
        return table.sort_values("rmse", kind="stable", ignore_index=True)

    def affordable(self, table: pd.DataFrame, budget: float) -> pd.DataFrame:
        """The rows that cost no more than the budget."""
        if isinstance(budget, bool) or not isinstance(budget, Real) or math.isnan(budget):
            raise ValueError(f"budget must be a number, not {budget!r}.")
        if np.isnan(self.costs).any():
            raise ValueError("A budget needs each vendor's cost. Pass costs= to VendorAverage.")
        kept = table[within_budget(table["cost"].to_numpy(), budget)]
        if kept.empty:
            cheapest = f"The cheapest, {self.names[self.costs.argmin()]!r}, costs {self.costs.min():,.6g}."
            raise ValueError(f"No vendor is within a budget of {budget:,.6g}. {cheapest}")
        return kept.reset_index(drop=True)

    def best(self, table: pd.DataFrame, budget: float | None) -> pd.Series:
        """The best affordable row. The best rows of a sample are first improved by a local search."""
        sampled = len(table) < 2 ** len(self.names) - 1
        if budget is not None:
            table = self.affordable(table, budget)
        if sampled:
            costs, limit = np.nan_to_num(self.costs), np.inf if budget is None else budget
            starts = [np.isin(self.names, vendors) for vendors in table["vendors"].head(10)]
            table = self._listed(np.array([improve(self.scorer, start, costs, limit) for start in starts]))
        return table.loc[table["rmse"].idxmin(), ["vendors", "size", "cost", "rrmse", "rmse"]].rename("best")

    def _listed(self, members: BoolArray) -> pd.DataFrame:
        vendors = [tuple(compress(self.names, row)) for row in members.tolist()]
        return self._table(vendors, members.sum(axis=1), members @ self.costs, self.scorer.of(members))

    def _table(
        self, vendors: list[tuple[str, ...]], size: FloatArray | IntArray, cost: FloatArray, error: FloatArray
    ) -> pd.DataFrame:
        rmse, subsets = np.sqrt(error), np.fromiter(vendors, dtype=object, count=len(vendors))
        return pd.DataFrame(
            {
                "vendors": subsets,
                "size": size.astype(int),
                "cost": cost,
                "rrmse": rmse / self.unit,
                "rmse": rmse,
            }
        )
