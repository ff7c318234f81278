"""Impute the outcome for every row of the reference sample, and estimate from those rows."""

from typing import Any

from surveyblend.core.population.weighting import Weighting
from surveyblend.estimators.base import RandomState, check_choice, check_count
from surveyblend.estimators.population.modelled import ModelledEstimator
from surveyblend.estimators.population.samples import Compiled, check_columns, with_reference
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design


class MassImputation(ModelledEstimator):
    """The reference sample's weighted mean of values predicted from a nonprobability sample.

    Parameters
    ----------
    formula : str
        ``"y ~ x1 + x2"``. `estimate` fits the same right side to any other outcome.
    family : {"auto", "gaussian", "binomial", "probit", "poisson"}
        The regression. "auto" is logistic for shares and linear for numbers.
    method : {"glm", "nearest", "pmm"}
        Impute the regression's prediction, the answer of the donor nearest in the covariates, or that of
        the donor nearest in predicted mean (predictive mean matching). Tied donors are averaged.
    neighbours : int, optional
        The number of donors to average; 1 by default.
    outcome_model : scikit-learn estimator, optional
        Replaces the regression and is cross-fitted. Its predictions are matched to donors, so it needs
        ``method="pmm"``: a learner's own bias has no standard error. `DoublyRobust` corrects it instead.
    folds : int, optional
        For cross-fitting; 5 by default.
    population_size : float, optional
        Scales the design weights to this sum. Totals need it if the weights average about 1.
    design, draws, chains, random_state
        As for every estimator.
    """

    def __init__(
        self,
        formula: str,
        *,
        family: str = "auto",
        method: str = "glm",
        neighbours: int | None = None,
        outcome_model: Any = None,
        folds: int | None = None,
        population_size: float | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.method = method
        self.neighbours = neighbours
        self.outcome_model = outcome_model
        self.folds = folds
        self.population_size = population_size
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _check_settings(self) -> None:
        self._check_family()
        check_choice("method", self.method, ("glm", "nearest", "pmm"))
        if self.neighbours is not None:
            check_count("neighbours", self.neighbours)
            if self.method == "glm":
                raise ValueError("method='glm' has no donors, so it would ignore neighbours.")
        if self.family != "auto" and (self.method == "nearest" or self.outcome_model is not None):
            raise ValueError(
                "With method='nearest' or an outcome_model there is no regression for family to set."
            )
        if self.outcome_model is None:
            if self.folds is not None:
                raise ValueError(
                    "Without an outcome_model nothing is cross-fitted, so folds would be ignored."
                )
        elif self.method != "pmm":
            raise ValueError("An outcome_model needs method='pmm' here, or the correction of DoublyRobust.")
        else:
            self._learner = self._as_learner("outcome_model", self.outcome_model, self.folds, "predict")

    def _adjust(self, data: Data) -> tuple[Compiled, Weighting]:
        self._check_settings()
        formula = data.formula(self.formula)
        compiled = with_reference(data, formula, self.population_size)
        check_columns(compiled, compiled.own.X)
        self._outcome_matrices = compiled.matrices(data, formula)
        return compiled, Weighting(compiled.own.design.weights)

    def _prediction(self) -> dict[str, Any]:
        neighbours = 0 if self.method == "glm" else self.neighbours or 1
        return {"neighbours": neighbours, "on_means": self.method == "pmm"}
