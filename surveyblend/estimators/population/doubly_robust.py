"""Mass imputation, corrected by the propensity-weighted mean of its residuals."""

from typing import Any

from surveyblend.core.errors import FormulaError
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import Weighting
from surveyblend.estimators.base import RandomState
from surveyblend.estimators.population.modelled import ModelledEstimator
from surveyblend.estimators.population.samples import Compiled, check_columns, with_reference
from surveyblend.estimators.population.selection import check_selection, fit_selection
from surveyblend.estimators.population.weight_reports import WeightReports
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.formula import Formula
from surveyblend.spec.messages import counted


class DoublyRobust(ModelledEstimator, WeightReports):
    """An estimate that is right if the outcome model or the selection model is (Chen, Li and Wu, 2020).

    Both models are in the standard error, so it too stays right when one of them is wrong.

    Parameters
    ----------
    formula : str
        ``"y ~ x1 + x2"``, the outcome model. `estimate` fits the same right side to any other outcome.
    family : {"auto", "gaussian", "binomial", "probit", "poisson"}
        The regression. "auto" is logistic for shares and linear for numbers.
    selection : str, optional
        The selection model, as ``"~ x1 + x3"``; by default the formula's right side.
    method : {"mle", "calibrated"}
        How the selection model is fitted, as in `PropensityWeighting`.
    link : {"logit", "probit", "cloglog"}
        The selection model's link.
    outcome_model, selection_model : scikit-learn estimator, optional
        Replace either regression. They get the model matrix without its intercept, and are cross-fitted.
        The selection model must be a classifier with ``predict_proba``.
    folds : int, optional
        For cross-fitting; 5 by default.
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
    """

    def __init__(
        self,
        formula: str,
        *,
        family: str = "auto",
        selection: str | None = None,
        method: str = "mle",
        link: str = "logit",
        outcome_model: Any = None,
        selection_model: Any = None,
        folds: int | None = None,
        population_size: float | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.selection = selection
        self.method = method
        self.link = link
        self.outcome_model = outcome_model
        self.selection_model = selection_model
        self.folds = folds
        self.population_size = population_size
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _check_settings(self) -> None:
        self._check_family()
        check_selection(self.method, self.link)
        if self.outcome_model is not None:
            if self.family != "auto":
                raise ValueError("An outcome_model replaces the regression, so family would be ignored.")
            self._learner = self._as_learner("outcome_model", self.outcome_model, self.folds, "predict")
        if self.selection_model is not None and (self.method, self.link) != ("mle", "logit"):
            raise ValueError(
                "A selection_model replaces the regression, so method and link would be ignored."
            )
        if self.folds is not None and self.outcome_model is None and self.selection_model is None:
            raise ValueError(
                "Without a scikit-learn model nothing is cross-fitted, so folds would be ignored."
            )

    def _selection_formula(self, data: Data, formula: Formula) -> Formula:
        if self.selection is None:
            return formula
        if not isinstance(self.selection, str) or self.selection.rpartition("~")[0].strip():
            raise FormulaError(
                f"selection takes a right side only, such as '~ age + sex', not {self.selection!r}."
            )
        return data.formula(f"{self.formula.partition('~')[0]}~{self.selection.rpartition('~')[2]}")

    def _adjust(self, data: Data) -> tuple[Compiled, Weighting]:
        self._check_settings()
        formula = data.formula(self.formula)
        selection = self._selection_formula(data, formula)
        if () not in formula.terms or () not in selection.terms:
            raise FormulaError("Both models need their intercept.")
        terms = {frozenset(term): term for term in (*selection.terms, *formula.terms)}
        both = formula._replace(
            terms=tuple(sorted(terms.values(), key=len)), offsets=formula.offsets + selection.offsets
        )
        compiled = with_reference(data, both, self.population_size)
        assert compiled.reference is not None
        self._outcome_matrices = compiled.matrices(data, formula)
        X, other = compiled.matrices(data, selection)
        design = compiled.reference.design
        reference, self._base = Scores(other, design.weights), compiled.own.design.weights
        check_columns(compiled, X)
        kept = compiled.represented(data, X, reference)
        self._selection = Scores(X, kept), reference
        if self.selection_model is None:
            settings = design.replicates, compiled.sized, self.method, self.link
            return compiled, fit_selection(data, X, kept, reference, *settings)
        learner = self._as_learner("selection_model", self.selection_model, self.folds, "predict_proba")
        weights, capped = learner.weights(X, kept, reference)
        if capped:
            data.notes.append(
                f"The selection model is all but certain that {counted(capped)} of {compiled.own.label!r} "
                "belong to the reference. Their weights were capped. A smoother model would serve better."
            )
        return compiled, Weighting(weights)
