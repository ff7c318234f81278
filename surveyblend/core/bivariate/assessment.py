"""What the posterior says of the model's fit, and of the bias."""

from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core.bivariate import parent
from surveyblend.core.bivariate.family import Family
from surveyblend.core.bivariate.likelihood import log_density
from surveyblend.core.bivariate.nodes import representatives, row_nodes
from surveyblend.core.bivariate.selection import Selection, in_blocks
from surveyblend.core.types import FloatArray

ROWS_IN_FULL = 500
"""Up to this many rows, the penalties of DIC and LOO are computed at every row."""


class Penalised(NamedTuple):
    """Log densities of shape (draw, point) at rows that stand for ``counts`` rows each."""

    log_density: FloatArray
    counts: FloatArray

    @classmethod
    def of(cls, selection: Selection, params: FloatArray, data: FloatArray) -> "Penalised":
        """A row's penalty is small and smooth in its position, so close rows can share one."""
        points, counts = (
            representatives(data, 0.3) if len(data) > ROWS_IN_FULL else (data, np.ones(len(data)))
        )
        return cls(log_density(selection, params, points), counts)

    def total(self, pointwise: FloatArray, log_likelihood: FloatArray) -> float:
        """The sum over all rows of a pointwise score, as a correction to the exact mean log likelihood."""
        return float(log_likelihood.mean() + self.counts @ (pointwise - self.log_density.mean(axis=0)))

    def fitted(self, log_likelihood: FloatArray) -> float:
        """The log likelihood under the posterior mean of the density."""
        return self.total(
            special.logsumexp(self.log_density, axis=0, b=1 / len(self.log_density)), log_likelihood
        )


def dic(log_likelihood: FloatArray, plug_in: float) -> tuple[float, float]:
    """DIC and its effective number of parameters, given the log likelihood of the fitted model."""
    parameters = 2 * (plug_in - float(log_likelihood.mean()))
    return 2 * parameters - 2 * plug_in, parameters


def gap_error(gaps: FloatArray, counts: FloatArray) -> float:
    """The standard error of a sum of pointwise differences between two models."""
    return float(np.sqrt(counts @ (gaps - np.average(gaps, weights=counts)) ** 2))


def selected_moments(selection: Selection, params: FloatArray) -> FloatArray:
    """Means, standard deviations and correlation of the selected, in the units of the data."""
    moments = selection.moments(params)
    moments[:, :4] *= params[:, [2, 3, 2, 3]]
    moments[:, :2] += params[:, :2]
    return moments


def contributions(selection: Selection, params: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each variable's share of the selection, and its part in each mean's bias as (draw, cause, mean).

    By Stein's lemma the bias of the standardised means is R d, where R is the parent's correlation matrix
    and d holds the mean slope of the log weight along each variable, among the selected. So the parts
    add up exactly, and a variable that the weight ignores gets none.
    """
    rho, shift = params[:, 4:5], selection.moments(params)[:, :2]
    pull = (shift - rho * shift[:, ::-1]) / (1 - rho**2)
    if isinstance(selection, Family):
        pull = np.where(selection.signs, pull, 0.0)
    correlation = np.where(np.eye(2, dtype=bool), 1.0, rho[:, :, None])
    shares = np.abs(pull) / np.maximum(np.abs(pull).sum(axis=1, keepdims=True), 1e-300)
    return shares, pull[:, :, None] * correlation * params[:, None, 2:4]


def surfaces(selection: Selection, params: FloatArray, points: FloatArray) -> FloatArray:
    """The parent's density, the selected density and the weight, averaged over draws, as (point, 3)."""
    fraction = selection.fraction(params)

    def at(block: FloatArray) -> FloatArray:
        density = np.exp(parent.log_density(params, block[:, :1], block[:, 1:]))
        weight = np.exp(selection.log_weight(params, row_nodes(block)))
        return np.column_stack([part.mean(axis=1) for part in (density, density * weight / fraction, weight)])

    return in_blocks(at, points, len(params) // 4 + 1)
