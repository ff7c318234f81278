"""The expected error of a blend at sample sizes that have not been fielded, and the best sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from surveyblend.core import linalg
from surveyblend.core.blending.adaptive import adaptive_posterior, moderated
from surveyblend.core.estimate import Estimate, diagonal
from surveyblend.core.types import FloatArray, IntArray

NODES = 1024


@dataclass(frozen=True)
class ErrorModel:
    """How the errors of a survey of n and a panel of m interviews depend on n and m. Matrices are (p, p)."""

    survey: FloatArray  # n × the covariance of the survey's estimate
    panel: FloatArray  # m × the covariance that the panel's rows give the panel's estimate
    bias: FloatArray  # the expected bias of the panel's estimate
    doubt: FloatArray  # the covariance of that bias
    # Where the panel is adjusted to the survey: n × the covariance that this adds to the panel's estimate,
    # and n × the covariance between the two estimates.
    adjustment: FloatArray | float = 0.0
    cross: FloatArray | None = None
    coef: FloatArray | float = 0.0  # the true values, which the prior on a shared scaling of slopes needs
    directions: FloatArray | None = None
    intercept: bool = True

    @cached_property
    def _nodes(self) -> FloatArray:
        """Evenly spread normal scores. They are always the same, so the error is smooth in n and m."""
        half = special.ndtri(qmc.Sobol(len(self.bias), rng=0).random(NODES // 2))
        nodes = np.concatenate([half, -half])
        return np.asarray(nodes @ linalg.inverse(linalg.root(nodes.T @ nodes / NODES)))

    def _covariances(self, n: float, m: float) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The panel's covariance, minus the survey's covariance with the gap, and the gap's covariance."""
        cross = np.zeros_like(self.survey) if self.cross is None else self.cross
        panel, shared = self.panel / m + self.adjustment / n, (self.survey - cross) / n
        return panel, shared, shared + panel - cross.T / n + self.doubt

    def adaptive_mse(self, n: float, m: float) -> FloatArray:
        """The MSE of each term under the adaptive prior, which has to learn the bias from the data.

        The estimate is the survey's plus a shift that depends on the gap between the two. The survey's
        error is normal given the gap, so one integral over the gap remains.
        """
        own, p = self.survey / n, len(self.bias)
        if m == 0:
            return diagonal(own)
        panel, shared, spread = self._covariances(n, m)
        noise = self._nodes @ linalg.root(spread).T
        survey_error = -noise @ linalg.inverse(spread) @ shared.T
        survey = self.coef + survey_error
        blend = adaptive_posterior(
            Estimate(survey, own, n - p),
            [Estimate(survey + self.bias + noise, panel, m - p)],
            cross=None if self.cross is None else moderated(self.cross / n, own, panel),
            directions=self.directions,
            intercept=self.intercept,
        )
        shift = blend.mean - survey
        return np.asarray(diagonal(own) + np.mean(shift * (shift + 2 * survey_error), axis=0))

    def fixed_weight_mse(self, n: float, m: float) -> FloatArray:
        """The MSE of each term under the best weights that could be fixed in advance for this bias."""
        if m == 0:
            return diagonal(self.survey / n)
        _, shared, spread = self._covariances(n, m)
        gain = shared @ linalg.inverse(spread + np.outer(self.bias, self.bias))
        return diagonal(self.survey / n - gain @ shared.T)


def whole_steps(low: float, high: float, count: int) -> IntArray:
    """Up to `count` whole numbers from `low` to `high`, in equal ratios."""
    return np.unique(np.rint(np.geomspace(low, high, count)).astype(np.int64))


def least(loss: Callable[[int], float], grid: IntArray) -> int:
    """The whole number with the least loss, to within 1%: the best of an ascending grid, refined."""
    loss = cache(loss)
    while True:
        best = int(np.argmin([loss(int(point)) for point in grid]))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        if high - low <= max(2, low / 100):
            return int(grid[best])
        grid = np.union1d(np.rint(np.linspace(low, high, 5)).astype(np.int64), grid[best])
