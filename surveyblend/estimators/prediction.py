"""Predictions from a fitted linear predictor, shared by the regression estimators."""

from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.families import Family
from surveyblend.core.types import FloatArray
from surveyblend.results.tables import critical_value, table
from surveyblend.spec.encoder import Encoder
from surveyblend.spec.model import NewRows, encode_new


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
