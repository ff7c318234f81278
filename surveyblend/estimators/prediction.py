"""What the regression estimators share: predictions from a linear predictor, and their score."""

from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.deviance import Baseline, deviance_explained
from surveyblend.core.families import Family
from surveyblend.core.types import FloatArray
from surveyblend.estimators.base import Estimator, check_is_outcome
from surveyblend.results.tables import critical_value, labels, table
from surveyblend.spec.data import Data
from surveyblend.spec.encoder import Encoder
from surveyblend.spec.model import Model, NewRows, Sample, encode_new
from surveyblend.spec.sampling import read_weights


class Regression(Estimator):
    """An estimator of the coefficients of a generalised linear model."""

    coef_: pd.Series

    def _remember(self, model: Model, sample: Sample) -> pd.Index:
        """Keep what predictions and scores need, and return the terms. ``sample`` sets the level to beat."""
        self._encoder, self._outcome, self._family = model.encoder, model.outcome.coding, model.outcome.family
        self._baseline = Baseline.of(sample.y, sample.design.weights, sample.offset)
        return labels(model.terms)

    def score(self, X: Any, y: Any = None) -> float:
        """The share of deviance explained (R² for a Gaussian outcome) in the probability rows of X.

        Rows count by their weights, and incomplete rows are left out. The comparison is with the level of
        the fitted survey rows, so that a held-out fold of any size has a score. Higher is better.

        Parameters
        ----------
        X : pandas or polars DataFrame
            Stacked samples, or one sample with no source column. It holds the outcome too.
        y : array, optional
            Only for scikit-learn tools that pass one. It must be the formula's own outcome column.
        """
        self._check_fitted()
        data = Data(X, self.design)
        if y is not None:
            check_is_outcome(data, self.formula, y)
        label = data.require_probability(or_only=data.design.source not in data.frame)
        at = data.complete_rows(label, (*self._outcome.expression.variables, *self._encoder.variables))
        weights: FloatArray = np.ones(len(at))
        if data.design.weights:
            weights = read_weights(data.series(data.design.weights).iloc[at], repr(label))
        matrix, offset, _ = self._encoder.encode(data, at)
        shift = np.zeros(len(at)) if offset is None else offset
        eta, null = matrix @ self.coef_.to_numpy() + shift, self._baseline.level(self._family) + shift
        return deviance_explained(self._outcome.values(data, at), weights, self._family, eta, null)


def on_all_rows(new: NewRows, values: FloatArray) -> FloatArray:
    """Values for every row that was passed in, with NaN where a covariate is missing."""
    whole = np.full(len(new.data), np.nan)
    whole[new.rows] = values
    return whole


def linear_predictor(new: NewRows, coef: FloatArray) -> FloatArray:
    return new.X @ coef if new.offset is None else new.X @ coef + new.offset


def predict_mean(encoder: Encoder, family: Family, coef: FloatArray, X: Any) -> pd.Series:
    """The expected outcome of each row."""
    new = encode_new(encoder, X)
    mean = on_all_rows(new, family.mean(linear_predictor(new, coef)))
    return pd.Series(mean, index=new.data.frame.index, name="estimate")


def predict_interval(
    encoder: Encoder,
    family: Family,
    coef: FloatArray,
    covariance: FloatArray,
    df: float,
    X: Any,
    level: float,
) -> pd.DataFrame:
    """The expected outcome of each row, with a t interval made on the scale of the link."""
    new = encode_new(encoder, X)
    eta, sd = linear_predictor(new, coef), np.sqrt(new.X.quadratic_forms(covariance))
    return interval_table(new, family, eta, sd, critical_value(level, df))


def interval_table(
    new: NewRows, family: Family, eta: FloatArray, sd: FloatArray, multiple: FloatArray | float
) -> pd.DataFrame:
    """Expected outcomes, from linear predictors and their standard errors."""
    margin = multiple * sd
    columns = (family.mean(eta), sd * family.slope(eta), family.mean(eta - margin), family.mean(eta + margin))
    return table(new.data.frame.index, *(on_all_rows(new, column) for column in columns))
