"""All nine weighted bivariate models, fitted to one sample and ranked."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from surveyblend.core.bivariate.assessment import gap_error
from surveyblend.estimators.base import RandomState, check_choice
from surveyblend.estimators.bivariate.model import WeightedBivariate
from surveyblend.results.html import render
from surveyblend.results.tables import labels
from surveyblend.spec.bivariate import EXPONENTS, SIGNS, prior_names
from surveyblend.spec.messages import listed

NO_SELECTION = "no selection"
CLOSE = 4.0  # in DIC


@dataclass(frozen=True, repr=False)
class SelectionRanking:
    """The result of `rank_selections`.

    Attributes
    ----------
    table : DataFrame
        A row for each model, best first. ``dic_gap`` and ``loo_gap`` say how far it is behind the best
        by that criterion, and ``loo_gap_se`` is the latter's standard error. ``probability`` is the
        model's posterior probability, when all start out equal; only the exact sampler gives it.
    models : dict of WeightedBivariate
        The fitted models, by the table's labels and in its order.
    notes : list of str
        What the fits did to the data, and what limits the ranking.
    """

    table: pd.DataFrame
    models: dict[str, WeightedBivariate]
    notes: list[str]

    @property
    def best(self) -> WeightedBivariate:
        """The model in the first row."""
        return self.models[self.table.index[0]]

    def contributions(self, level: float = 0.95) -> pd.DataFrame:
        """Each variable's contribution to the bias in the best model: `WeightedBivariate.contributions`."""
        return self.best.contributions(level)

    def directions(self) -> pd.DataFrame:
        """The probability, over all models, that selection favours each end of a variable, or neither."""
        if "probability" not in self.table:
            raise ValueError("Model probabilities need sampler='exact'.")
        rows = [
            self.table["probability"]
            .groupby([m.favours[axis] or "neither" for m in self.models.values()])
            .sum()
            for axis in (0, 1)
        ]
        return pd.DataFrame(rows, labels(self.best.data_.columns, "variable"))[["high", "low", "neither"]]

    def __repr__(self) -> str:
        return "\n".join([self.table.round(2).to_string(), *self.notes])

    def _repr_html_(self) -> str:
        shown = self.table.apply(
            lambda column: column.map("{:,.2f}".format) if column.dtype == float else column
        )
        return render("Selection models", {"Formula": self.best.formula}, [shown], self.notes)


def rank_selections(
    formula: str,
    data: Any,
    *,
    by: str = "dic",
    loo: bool = True,
    priors: Mapping[str, Any] | None = None,
    random_state: RandomState = None,
    **settings: Any,
) -> SelectionRanking:
    """Fit the four families, the four one-variable models and no selection, and rank them.

    Parameters
    ----------
    formula : str
        ``"x + y ~ 1"``.
    data : pandas or polars DataFrame
        The selected sample.
    by : {"dic", "loo", "probability"}
        The criterion that orders the table and picks the best model.
    loo : bool
        Whether to compute LOO, which takes most of the time.
    priors : dict, optional
        As in `WeightedBivariate`. Each model takes those that it has parameters for.
    random_state : int or numpy.random.Generator, optional
        Makes the ranking repeatable.
    **settings
        Further settings of `WeightedBivariate`, such as ``sampler`` or ``draws``.

    Returns
    -------
    SelectionRanking
    """
    exact = settings.get("sampler", "exact") == "exact"
    check_choice("by", by, ["dic", *["loo"] * bool(loo), *["probability"] * exact])
    if fixed := sorted({"favours", "weight"} & set(settings)):
        raise ValueError(f"rank_selections tries every built-in weight, and would ignore {listed(fixed)}.")
    rng, models = np.random.default_rng(random_state), {}
    for favours in product(SIGNS, repeat=2):
        absent = [name for name, side in zip(EXPONENTS, favours, strict=True) if side is None]
        own = {name: (priors or {})[name] for name in prior_names(priors) if name not in absent}
        seed = int(rng.integers(2**32))
        model = WeightedBivariate(formula, favours=favours, priors=own, random_state=seed, **settings).fit(
            data
        )
        sides = [f"{side} {name}" for side, name in zip(favours, model.data_, strict=True) if side]
        models[" or ".join(sides) or NO_SELECTION] = model

    table = _table(models, loo, exact)
    table = table.sort_values({"loo": "loo_gap"}.get(by, by), ascending=by != "probability", kind="stable")
    shared = [note for note in model.notes_ if all(note in other.notes_ for other in models.values())]
    return SelectionRanking(table, {name: models[name] for name in table.index}, shared + _cautions(table))


def _table(models: Mapping[str, WeightedBivariate], loo: bool, exact: bool) -> pd.DataFrame:
    criteria, pointwise, counts = zip(*(model._scores(loo) for model in models.values()), strict=True)
    scores = pd.DataFrame(list(criteria), labels(list(models), "model"))
    table = scores[["dic", "p_dic"]].assign(dic_gap=scores["dic"] - scores["dic"].min())
    table["dic_rank"] = table["dic"].rank(method="first").astype(int)
    if loo:
        leader = pointwise[scores["elpd_loo"].argmax()]
        table["elpd_loo"], table["loo_gap"] = (
            scores["elpd_loo"],
            scores["elpd_loo"].max() - scores["elpd_loo"],
        )
        table["loo_gap_se"] = [gap_error(leader - own, counts[0]) for own in pointwise]
        table["loo_rank"] = table["loo_gap"].rank(method="first").astype(int)
        table["pareto_k"] = scores["pareto_k"]
    if exact:
        table["probability"] = special.softmax([model.log_evidence_ for model in models.values()])
    return table.assign(converged=[model.converged_ for model in models.values()])


def _cautions(table: pd.DataFrame) -> list[str]:
    notes, close = [], table.index[table["dic_gap"] < CLOSE]
    if NO_SELECTION in close:
        notes.append(
            f"There is no clear sign of selection: {NO_SELECTION!r} is within {CLOSE:g} of the best DIC."
        )
    elif len(close) > 1:
        notes.append(f"DIC cannot separate {listed(close, 9)}: they are within {CLOSE:g} of the best.")
    if not table["converged"].all():
        notes.append(f"The sampler did not converge for {listed(table.index[~table['converged']], 9)}.")
    if "pareto_k" in table and (unstable := ~(table["pareto_k"] <= 0.7)).any():
        notes.append(f"LOO is unreliable for {listed(table.index[unstable], 9)}: see pareto_k.")
    return [*notes, "The ranking assumes a normal parent. A skewed one can pass for selection."]
