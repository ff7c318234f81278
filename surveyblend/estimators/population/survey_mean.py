"""Design-based means, shares, totals and quantiles."""

import numpy as np

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.population.weighting import Weighting
from surveyblend.estimators.base import RandomState
from surveyblend.estimators.population.base import PopulationEstimator
from surveyblend.estimators.population.samples import Compiled, on_population_scale
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.model import compile_model


class SurveyMean(PopulationEstimator):
    """Estimates from the probability sample alone, or the only sample, as R's ``svymean`` and ``svyby``.

    Parameters
    ----------
    formula : str
        ``"y1 + y2 ~ 1"``. `estimate` takes any other columns later.
    population_size : float, optional
        Scales the design weights to this sum. Totals need it if the weights average about 1.
    design, draws, chains, random_state
        As for every estimator.
    """

    def __init__(
        self,
        formula: str,
        *,
        population_size: float | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.population_size = population_size
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _adjust(self, data: Data) -> tuple[Compiled, Weighting]:
        formula, label = data.formula(self.formula), data.require_probability(or_only=True)
        if formula.terms != ((),):
            raise FormulaError(
                f"SurveyMean would ignore the right side of {self.formula!r}. Write '~ 1', and get subgroups "
                "from estimate(by=...)."
            )
        model = compile_model(data, formula, samples=[label])
        rows = int(np.count_nonzero(model.samples[label].design.weights))
        if rows < 2:
            raise DataError(f"{label!r} has only one row with weight, which gives no standard error.")
        sample, sized = on_population_scale(data, model.samples[label], self.population_size, rows - 1)
        replicates = sample.design.replicates
        weighting = Weighting(sample.design.weights, replicates=replicates.weights if replicates else None)
        return Compiled(model, sample, None, sized, self.population_size is not None), weighting
