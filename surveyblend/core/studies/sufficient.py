"""Many simulated linear regressions at once: their sufficient statistics, and their blends."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from surveyblend.core import linalg
from surveyblend.core.blending.adaptive import adaptive_posterior
from surveyblend.core.blending.published import LeastSquares, published_posterior
from surveyblend.core.blending.safe import safe_interval
from surveyblend.core.blending.sample_fits import Rows, fit_panel, fit_survey, least_squares
from surveyblend.core.estimate import Estimate, times
from surveyblend.core.families import GAUSSIAN
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import FloatArray
from surveyblend.core.variance import SampleDesign


class LinearModel(NamedTuple):
    """An intercept, normal covariates and normal errors."""

    coef: FloatArray
    mean: FloatArray
    covariance: FloatArray
    error_sd: float

    def rows(self, rng: np.random.Generator, n: int) -> tuple[FloatArray, FloatArray]:
        """One sample's model matrix and outcome."""
        X = np.column_stack(
            [np.ones(n), rng.multivariate_normal(self.mean, self.covariance, n, method="cholesky")]
        )
        return X, X @ self.coef + self.error_sd * rng.standard_normal(n)

    def statistics(self, rng: np.random.Generator, n: int, shape: tuple[int, ...]) -> LeastSquares:
        """Exact draws of the fits to samples of `n` rows, at a cost that does not grow with `n`.

        The covariates' means and their Wishart scatter are independent. Given them, the coefficients are
        normal and the residual squares χ².
        """
        k = len(self.mean)
        centre = np.ones((*shape, k + 1))
        centre[..., 1:] = rng.multivariate_normal(self.mean, self.covariance / n, shape, method="cholesky")
        gram = n * centre[..., :, None] * centre[..., None, :]
        gram[..., 1:, 1:] += stats.wishart.rvs(n - 1, self.covariance, shape, rng).reshape(*shape, k, k)
        noise = times(np.linalg.cholesky(linalg.inverse(gram)), rng.standard_normal(centre.shape))
        rss = self.error_sd**2 * rng.chisquare(n - k - 1, shape)
        return LeastSquares(self.coef + self.error_sd * noise, gram, rss, n)


class Surveys(NamedTuple):
    """Probability samples of one size as each prior sees them, with the leading axes (survey, 1)."""

    classical: LeastSquares
    joint: Estimate
    marginal: Estimate

    @classmethod
    def fit(cls, samples: Sequence[tuple[FloatArray, FloatArray]]) -> Self:
        """Fit the rows, because the adaptive prior's robust covariance needs more than X'X."""
        n, p = samples[0][0].shape
        names, design = ["Intercept", *map(str, range(1, p))], SampleDesign.independent(np.ones(n))
        rows = [Rows(Matrix.of(X, names), y) for X, y in samples]
        fits = [fit_survey(one, GAUSSIAN, design, np.eye(p)) for one in rows]
        coef, gram, rss, _ = _stack([least_squares(fit_panel(one, GAUSSIAN)) for one in rows])
        joint = Estimate(*_stack([fit.joint for fit in fits])[:2])
        return cls(LeastSquares(coef, gram, rss, n), joint, Estimate(*_stack([fit.marginal for fit in fits])))

    def blend(self, prior: str, panels: LeastSquares, intervals: int) -> dict[str, FloatArray]:
        """The columns of a summary, (survey, panel, term), for panels with the axes (survey, panel).

        The adaptive prior's intervals are slow, so they are worked out for the first `intervals` panels only.
        """
        if prior != "adaptive":
            exact = published_posterior(prior, self.classical, panels)
            return dict(
                zip(
                    ("estimate", "sd", "lower", "upper"),
                    (exact.mean, exact.sd, *exact.interval()),
                    strict=True,
                )
            )
        covariance = panels.residual_variance[..., None, None] * linalg.inverse(panels.gram)
        df = panels.n - panels.coef.shape[-1]
        posterior = adaptive_posterior(self.joint, [Estimate(panels.coef, covariance, df)])
        columns = {"estimate": posterior.mean, "sd": posterior.sd}
        if intervals:
            each = [[Estimate(panels.coef[:, [k]], covariance[:, [k]], df)] for k in range(intervals)]
            bounds = [
                (*adaptive_posterior(self.joint, one).interval(), *safe_interval(self.marginal, one))
                for one in each
            ]
            columns |= zip(
                ("lower", "upper", "safe_lower", "safe_upper"), np.concatenate(bounds, axis=2), strict=True
            )
        return columns


def _stack(tuples: Sequence[tuple[object, ...]]) -> list[FloatArray]:
    return [np.array(field)[:, None] for field in zip(*tuples, strict=True)]
