"""From draws of a regression's coefficients to its rows: likelihoods, new outcomes and scores."""

import numpy as np

from surveyblend.core.blending.sample_fits import Rows
from surveyblend.core.families import POISSON, Family
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import FloatArray
from surveyblend.core.variance import kish_size


def predictors(rows: Rows, beta: FloatArray) -> FloatArray:
    """The linear predictor, (..., row), for coefficients (..., term)."""
    eta = beta @ rows.X.dense().T
    return np.asarray(eta if rows.offset is None else eta + rows.offset)


def draw_sigma(rng: np.random.Generator, rows: Rows, weights: FloatArray, beta: FloatArray) -> FloatArray:
    """The error's standard deviation given each draw of the coefficients, under Jeffreys's prior."""
    shares, centre = weights / weights.sum(), beta.mean(axis=0)
    residual, shift = rows.y - predictors(rows, centre), beta - centre
    slope = shift @ rows.X.gram(shares) - 2 * rows.X.weighted_sum(shares * residual)
    mean_square, n = shares @ residual**2 + (slope * shift).sum(axis=1), kish_size(weights)
    return np.asarray(np.sqrt(mean_square * n / rng.chisquare(n, len(beta))))


def new_outcomes(
    rng: np.random.Generator, family: Family, eta: FloatArray, sigma: FloatArray | float, dispersion: float
) -> FloatArray:
    """Random outcomes. Overdispersed counts are negative binomial, with `dispersion` times their mean."""
    if family is POISSON and dispersion > 1:
        rate = rng.gamma(family.mean(eta) / (dispersion - 1), dispersion - 1)
        eta = np.log(np.maximum(rate, 1e-300))
    return family.sample(rng, eta, sigma)


def mean_limits(X: Matrix, shifts: FloatArray, level: float) -> FloatArray:
    """Equal-tailed limits (2, row) of X times draws of the coefficients less their mean."""
    if cells := X.cells():
        return mean_limits(cells[0], shifts, level)[:, cells[1]]
    return np.hstack(
        [np.empty((2, 0)), *(_limits(block @ shifts.T, level) for _, block in X.blocks(len(shifts)))]
    )


def outcome_spread(
    rng: np.random.Generator,
    X: Matrix,
    offset: FloatArray | None,
    family: Family,
    parameters: tuple[FloatArray, FloatArray | None],
    dispersion: float,
    level: float,
) -> FloatArray:
    """The sd and equal-tailed limits (3, row) of new outcomes, from draws of the coefficients and sigma."""
    if offset is None and (cells := X.cells()):
        return outcome_spread(rng, cells[0], None, family, parameters, dispersion, level)[:, cells[1]]
    result, (beta, sigma) = np.empty((3, len(X))), parameters
    for span, block in X.blocks(len(beta)):
        eta = block @ beta.T if offset is None else block @ beta.T + offset[span, None]
        values = new_outcomes(rng, family, eta, 1.0 if sigma is None else sigma, dispersion)
        first = values[:, :1]
        result[:, span] = values.std(axis=1), *(_limits(values - first, level) + first.T)
    return result


def _limits(values: FloatArray, level: float) -> FloatArray:
    """Limits of each row of draws about zero. Single precision sorts twice as fast."""
    tail, ordered = int((1 - level) / 2 * (values.shape[1] - 1)), values.astype(np.float32)
    ordered.sort(axis=1)
    return ordered[:, [tail, -1 - tail]].T.astype(float)
