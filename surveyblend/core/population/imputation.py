"""Predict an outcome that one sample has for the rows of a reference sample that lacks it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.families import GAUSSIAN, Family
from surveyblend.core.glm import SeparationError, check_rank, fit_glm, weak_ridge
from surveyblend.core.matching.donors import local_residuals, nearest_donors
from surveyblend.core.matching.points import Points
from surveyblend.core.matrix import Matrix, Part
from surveyblend.core.population.crossfit import Learner
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import gram, predictor
from surveyblend.core.types import BoolArray, FloatArray, IntArray


class Equations(NamedTuple):
    """A fitted regression's scores, its predictions' derivatives in both samples, and its bread."""

    scores: Scores
    own: Scores
    reference: Scores
    bread: FloatArray


class Prediction(NamedTuple):
    """Predictions for both samples. A cross-fitted learner has no equations."""

    own: FloatArray
    reference: FloatArray
    equations: Equations | None = None


class Imputed(NamedTuple):
    """Donated values, and the noise of donors that a variance over the recipients alone would miss."""

    values: FloatArray
    sharing: FloatArray  # for each donor, the root of its summed products of different recipients' weights
    residuals: FloatArray  # from its nearest fellows


def _with_indicators(X: Matrix, group: IntArray, table: FloatArray) -> Matrix:
    rows = np.asarray(X.rows)
    codes = np.zeros(rows.max() + 1, dtype=np.intp)
    codes[rows] = group
    names = tuple(f"subgroup {j + 1}" for j in range(table.shape[1]))
    return replace(X, parts=(*X.parts, Part(table, codes)), names=X.names + names)


@dataclass(eq=False)
class OutcomeModel:
    """The covariates of both samples, to which each subgroup adds a level of its own.

    Without that level, a model would pull every subgroup towards what its covariates predict.
    """

    X: Matrix
    reference: Matrix
    group: IntArray
    reference_group: IntArray
    n_groups: int
    learner: Learner | None = None
    _last: tuple[BoolArray, Matrix, Matrix] | None = None

    def _matrices(self, answered: BoolArray) -> tuple[Matrix, Matrix]:
        if self.n_groups == 1:
            return self.X, self.reference
        if self._last is None or (self._last[0] != answered).any():
            table = np.eye(self.n_groups)
            full = gram(_with_indicators(self.X, self.group, table), answered.astype(float))
            table = table[:, ~linalg.redundant(full)[self.X.shape[1] :]]
            own = _with_indicators(self.X, self.group, table)
            self._last = answered, own, _with_indicators(self.reference, self.reference_group, table)
        return self._last[1:]

    def predict(self, y: FloatArray, family: Family) -> Prediction:
        """Fit to the rows with an answer. A weak prior keeps separated coefficients finite."""
        answered = ~np.isnan(y)
        X, reference = self._matrices(answered)
        if self.learner:
            return Prediction(*self.learner.outcomes(X, y, reference))
        if np.ptp(y[answered]) == 0:
            return Prediction(np.full(len(X), y[answered][0]), np.full(len(reference), y[answered][0]))
        y, weights = np.where(answered, y, 0.0), answered.astype(float)
        try:
            fit = fit_glm(X, y, family, weights)
        except SeparationError:
            fit = fit_glm(X, y, family, weights, ridge=weak_ridge(X, weights))
        own, theirs = predictor(X, fit.coef), predictor(reference, fit.coef)
        equations = Equations(
            Scores(X, weights * family.working(y, own)[0]),
            Scores(X, weights * family.slope(own)),
            Scores(reference, family.slope(theirs)),
            linalg.inverse(fit.information),
        )
        return Prediction(family.mean(own), family.mean(theirs), equations)

    def donate(self, y: FloatArray, weights: FloatArray, neighbours: int, family: Family | None) -> Imputed:
        """Give each reference row the mean answer of its nearest donors in its own subgroup.

        With a family they are nearest in predicted mean, and otherwise in the covariates. A subgroup
        without donors gets NaN.
        """
        donors = np.flatnonzero(~np.isnan(y))
        if family is None:
            if len(donors) < len(y):  # a level in which nobody answers has no donors of its kind
                check_rank(self.X, gram(self.X, 1.0 - np.isnan(y)))
            own, theirs = self._points()
        else:
            predicted = self.predict(y, family if np.ptp(y[donors]) else GAUSSIAN)
            own = replace(Points.of(predicted.own), classes=self.group)
            theirs = replace(Points.of(predicted.reference), classes=self.reference_group)
        served = np.flatnonzero(np.bincount(self.group[donors], minlength=self.n_groups)[theirs.classes])
        values, (sharing, residuals) = np.full(len(theirs), np.nan), np.zeros((2, len(y)))
        if len(served):
            own, weights = own.take(donors), weights[served]
            near = nearest_donors(theirs.take(served), own, neighbours)
            values[served] = near.average(y[donors])
            shared = np.maximum(near.usage(weights) ** 2 - near.usage(weights**2, power=2), 0.0)
            sharing[donors], residuals[donors] = np.sqrt(shared), local_residuals(own, y[donors, None])[:, 0]
        return Imputed(values, sharing, residuals)

    def _points(self) -> tuple[Points, Points]:
        """Both samples as points: numbers in the donors' standard deviations, and factors as they are."""
        is_factor = [part.codes is not None and not part.values for part in self.X.parts]
        numeric = ~np.repeat(is_factor, [part.table.shape[1] for part in self.X.parts])
        numeric[0] = False  # the intercept
        sd = np.sqrt(np.diag(self.X.moments()[1]))[numeric]

        def points(X: Matrix, classes: IntArray) -> Points:
            rows = np.asarray(X.rows)
            codes = [p.codes[rows] for p in X.parts if p.codes is not None and not p.values]
            factors = np.array(codes, dtype=np.intp).reshape(len(codes), len(X)).T
            numbers = np.concatenate([block[:, numeric] for _, block in X.blocks()])
            return Points(numbers / np.where(sd > 0, sd, 1.0), factors, classes)

        return points(self.X, self.group), points(self.reference, self.reference_group)
