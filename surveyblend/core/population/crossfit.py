"""Out-of-fold predictions from scikit-learn estimators, for the outcome model and the selection model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from surveyblend.core.errors import DataError
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.types import BoolArray, FloatArray

CERTAINTY = 0.01  # a classifier's probabilities are kept this far from 0 and 1


class Learner(NamedTuple):
    """An unfitted estimator, the number of folds, and the seed of both."""

    model: Any
    folds: int
    seed: int

    def _fit(self, X: FloatArray, y: FloatArray) -> Any:
        model = clone(self.model)
        unseeded = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
        return model.set_params(**dict.fromkeys(unseeded, self.seed)).fit(X, y)

    def _predict(self, model: Any, X: FloatArray) -> FloatArray:
        return np.asarray(model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X), float)

    def _splits(self, usable: BoolArray) -> Iterator[tuple[BoolArray, BoolArray]]:
        """The rows to train on and the rows to predict. Every fold gets its share of the usable rows."""
        if usable.sum() < 2 * self.folds:
            raise DataError(f"{usable.sum()} rows are too few for {self.folds} folds.")
        order = np.random.default_rng(self.seed).permutation(len(usable))
        fold = np.empty(len(usable), dtype=np.intp)
        fold[order[np.argsort(usable[order], kind="stable")]] = np.arange(len(usable)) % self.folds
        for number in range(self.folds):
            yield usable & (fold != number), fold == number

    def outcomes(self, X: Matrix, y: FloatArray, reference: Matrix) -> tuple[FloatArray, FloatArray]:
        """Each row's prediction by the model that never saw it, and the models' mean for the reference."""
        own, other = X.dense()[:, 1:], reference.dense()[:, 1:]
        held_out, predicted = np.empty(len(own)), np.zeros(len(other))
        for train, test in self._splits(~np.isnan(y)):
            if np.ptp(y[train]) == 0:  # a classifier refuses a single class
                held_out[test] = y[train][0]
                predicted += y[train][0] / self.folds
                continue
            model = self._fit(own[train], y[train])
            held_out[test] = self._predict(model, own[test])
            predicted += self._predict(model, other) / self.folds
        return held_out, predicted

    def weights(self, X: Matrix, kept: FloatArray, reference: Scores) -> tuple[FloatArray, int]:
        """Weights from a classifier that tells the sample from the population, and how many were capped.

        The population is a systematic draw from the reference in proportion to its weights, as large as
        the training fold, so the estimator need not accept weights. Its odds are then the density ratio.
        """
        assert reference.X is not None
        own, other = X.dense()[:, 1:], reference.X.dense()[:, 1:]
        rng, chance = np.random.default_rng(self.seed), np.empty(len(own))
        for train, test in self._splits(kept > 0):
            size, order = int(train.sum()), rng.permutation(len(other))
            ladder = np.cumsum(reference.times[order])
            drawn = order[np.searchsorted(ladder, (np.arange(size) + rng.random()) * ladder[-1] / size)]
            model = self._fit(np.vstack([own[train], other[drawn]]), np.repeat([1.0, 0.0], size))
            chance[test] = self._predict(model, own[test])
        capped = int(np.count_nonzero((chance < CERTAINTY) & (kept > 0)))
        chance = np.clip(chance, CERTAINTY, 1 - CERTAINTY)
        odds = kept * (1 - chance) / chance
        return odds * (reference.times.sum() / odds.sum()), capped
