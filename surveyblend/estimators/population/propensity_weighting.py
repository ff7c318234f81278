"""Weights from each row's estimated chance of being in the nonprobability sample."""

from dataclasses import replace

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import Weighting
from surveyblend.core.types import FloatArray
from surveyblend.estimators.base import RandomState
from surveyblend.estimators.population.samples import Compiled, check_columns, on_its_own, with_reference
from surveyblend.estimators.population.selection import check_selection, fit_selection
from surveyblend.estimators.population.weight_reports import WeightReports
from surveyblend.results.tables import labels
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.population import Population
from surveyblend.spec.targets import Targets


class PropensityWeighting(WeightReports):
    """Inverse-propensity weights for a nonprobability sample (Chen, Li and Wu, 2020).

    Parameters
    ----------
    formula : str
        ``"y1 + y2 ~ x1 + x2"`` or ``"~ x1 + x2"``. The right side is the selection model.
    method : {"mle", "calibrated"}
        Maximise the pseudo-likelihood, or make the weighted covariates meet their targets exactly.
    link : {"logit", "probit", "cloglog"}
        The link of the selection model.
    population : Population, optional
        In place of a stacked reference sample. "mle" needs one made by ``from_frame``.
    population_size : float, optional
        Scales the design weights to this sum. Totals need it if the weights average about 1.
    design, draws, chains, random_state
        As for every estimator.

    Attributes
    ----------
    weights_ : Series
        One weight for each row passed to `fit`; NaN for reference rows and dropped rows.
    diagnostics_ : Series
        The weights' design effect, effective size and range, and the overlap.
    coef_ : Series
        The selection model's coefficients. The intercept is NaN where the population's size is unknown.
    """

    _size_advice = "Give the Population a size=, or with a reference sample give population_size=."

    def __init__(
        self,
        formula: str,
        *,
        method: str = "mle",
        link: str = "logit",
        population: Population | None = None,
        population_size: float | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.method = method
        self.link = link
        self.population = population
        self.population_size = population_size
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _adjust(self, data: Data) -> tuple[Compiled, Weighting]:
        check_selection(self.method, self.link)
        if self.population is None:
            compiled = with_reference(data, data.formula(self.formula), self.population_size)
            assert compiled.reference is not None
            own, design = compiled.own, compiled.reference.design
            reference, replicates = Scores(compiled.reference.X, design.weights), design.replicates
            kept = compiled.represented(data, own.X, reference)
            self._selection = Scores(own.X, kept), reference
        else:
            compiled, reference = self._known(data, self.population)
            own, kept, replicates = compiled.own, compiled.own.design.weights, None
        check_columns(compiled, own.X)
        weighting = fit_selection(
            data, own.X, kept, reference, replicates, compiled.sized, self.method, self.link
        )
        assert weighting.coef is not None
        self._base = own.design.weights
        self.coef_ = pd.Series(weighting.coef * (1 if self.method == "mle" else -1), labels(own.X.names))
        if not compiled.sized:
            self.coef_["Intercept"] = np.nan
        return compiled, weighting

    def _known(self, data: Data, population: Population) -> tuple[Compiled, Scores]:
        """The sample, and the population as rows that have no sampling error."""
        if self.population_size is not None or data.design.columns:
            raise ValueError(
                "With population=, there is no reference for a design or population_size to describe. Give "
                "the Population its size, or use Calibration to adjust a sample that has weights."
            )
        compiled = on_its_own(data, data.formula(self.formula))
        targets = Targets(population, compiled.model, data)
        targets.require_levels(compiled.own, both_ways=True)
        targets.require_factors()
        size, self._target_mean = targets.size, targets.mean
        if size is not None and size <= len(compiled.own.rows):
            raise DataError(f"The population, of {size:,.0f}, is no larger than {compiled.own.label!r}.")
        shares: FloatArray
        if self.method == "calibrated":
            X, shares = Matrix.of(targets.mean[None], compiled.model.terms), np.ones(1)
        elif targets.rows is None:
            raise ValueError(
                "method='mle' needs the population's rows, from Population.from_frame. With margins or "
                "totals, use method='calibrated'."
            )
        else:
            X, shares = targets.rows.X, targets.rows.weights / targets.rows.weights.sum()
        return replace(compiled, sized=size is not None), Scores(X, shares * (size or 1.0))
