"""The flat-prior posterior of probit coefficients, drawn without latent variables.

The log likelihood is a quadratic about its maximum plus a remainder for each row. The quadratic costs
nothing per draw. The remainders shrink as the sample grows, so they are summed over a subsample that
takes every influential row and just enough of the others.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core.families import LOG_ROOT_2PI
from surveyblend.core.matrix import Matrix, block_gram
from surveyblend.core.sampler import Student, independence_metropolis
from surveyblend.core.types import FloatArray

LOG_DENSITY_ERROR = 0.03  # the standard error that subsampling may add to the log posterior
FEWEST_ROWS, MOST_ROWS = 64, 10_000
WARMUP = 50


class Expansion(NamedTuple):
    """Each row's log likelihood and two derivatives, in its predictor signed towards its outcome."""

    margin: FloatArray
    value: FloatArray
    slope: FloatArray
    curvature: FloatArray

    @classmethod
    def at(cls, margin: FloatArray) -> "Expansion":
        value = special.log_ndtr(margin)
        slope = np.exp(-0.5 * margin**2 - LOG_ROOT_2PI - value)
        return cls(margin, value, slope, slope * (slope + margin))

    def remainder(self, move: FloatArray) -> FloatArray:
        """What the quadratic misses when the margins move."""
        quadratic = self.value + move * (self.slope - 0.5 * self.curvature * move)
        return np.asarray(special.log_ndtr(self.margin + move) - quadratic)


class LogPosterior(NamedTuple):
    """The log posterior at ``maximum + factor @ step``, where the quadratic makes steps standard normal."""

    factor: FloatArray
    signed_rows: FloatArray
    weights: FloatArray
    expansion: Expansion

    def __call__(self, steps: FloatArray) -> FloatArray:
        flat = steps.reshape(-1, steps.shape[-1])
        total = -0.5 * np.sum(flat**2, axis=1)
        for span, block in Matrix.of(flat).blocks(len(self.weights)):
            total[span] += self.expansion.remainder(block @ self.signed_rows.T) @ self.weights
        return np.asarray(total.reshape(steps.shape[:-1]))


def log_posterior(X: Matrix, y: FloatArray, counts: FloatArray, coef: FloatArray) -> LogPosterior:
    """Expand the log likelihood of 0/1 outcomes, each seen ``counts`` times, about its maximum."""
    sign = 2.0 * y - 1.0
    margin, information = np.empty(len(X)), np.zeros((len(coef),) * 2)
    for span, block in X.blocks():
        margin[span] = sign[span] * (block @ coef)
        information += block_gram(block, counts[span] * Expansion.at(margin[span]).curvature)
    factor = np.linalg.inv(np.linalg.cholesky(information)).T  # triangular, so origins and units drop out
    importance = np.empty(len(X))
    for span, block in X.blocks():
        reach, expansion = 2 * np.linalg.norm(block @ factor, axis=1), Expansion.at(margin[span])
        importance[span] = counts[span] * np.abs(expansion.remainder(np.array([reach, -reach]))).max(axis=0)

    # A remainder at two standard deviations is about twice its root mean square.
    size = np.clip((importance.sum() / (2 * LOG_DENSITY_ERROR)) ** 2, FEWEST_ROWS, MOST_ROWS)
    if len(X) <= 2 * size:
        rows, chance = np.arange(len(X)), np.ones(len(X))
    else:  # systematic sampling along the margins, so that the order of the rows cannot matter
        chance = np.minimum(importance * (size / importance.sum()), 1.0)
        order = np.argsort(margin)
        rows = order[np.diff(np.floor(np.cumsum(chance[order]) + 0.5), prepend=0.0) > 0]
    signed_rows = X.take(rows).dense() @ factor * sign[rows, None]
    return LogPosterior(factor, signed_rows, counts[rows] / chance[rows], Expansion.at(margin[rows]))


def draw_probit(
    rng: np.random.Generator,
    X: Matrix,
    y: FloatArray,
    counts: FloatArray,
    coef: FloatArray,
    shape: tuple[int, int],
) -> FloatArray:
    """Draw coefficients, of shape (chain, draw, term), by independence Metropolis from the maximum."""
    target = log_posterior(X, y, counts, coef)
    proposal, efficiency = _tune(rng, target)
    thin = int(np.clip(1.4 / efficiency, 1, 10))
    steps = proposal.draw(rng, (shape[0], (WARMUP + shape[1]) * thin))
    held = independence_metropolis(rng, target(steps) - proposal.log_density(steps))
    kept = np.take_along_axis(steps, held[:, WARMUP * thin :: thin, None], axis=1)
    return np.asarray(coef + kept @ target.factor.T)


def _tune(rng: np.random.Generator, target: LogPosterior) -> tuple[Student, float]:
    """Move the Laplace proposal towards a skewed posterior. Also give its importance-sampling efficiency."""
    width = len(target.factor)
    proposal = Student(np.zeros(width), np.eye(width), max(8, 2 * width))
    for size in (400, 2000, 2000, 2000):
        steps = proposal.draw(rng, (size,))
        shares = special.softmax(target(steps) - proposal.log_density(steps))
        effective = 1 / (shares @ shares)
        if effective > 0.7 * size:
            break
        mean, scale = Matrix.of(steps).moments(shares)
        trust = effective / (effective + np.array([width, width**2]))  # noise grows with the parameters
        proposal = proposal._replace(
            mean=proposal.mean + trust[0] * (mean - proposal.mean),
            scale=proposal.scale + trust[1] * (scale - proposal.scale),
        )
    return proposal, float(effective / size)
