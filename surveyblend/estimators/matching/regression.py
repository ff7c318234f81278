"""Conditional mean matching."""

import numpy as np
import pandas as pd

from surveyblend.core.matching.fused_means import independence_moments, regression_means
from surveyblend.estimators.base import RandomState
from surveyblend.estimators.matching.base import Matcher, mean_draws, regress, with_numbers
from surveyblend.results.idata import Draws
from surveyblend.results.tables import labels, t_table
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.model import encode_new


class RegressionMatching(Matcher):
    """Fill each gap with its least-squares prediction from the common variables.

    Predictions vary less than real values, so the fused file serves for means and little else. `summary`
    gives each outcome's mean over all files, with a standard error that allows for the imputation.

    Parameters
    ----------
    formula : str
        ``"y + z ~ x1 + x2"``: one or more numeric columns to fill, and the common variables.
    design : Design, optional
        Its columns describe every file that has them.
    draws, chains, random_state
        As for every estimator.

    Attributes
    ----------
    coef_ : DataFrame
        The coefficients, by term and outcome.
    mean_, covariance_ : Series, DataFrame
        The normal maximum-likelihood moments of the terms and the outcomes, if the outcomes are independent
        given the common variables.
    """

    def __init__(
        self,
        formula: str,
        *,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _fit(self, data: Data) -> None:
        formula, rows, files = self._read(data)
        self._encoder, X, outcomes, coef = regress(data, formula, rows, files.weights, spare=1)
        self._means = regression_means(X, outcomes, coef, files)
        self.coef_ = pd.DataFrame(coef, labels(X.names), labels(self._outcomes, "outcome"))
        variables = labels([*X.names[1:], *self._outcomes], "variable")
        mean, covariance = independence_moments(X, outcomes, coef, files.weights)
        self.mean_, self.covariance_ = (
            pd.Series(mean, variables),
            pd.DataFrame(covariance, variables, variables),
        )
        data.notes.append(
            "Imputed values are predictions: the fused file understates every outcome's spread."
        )

    def _summary(self, level: float) -> pd.DataFrame:
        means = self._means
        return t_table(self.coef_.columns, means.value, means.sd, level, means.df, df=np.asarray(means.df))

    def _draws(self) -> Draws:
        return mean_draws(self._rng("draws"), self._means, self._outcomes, (self.chains, self.draws))

    def _fill(self, data: Data) -> pd.DataFrame:
        new = encode_new(self._encoder, data)
        return with_numbers(data, self._outcomes, new.rows, new.X @ self.coef_.to_numpy())
