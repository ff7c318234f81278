"""A survey's regression beside its panels', and the blends that can be made of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core.blending.adaptive import AdaptivePosterior, adaptive_posterior
from surveyblend.core.blending.bias_directions import bias_directions
from surveyblend.core.blending.power import power_posterior
from surveyblend.core.blending.published import (
    PUBLISHED_PRIORS,
    Hotelling,
    LeastSquares,
    hotelling,
    published_posterior,
)
from surveyblend.core.blending.safe import safe_interval
from surveyblend.core.blending.sample_fits import Rows, SampleFit, fit_panel, fit_survey, least_squares, pool
from surveyblend.core.estimate import StudentPosterior, diagonal, invert
from surveyblend.core.families import Family
from surveyblend.core.types import FloatArray
from surveyblend.core.variance import SampleDesign

Posterior = AdaptivePosterior | StudentPosterior


class Evidence(NamedTuple):
    """All that the priors need to know of the data."""

    survey: SampleFit
    panels: tuple[SampleFit, ...]
    classical: LeastSquares  # The survey as the published priors see it.
    directions: FloatArray
    intercept: bool

    def posterior(self, prior: str, power: float) -> Posterior:
        """The blend under a named prior. Only the power prior uses `power`."""
        survey, panels = self.survey.joint, [panel.joint for panel in self.panels]
        if prior == "adaptive":
            return adaptive_posterior(survey, panels, directions=self.directions, intercept=self.intercept)
        if prior == "power":
            return power_posterior(survey, panels, power)
        return published_posterior(prior, self.classical, least_squares(self.panels[0]))

    def sd_alone(self, prior: str) -> FloatArray:
        """The posterior standard deviations that the same likelihood gives under a flat prior."""
        sd, (_, gram, rss, n) = self.survey.joint.sd, self.classical
        if prior in PUBLISHED_PRIORS:
            sd = np.sqrt(diagonal(invert(gram)) * rss / (n - 2))
        return np.where(self.survey.missed, np.nan, sd)

    def safe_interval(self, level: float) -> tuple[FloatArray, FloatArray]:
        """Safe intervals, which are unbounded where the survey has nothing to say."""
        lower, upper = safe_interval(self.survey.marginal, [panel.joint for panel in self.panels], level)
        return np.where(self.survey.missed, -np.inf, lower), np.where(self.survey.missed, np.inf, upper)

    def conflict(self, panel: SampleFit) -> tuple[FloatArray, FloatArray]:
        """Panel less survey in standard errors of the difference, and Welch's two-sided p-value."""
        one, other = self.survey.marginal, panel.marginal
        variance = one.sd**2 + other.sd**2
        df = variance**2 / (one.sd**4 / one.df + other.sd**4 / other.df)
        z = np.where(self.survey.missed | panel.missed, np.nan, (other.value - one.value) / np.sqrt(variance))
        return z, 2 * special.stdtr(df, -np.abs(z))

    def hotelling(self, panel: SampleFit) -> Hotelling:
        """The published test, which is undefined if either sample lacks a level."""
        undefined = (self.survey.missed | panel.missed).any()
        return hotelling(self.classical, panel.joint.value + (np.nan if undefined else 0))


def gather(
    survey: Rows,
    panels: Sequence[Rows],
    family: Family,
    design: SampleDesign,
    *,
    designed: bool,
    intercept: bool,
    gaps: bool,
) -> Evidence:
    """Fit every sample. All are rows of one matrix.

    `designed` says that the user described a design, and `gaps` that some sample may lack a level.
    """
    samples = [survey, *panels]
    X = replace(survey.X, rows=np.concatenate([_positions(rows) for rows in samples]), label="the data")
    directions, pooled = bias_directions(X, survey.X, survey.y), None
    if gaps:
        offsets = [rows.offset for rows in samples if rows.offset is not None]
        y = np.concatenate([rows.y for rows in samples])
        pooled = pool(Rows(X, y, np.concatenate(offsets) if offsets else None), family)
    del X
    own = fit_survey(survey, family, design, directions, pooled)
    classical = least_squares(own if designed or own.missed.any() else fit_panel(survey, family))
    fits = tuple(fit_panel(rows, family, pooled) for rows in panels)
    return Evidence(own, fits, classical, directions, intercept)


def _positions(rows: Rows) -> np.ndarray:
    at = rows.X.rows
    return np.arange(at.start, at.stop) if isinstance(at, range) else at
