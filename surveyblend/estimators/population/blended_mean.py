"""A probability sample's own estimate, sharpened by a panel's as far as the two agree."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError
from surveyblend.core.families import FAMILIES
from surveyblend.core.population.blended_mean import Blend, borrowing, direct_estimate
from surveyblend.core.population.calibration import raking
from surveyblend.core.population.limits import ratio
from surveyblend.core.population.methods import Linearised
from surveyblend.core.population.table_rows import Request, Rows, side_by_side
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import Weighting, to_reference
from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.estimators.base import RandomState
from surveyblend.estimators.population.modelled import ByModel, ModelledEstimator
from surveyblend.estimators.population.samples import Compiled, check_columns, with_reference
from surveyblend.results.idata import Draws
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.questions import Question, Subgroups


@dataclass
class ByBlend(ByModel):
    """Each modelled estimate, blended with the direct one from the ``reference`` rows."""

    reference: BoolArray
    label: str

    def blends(self, question: Question, request: Request) -> list[Blend]:
        columns = question.columns()
        self._check_answered(question.name, columns[0])
        if not question.levels:
            self._check_codes(question.name, columns[0])
        fits = self.fits(question, request.total)
        return [self._blend(fit, y, request) for fit, y in zip(fits, columns, strict=True)]

    def _check_answered(self, name: str, y: FloatArray) -> None:
        if np.isnan(y[self.reference]).all():
            raise DataError(
                f"{self.label!r} has no values of the outcome {name!r}, so there is nothing to blend. "
                "DoublyRobust estimates an outcome that only the panel has."
            )

    def _check_codes(self, name: str, y: FloatArray) -> None:
        """Refuse a yes/no question that is coded 0/1 in one sample and 1/2 in the other."""
        sides = [y[self.reference], y[~self.reference]]
        ranges = [(np.fmin.reduce(side), np.fmax.reduce(side)) for side in sides]
        if sorted(ranges) == [(0, 1), (1, 2)] and not (y % 1 > 0).any():
            raise DataError(
                f"{name!r} is coded {ranges[0][0]:g}/{ranges[0][1]:g} in {self.label!r} and "
                f"{ranges[1][0]:g}/{ranges[1][1]:g} in the panel. Code it the same way in both."
            )

    def _blend(self, fit: Linearised, y: FloatArray, request: Request) -> Blend:
        return Blend(direct_estimate(fit, y[self.reference], request.total), fit, request)

    def rows(self, question: Question, request: Request) -> Rows:
        blends = self.blends(question, request)
        rows = side_by_side([blend.rows() for blend in blends])
        if request.pairs is None and len(blends) > 1:  # levels are blended one by one, and must add up
            whole = blends[0].adjusted.unit[:, None]
            factor = ratio(whole, rows["estimate"].sum(axis=1, keepdims=True))
            rows |= {
                name: np.minimum(rows[name] * factor, whole) for name in ("estimate", "sd", "lower", "upper")
            }
        return rows

    def _below(self, fit: Linearised, below: FloatArray, request: Request) -> Rows:
        return self._blend(fit, below, request).rows()

    def quantiles(self, question: Question, levels: FloatArray, request: Request) -> Rows:
        self._check_answered(question.name, question.columns()[0])
        if request.pairs is not None:
            raise ValueError("BlendedMean has no safe interval for differences of quantiles. Use SurveyMean.")
        return super().quantiles(question, levels, request)


class BlendedMean(ModelledEstimator):
    """Blend a probability sample's direct estimate with a panel's adjusted estimate of the same outcome.

    The panel is raked to the probability sample and corrected by a regression, which is doubly robust. The
    adaptive prior of `BlendedRegression` then decides how much of that estimate to take, allowing for the
    sampling error that the two share. ``lower`` and ``upper`` are the credible interval. ``safe_lower`` and
    ``safe_upper`` hold their level whatever the panel's bias.

    Parameters
    ----------
    formula : str
        ``"y ~ x1 + x2"``. Both samples need the outcome and the covariates.
    family : {"auto", "gaussian", "binomial", "probit", "poisson"}
        The regression. "auto" is logistic for shares and linear for numbers.
    population_size : float, optional
        Scales the design weights to this sum. Totals need it if the weights average about 1.
    design, draws, chains, random_state
        As for every estimator.

    Attributes
    ----------
    borrowing_ : DataFrame
        For each outcome: the ``direct`` and ``adjusted`` estimates with their standard errors and
        ``correlation``; the adjusted one's ``panel_variance`` and ``reference_variance``; ``conflict``, their
        gap in standard errors; and ``panel_weight``, how far the blend moves from the first to the second.
    """

    def __init__(
        self,
        formula: str,
        *,
        family: str = "auto",
        population_size: float | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.population_size = population_size
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _adjust(self, data: Data) -> tuple[Compiled, Weighting]:
        self._check_family()
        formula = data.formula(self.formula)
        compiled = with_reference(data, formula, self.population_size)
        own, reference = compiled.own, compiled.reference
        assert reference is not None
        check_columns(compiled, own.X)
        self._outcome_matrices, scores = (own.X, reference.X), Scores(reference.X, reference.design.weights)
        kept = compiled.represented(data, own.X, scores)
        return compiled, to_reference(own.X, kept, scores, reference.design.replicates, raking)

    def _answer_rows(self) -> IntArray:
        return self._both[0]

    def _method(self, data: Data, subgroups: Subgroups, reused: bool) -> ByBlend:
        is_own, core = self._both[1], self._modelled(subgroups, robust=True)
        return ByBlend(core, FAMILIES.get(self.family), is_own, ~is_own, str(data.probability))

    def _blends(self) -> list[Blend]:
        data = self._data()
        method = self._method(data, self._everyone(), False)
        return [b for q in self._questions(data) for b in method.blends(q, Request(indicator=bool(q.levels)))]

    @cached_property
    def borrowing_(self) -> pd.DataFrame:
        rows = [
            {name: column.item() for name, column in borrowing(blend).items()} for blend in self._blends()
        ]
        return pd.DataFrame(rows, self._table.index)

    def _draws(self) -> Draws:
        blends, rng = self._blends(), self._rng("posterior")
        ranks = self._ranks([blend.direct for blend in blends])
        columns = [np.quantile(blend.draw(rng, len(ranks)), ranks[:, k]) for k, blend in enumerate(blends)]
        draws, own = np.column_stack(columns), np.array([b.rows()["estimate"].item() for b in blends])
        draws *= np.where(own == 0, 1.0, ratio(self._table["estimate"].to_numpy(), own))  # as in the summary
        draws = np.where([blend.request.share for blend in blends], np.minimum(draws, 1.0), draws)
        return replace(self._as_draws(draws), design_based=False)
