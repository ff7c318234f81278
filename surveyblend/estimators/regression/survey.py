"""The design-based generalised linear model."""

from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError
from surveyblend.core.sampler import Student
from surveyblend.core.survey_glm import fit_survey_glm
from surveyblend.estimators.base import RandomState
from surveyblend.estimators.prediction import Regression, predict_interval, predict_mean
from surveyblend.results.idata import Draws
from surveyblend.results.tables import t_table
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.model import compile_model


class SurveyRegression(Regression):
    """A regression on the probability sample alone, with design-based standard errors, as R's ``svyglm``.

    Parameters
    ----------
    formula : str
        ``"y ~ x1 + x2"``. It may hold an ``offset(...)``.
    family : {"gaussian", "binomial", "probit", "poisson"}
        The outcome's distribution. ``"binomial"`` has the logit link.
    design, draws, chains, random_state
        As for every estimator.

    Attributes
    ----------
    coef_ : Series
        The coefficients, by term.
    covariance_ : DataFrame
        Their design-based covariance.
    df_ : float
        The degrees of freedom of the intervals: the design's, plus one, less the number of terms.
    """

    def __init__(
        self,
        formula: str,
        *,
        family: str = "gaussian",
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _fit(self, data: Data) -> None:
        label = data.require_probability(or_only=True)
        model = compile_model(data, self.formula, self.family, samples=[label], offset=True)
        sample = model.samples[label]
        terms = self._remember(model, sample)
        fit = fit_survey_glm(sample.X, sample.y, self._family, sample.design, offset=sample.offset)
        design_df = sample.design.df
        if design_df < 1 or np.count_nonzero(sample.design.weights) <= len(terms):
            raise DataError(
                f"{label!r} has too few usable rows or PSUs to give standard errors for {len(terms)} terms."
            )
        self.df_ = max(design_df + 1 - len(terms), 1.0)
        if design_df < len(terms):
            data.notes.append(
                f"The design has {design_df:g} degrees of freedom for {len(terms)} terms. Intervals use 1."
            )
        self.coef_ = pd.Series(fit.coef, terms, name="estimate")
        self.covariance_ = pd.DataFrame(fit.covariance, terms, terms)

    def _summary(self, level: float) -> pd.DataFrame:
        sd = np.sqrt(np.maximum(np.diag(self.covariance_), 0))
        return t_table(self.coef_.index, self.coef_.to_numpy(), sd, level, self.df_, df=self.df_)

    def _draws(self) -> Draws:
        sampling = Student(self.coef_.to_numpy(), self.covariance_.to_numpy(), self.df_)
        beta = sampling.draw(self._rng("draws"), (self.chains, self.draws))
        return Draws({"beta": beta}, {"beta": ["term"]}, {"term": self.coef_.index}, design_based=True)

    def predict(self, X: Any, level: float | None = None) -> pd.Series | pd.DataFrame:
        """The expected outcome of each row, or NaN where a covariate is missing.

        Parameters
        ----------
        X : pandas or polars DataFrame
            The covariates.
        level : float, optional
            If given, the result is a table with a standard error and an interval at that level.
        """
        self._check_fitted()
        fitted = (self._encoder, self._family, self.coef_.to_numpy())
        if level is None:
            return predict_mean(*fitted, X)
        return predict_interval(*fitted, self.covariance_.to_numpy(), self.df_, X, level)
