"""The chance of joining a nonprobability sample, fitted against a reference (Chen, Li and Wu, 2020)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core.families import LOGIT, PROBIT
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.calibration import find_root, pool
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import Weighting, calibrated, column_totals, pseudo_inverse
from surveyblend.core.types import FloatArray


class Curve(NamedTuple):
    """A link at some linear predictors."""

    chance: FloatArray
    growth: FloatArray  # the derivative of log(chance)
    hazard: FloatArray  # the derivative of -log(1 - chance)
    hazard_growth: FloatArray  # the derivative of log(hazard)


def _logit(eta: FloatArray) -> Curve:
    chance = LOGIT.mean(np.maximum(eta, -200.0))
    rest = 1 - chance
    return Curve(chance, rest, chance, rest)


def _probit(eta: FloatArray) -> Curve:
    eta = np.clip(eta, -20.0, 20.0)
    chance, density = PROBIT.mean(eta), PROBIT.slope(eta)
    hazard = density / PROBIT.mean(-eta)
    return Curve(chance, density / chance, hazard, hazard - eta)


def _cloglog(eta: FloatArray) -> Curve:
    hazard = np.exp(np.clip(eta, -200.0, 6.0))
    chance = -np.expm1(-hazard)
    return Curve(chance, hazard * np.exp(-hazard) / chance, hazard, np.ones_like(eta))


class Link(NamedTuple):
    """A link's curve, and the linear predictor that gives a chance."""

    curve: Callable[[FloatArray], Curve]
    inverse: Callable[[float], float]

    def start(self, width: int, share: float) -> FloatArray:
        """The coefficients that give everyone the same chance."""
        return np.append(self.inverse(share), np.zeros(width - 1))


LINKS = {
    "logit": Link(_logit, special.logit),
    "probit": Link(_probit, special.ndtri),
    "cloglog": Link(_cloglog, lambda chance: float(np.log(-np.log1p(-chance)))),
}


def calibrated_propensity(
    X: Matrix, kept: FloatArray, reference: Scores, link: Link, start: FloatArray | None = None
) -> Weighting:
    """Solve ``sum(x / chance) = the reference's totals``, over the rows where ``kept`` is 1."""
    assert reference.X is not None

    def tilt(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        curve = link.curve(-eta)
        return 1 / curve.chance, curve.growth / curve.chance

    totals = column_totals(reference.X, reference.times)
    start = -link.start(len(totals), kept.sum() / totals[0]) if start is None else start
    return calibrated(X, kept, totals, tilt, reference, start)


def pseudo_likelihood(
    X: Matrix, kept: FloatArray, reference: Scores, link: Link, start: FloatArray | None = None
) -> Weighting:
    """Maximise ``sum(log odds)`` over the sample plus ``sum(weight * log(1 - chance))`` over the reference.

    The inverse chances are then scaled to the reference's sum, which adds one parameter and one equation.
    """
    assert reference.X is not None
    own, cell, counts = pool(X, kept)
    other, other_cell, mass = pool(reference.X, reference.times)
    constant = own.weighted_sum(counts) if link.curve is _logit else None

    def equations(coef: FloatArray) -> tuple[FloatArray, FloatArray]:
        theirs, totals = link.curve(other @ coef), constant
        if totals is None:
            mine = link.curve(own @ coef)
            totals = own.weighted_sum(counts * mine.hazard / mine.chance)
        return totals - other.weighted_sum(mass * theirs.hazard), mass * theirs.hazard * theirs.growth

    coef = link.start(X.shape[1], float(counts.sum() / mass.sum())) if start is None else start
    coef = find_root(equations, other, mass * link.curve(other @ coef).hazard, coef)

    mine, theirs = link.curve(own @ coef), link.curve(other @ coef)
    score = mine.hazard / mine.chance
    inverse = (counts > 0) / mine.chance
    inverse *= mass.sum() / (counts @ inverse)
    information = other.gram(mass * theirs.hazard * theirs.hazard_growth)
    if constant is None:
        information -= own.gram(counts * score * (mine.hazard_growth - mine.growth))
    bread = np.zeros((len(coef) + 1,) * 2)
    bread[:-1, :-1] = pseudo_inverse(information)
    bread[-1, :-1] = own.weighted_sum(counts * inverse * mine.growth) @ bread[:-1, :-1] / mass.sum()
    bread[-1, -1] = -1 / mass.sum()
    weights = kept * inverse[cell]
    return Weighting(
        weights,
        own=(Scores(X, kept * score[cell]), Scores(None, weights)),
        reference=(
            Scores(reference.X, -reference.times * theirs.hazard[other_cell]),
            Scores(None, -reference.times),
        ),
        slopes=(Scores(X, -weights * mine.growth[cell]), Scores(None, weights)),
        bread=bread,
        coef=coef,
    )
