"""Population estimators that predict each outcome for the reference sample."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from surveyblend.core.errors import DataError
from surveyblend.core.families import FAMILIES, GAUSSIAN, LOGIT, POISSON, Binary, Family
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.crossfit import Learner
from surveyblend.core.population.imputation import OutcomeModel
from surveyblend.core.population.methods import Grouping, Linearised, Modelled, summing_to_one
from surveyblend.core.population.quantiles import modelled_quantiles
from surveyblend.core.population.table_rows import Request, Rows, group_rows, side_by_side, table_rows
from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.estimators.base import check_choice, check_count
from surveyblend.estimators.population.base import Method, PopulationEstimator
from surveyblend.spec.data import Data
from surveyblend.spec.formula import Expression
from surveyblend.spec.messages import listed
from surveyblend.spec.questions import NO_GROUP, Question, Subgroups

FOLDS = 5


@dataclass
class ByModel:
    """A model for each outcome, or for each of its levels. ``own`` picks the rows that it is fitted to."""

    core: Modelled
    family: Family | None
    own: BoolArray | slice

    def _family(self, indicator: bool) -> Family:
        if indicator:
            return self.family if isinstance(self.family, Binary) or self.family is GAUSSIAN else LOGIT
        return POISSON if self.family is POISSON else GAUSSIAN

    def _fit(self, name: str, y: FloatArray, indicator: bool, total: bool = False) -> Linearised:
        y, family, learner = y[self.own], self._family(indicator), self.core.model.learner
        if np.isnan(y).all():
            raise DataError(f"{self.core.model.X.label} has no values of the outcome {name!r}.")
        if family is POISSON and (y < 0).any():
            raise DataError(
                f"The Poisson outcome {name!r} is negative in {int((y < 0).sum()):,} of its rows."
            )
        if learner and is_classifier(learner.model) and not indicator:
            raise ValueError(f"{name!r} holds numbers, which a classifier cannot predict. Use a regressor.")
        try:
            return self.core.linearise(y, family, total)
        except DataError as error:
            raise DataError(f"{name!r} cannot be modelled from the rows that answer it. {error}") from None

    def fits(self, question: Question, total: bool) -> list[Linearised]:
        fits = [self._fit(question.name, y, bool(question.levels), total) for y in question.columns()]
        return summing_to_one(fits) if len(fits) > 1 else fits

    def rows(self, question: Question, request: Request) -> Rows:
        fits = self.fits(question, request.total)
        return side_by_side([table_rows(fit, fit.spread(request.pairs), request) for fit in fits])

    def _below(self, fit: Linearised, below: FloatArray, request: Request) -> Rows:
        return group_rows(fit, fit.spread(), request)

    def quantiles(self, question: Question, levels: FloatArray, request: Request) -> Rows:
        (y,), pairs = question.columns(), request.pairs

        def shares(value: FloatArray) -> tuple[Rows, FloatArray | None]:
            below = np.where(np.isnan(y), np.nan, y <= value)
            fit = self._fit(question.name, below, True)
            rows = self._below(fit, below, request._replace(indicator=True, pairs=None))
            return rows, pairs and fit.spread(pairs).correlation(pairs)

        return modelled_quantiles(shares, y[~np.isnan(y)], levels, request)


class ModelledEstimator(PopulationEstimator):
    """Subgroups must be known in both samples, and each gets a level of its own in the outcome's model."""

    family: str
    _max_subgroups = 200
    _outcome_matrices: tuple[Matrix, Matrix]
    _learner: Learner | None = None

    def _check_family(self) -> None:
        check_choice("family", self.family, ("auto", *FAMILIES))

    def _as_learner(self, setting: str, model: Any, folds: int | None, needs: str) -> Learner:
        if not (hasattr(model, "fit") and hasattr(model, needs)) or isinstance(model, type):
            raise ValueError(f"{setting} must be a scikit-learn estimator that has {needs}, not {model!r}.")
        if is_classifier(model) and not hasattr(model, "predict_proba"):
            raise ValueError(f"{setting} is a classifier without predict_proba, so it gives no shares.")
        check_count("folds", FOLDS if folds is None else folds, 2)
        return Learner(model, folds or FOLDS, int(self._rng(setting).integers(2**31)))

    def _reading(self, expression: Expression) -> str:
        if self.family == "auto" or expression not in self._outcomes:
            return "auto"
        return "binary" if isinstance(FAMILIES[self.family], Binary) else "numbers"

    @cached_property
    def _both(self) -> tuple[IntArray, BoolArray]:
        """The usable rows of both samples, and which of them are the nonprobability sample's."""
        own, reference = self._compiled.own, self._compiled.reference
        assert reference is not None
        side = np.zeros(len(self._frame), dtype=np.int8)
        side[own.rows], side[reference.rows] = 1, 2
        rows = np.flatnonzero(side)
        return rows, side[rows] == 1

    def _subgroup_rows(self) -> IntArray:
        return self._both[0]

    def _modelled(self, subgroups: Subgroups, **settings: Any) -> Modelled:
        is_own, compiled = self._both[1], self._compiled
        assert compiled.reference is not None
        grouping = Grouping(subgroups.size, subgroups.codes[is_own], subgroups.codes[~is_own])
        assert grouping.reference is not None
        for sample, codes in ((compiled.own, grouping.own), (compiled.reference, grouping.reference)):
            found = np.flatnonzero(np.bincount(codes))
            lacking = [
                n for n, levels in subgroups.labels.items() if all(levels[g] == NO_GROUP for g in found)
            ]
            if lacking:
                raise DataError(
                    f"{sample.label!r} has no values of {listed(lacking)}, and {type(self).__name__} needs "
                    "subgroups in both samples. Calibration and PropensityWeighting need them in the panel "
                    "only."
                )
        model = OutcomeModel(
            *self._outcome_matrices, grouping.own, grouping.reference, grouping.size, self._learner
        )
        return Modelled(self._samples, grouping, model, **settings)

    def _method(self, data: Data, subgroups: Subgroups, reused: bool) -> Method:
        return ByModel(
            self._modelled(subgroups, **self._prediction()), FAMILIES.get(self.family), slice(None)
        )

    def _prediction(self) -> dict[str, Any]:
        """How `Modelled` uses the outcome's model."""
        return {"robust": True}
