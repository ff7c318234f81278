"""How much better a regression predicts some rows than a single level does."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from surveyblend.core.families import GAUSSIAN, Binary, Family
from surveyblend.core.glm import fit_glm, weak_ridge
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import FloatArray


class Baseline(NamedTuple):
    """What a model with only an intercept needs of the fitted rows."""

    y: FloatArray
    weights: FloatArray
    offset: FloatArray | None

    @classmethod
    def of(cls, y: FloatArray, weights: FloatArray, offset: FloatArray | None) -> Self:
        if offset is None:
            return cls(np.array([weights @ y / weights.sum()]), np.ones(1), None)
        return cls(y.copy(), weights.copy(), offset.copy())

    def level(self, family: Family) -> float:
        """The intercept. A weak prior keeps it finite where there are no events, or nothing else."""
        ones, mean = Matrix.of(np.ones((len(self.y), 1))), np.average(self.y, weights=self.weights)
        one_sided = family is not GAUSSIAN and (mean == 0 or (isinstance(family, Binary) and mean == 1))
        ridge = weak_ridge(ones, self.weights) if one_sided else None
        return float(fit_glm(ones, self.y, family, self.weights, offset=self.offset, ridge=ridge).coef[0])


def deviance_explained(
    y: FloatArray, weights: FloatArray, family: Family, eta: FloatArray, null: FloatArray
) -> float:
    """One less the ratio of the weighted deviances of two linear predictors."""
    best = 0.0 if family is GAUSSIAN or isinstance(family, Binary) else special.xlogy(y, y) - y
    return float(1 - weights @ (best - family.kernel(y, eta)) / (weights @ (best - family.kernel(y, null))))
