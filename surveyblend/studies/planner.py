"""Split a budget between probability interviews and a panel."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from surveyblend.core.studies.planning import least, whole_steps
from surveyblend.core.types import FloatArray
from surveyblend.estimators.base import check_count
from surveyblend.results.html import render
from surveyblend.results.tables import labels
from surveyblend.studies.assumptions import (
    Assumptions,
    check_number,
    from_guess,
    from_pilot,
    positions,
    with_bias,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEWEST = 30  # interviews of either kind, and five for each term: the predictions take variances as known
MOST = 10**12
STEPS = 32


class Prices(NamedTuple):
    """The budget, and what it must pay for."""

    budget: float
    probability: float
    panel: float
    setup: float

    def cost(self, n: float, m: float) -> float:
        return n * self.probability + m * self.panel + self.setup * (m > 0)

    def survey_left(self, m: float) -> float:
        """The probability interviews that remain affordable beside a panel of m."""
        return (self.budget - self.cost(0, m)) / self.probability * (1 + 1e-14)

    def panel_left(self, n: float) -> int:
        """The panel interviews that remain affordable beside a survey of n."""
        return math.floor((self.budget - self.setup - self.cost(n, 0)) / self.panel + 1e-9)


class Plan:
    """The split of a budget with the least expected MSE. `plan` makes it.

    A relative MSE is a term's MSE over that of spending the whole budget on probability interviews,
    averaged over the planned terms.

    Attributes
    ----------
    n_probability, n_panel : int
        The interviews to buy. ``n_panel`` is 0 when no panel pays for itself.
    cost : float
        What they cost.
    relative_mse : float
        Their expected error.
    equivalent_n : float
        The size of a probability-only survey with the same error.
    saving : float
        What that survey would cost, less ``cost``.
    """

    def __init__(self, assumptions: Assumptions, chosen: list[int], prices: Prices) -> None:
        self._assumptions, self._chosen, self._prices = assumptions, chosen, prices
        self._terms = labels([assumptions.terms[k] for k in chosen])
        self._fewest = max(FEWEST, *(5 * len(model.bias) for model in assumptions.models))
        self._alone = math.floor(prices.survey_left(0))
        if self._alone < self._fewest:
            raise ValueError(
                f"The budget buys {self._alone} probability interviews, and a plan needs {self._fewest}."
            )
        if max(self._alone, prices.panel_left(0)) > MOST:
            raise ValueError(f"The budget buys more interviews than the limit of {MOST:,}. Check the costs.")
        self._baseline = self._mse(self._alone, 0)
        self.n_probability, self.n_panel = self._best_split()
        self.cost = prices.cost(self.n_probability, self.n_panel)
        self.relative_mse = self._relative(self.n_probability, self.n_panel)
        self.equivalent_n = self._alone / self.relative_mse
        self.saving = prices.cost(self.equivalent_n, 0) - self.cost

    def _mse(self, n: float, m: float, fixed: bool = False) -> FloatArray:
        each = [
            (one.fixed_weight_mse if fixed else one.adaptive_mse)(n, m) for one in self._assumptions.models
        ]
        return np.concatenate(each)[self._chosen]

    def _relative(self, n: float, m: float, fixed: bool = False) -> float:
        return float(np.mean(self._mse(n, m, fixed) / self._baseline))

    @cached_property
    def _affordable(self) -> list[int]:
        """Panel sizes that leave enough for a survey, closely spaced at both ends."""
        largest = self._prices.panel_left(self._fewest)
        if largest < self._fewest:
            return []
        even = np.linspace(self._fewest, largest, STEPS).astype(np.int64)
        return list(np.union1d(whole_steps(self._fewest, largest, STEPS // 2), even).tolist())

    def _best_split(self) -> tuple[int, int]:
        prices, splits = self._prices, [(self._alone, 0)]
        if self._affordable:
            m = least(lambda m: self._relative(prices.survey_left(m), m), np.array(self._affordable))
            below = math.floor(prices.survey_left(m))
            splits += [
                (n, prices.panel_left(n)) for n in (below, below + 1) if prices.panel_left(n) >= self._fewest
            ]
        return min(splits, key=lambda split: self._relative(*split))

    def predict(self, n_probability: int, n_panel: int) -> pd.Series:
        """The expected MSE of each planned term at any sample sizes, whatever they cost."""
        check_count("n_probability", n_probability, self._fewest)
        if n_panel != 0:
            check_count("n_panel, unless it is 0,", n_panel, self._fewest)
        return pd.Series(self._mse(n_probability, n_panel), self._terms, name="mse")

    def summary(self) -> pd.DataFrame:
        """By term: the assumed ``bias`` and ``bias_sd``, and the ``mse`` with and without the panel."""
        models, mse = self._assumptions.models, self._mse(self.n_probability, self.n_panel)
        columns = {
            "bias": np.concatenate([model.bias for model in models])[self._chosen],
            "bias_sd": np.concatenate([model.doubt.diagonal() for model in models])[self._chosen] ** 0.5,
            "mse": mse,
            "probability_only_mse": self._baseline,
            "relative_mse": mse / self._baseline,
        }
        return pd.DataFrame(columns, self._terms)

    def _table(self, splits: list[tuple[int, int]]) -> pd.DataFrame:
        rows = [
            (n, m, self._prices.cost(n, m), self._relative(n, m), self._relative(n, m, True))
            for n, m in splits
        ]
        return pd.DataFrame(
            rows, columns=["n_probability", "n_panel", "cost", "relative_mse", "fixed_weights"]
        )

    @cached_property
    def splits(self) -> pd.DataFrame:
        """Ways to spend the budget, with their ``relative_mse``.

        ``fixed_weights`` is the relative MSE of the best weighted average for the assumed bias. Unlike the
        adaptive prior, that average has no defence if the assumption is wrong.
        """
        splits = {m: math.floor(self._prices.survey_left(m)) for m in [0, *self._affordable]}
        splits[self.n_panel] = self.n_probability
        return self._table([(splits[m], m) for m in sorted(splits)])

    @cached_property
    def panel_sizes(self) -> pd.DataFrame:
        """The columns of `splits` for ever larger panels beside the planned survey, whatever they cost."""
        sizes = whole_steps(self._fewest, 1000 * max(self.n_probability, self.n_panel / 10), STEPS)
        return self._table([(self.n_probability, m) for m in sorted({0, self.n_panel, *sizes.tolist()})])

    @cached_property
    def floor(self) -> float:
        """The least relative MSE that a panel of any size can give beside the planned survey."""
        n = self.n_probability
        best = least(lambda m: self._relative(n, m), whole_steps(self._fewest, MOST, STEPS))
        return min(self._relative(n, m) for m in (0, self.n_panel, best))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the expected error against the share of the budget that goes to the panel."""
        from surveyblend.studies.plan_plots import draw_splits

        share = [self._prices.cost(0, m) / self._prices.budget for m in self.splits["n_panel"]]
        return draw_splits(self.splits.assign(share=share), self.n_panel, ax)

    def plot_floor(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the expected error against the panel's size, beside that of a panel known to have no bias."""
        from surveyblend.studies.plan_plots import draw_floor

        ideal = with_bias(self._assumptions, 0, 0).models
        each = [
            np.concatenate([model.fixed_weight_mse(self.n_probability, m) for model in ideal])[self._chosen]
            for m in self.panel_sizes["n_panel"]
        ]
        table = self.panel_sizes.assign(unbiased=np.mean(np.array(each) / self._baseline, axis=1))
        return draw_floor(table, self.n_panel, self.floor, ax)

    def _facts(self) -> dict[str, str]:
        n, m = self.n_probability, self.n_panel
        return {
            "Buy": f"{n:,} probability and {m:,} panel interviews, for {self.cost:,.2f}",
            "Expected MSE": f"{self.relative_mse:.3f} times that of {self._alone:,} probability interviews",
            "Same error without a panel": f"{self.equivalent_n:,.0f} probability interviews",
            "Saving": f"{self.saving:,.2f}",
            "Floor": f"no size of panel beside this survey gives less than {self.floor:.3f} times",
        }

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {fact}" for name, fact in self._facts().items())

    def _repr_html_(self) -> str:
        return render("Plan", self._facts(), [self.summary()], [])


def plan(
    pilot: Any = None,
    *,
    budget: float,
    probability_cost: float,
    panel_cost: float,
    panel_setup_cost: float = 0.0,
    bias: float | Mapping[str, float] | pd.Series | None = None,
    bias_sd: float | Mapping[str, float] | pd.Series | None = None,
    sd: float | None = None,
    design_effect: float | None = None,
    panel_design_effect: float | None = None,
    terms: str | Sequence[str] | None = None,
) -> Plan:
    """Find how many interviews of each kind give the least expected MSE for a budget.

    The error is that of the adaptive prior, the default of `BlendedMean` and `BlendedRegression`, which is
    not told the bias. Start from a ``pilot``, or from guesses of ``sd`` and ``bias`` for one mean.

    Parameters
    ----------
    pilot : BlendedRegression or BlendedMean, optional
        A fit to samples of the kinds that will be bought. It gives the variance of each kind of interview.
        Unless ``bias`` is given, the bias is its gap between panel and survey, with that gap's uncertainty.
    budget : float
        The money for interviews and for setting up the panel.
    probability_cost, panel_cost : float
        The price of one interview of each kind.
    panel_setup_cost : float, default 0
        A fee that any panel costs, whatever its size.
    bias : float or dict, optional
        The panel's expected bias after any adjustment, in the outcome's units. Several terms take a dict.
    bias_sd : float or dict, optional
        The uncertainty of ``bias``, as a standard deviation. By default none.
    sd : float, optional
        Without a pilot, the outcome's standard deviation: ``(p * (1 - p)) ** 0.5`` for a share p.
    design_effect, panel_design_effect : float, optional
        Without a pilot, each sample's variance over that of a simple random sample. By default 1.
    terms : str or list of str, optional
        The terms whose error matters. By default all.

    Returns
    -------
    Plan

    Examples
    --------
    >>> import surveyblend as sb
    >>> sb.studies.plan(sd=0.5, bias=0.2, budget=20_000, probability_cost=100, panel_cost=5).n_panel
    0
    """
    prices = Prices(
        check_number("budget", budget),
        check_number("probability_cost", probability_cost),
        check_number("panel_cost", panel_cost),
        check_number("panel_setup_cost", panel_setup_cost, "non-negative"),
    )
    effects = (design_effect, panel_design_effect)
    if pilot is not None:
        if any(guess is not None for guess in (sd, *effects)):
            raise ValueError("The pilot gives the variances, so sd and the design effects would be ignored.")
        assumptions = from_pilot(pilot)
    elif sd is None or bias is None:
        raise ValueError("Give a pilot fit, or guess both sd and bias.")
    else:
        assumptions = from_guess(sd, *(1.0 if effect is None else effect for effect in effects))
    if bias is not None:
        assumptions = with_bias(assumptions, bias, 0 if bias_sd is None else bias_sd)
    elif bias_sd is not None:
        raise ValueError("bias_sd is the uncertainty of bias. Give both, or neither to use the pilot's.")
    chosen = positions("terms", assumptions.terms if terms is None else terms, assumptions.terms)
    return Plan(assumptions, chosen, prices)
