"""The power prior: each panel's likelihood counts at a fixed discount."""

from collections.abc import Sequence

import numpy as np

from surveyblend.core.estimate import Estimate, StudentPosterior, invert, times


def power_posterior(survey: Estimate, panels: Sequence[Estimate], power: float) -> StudentPosterior:
    """The normal posterior when each panel's normal likelihood is raised to `power`."""
    precision = invert(survey.widened())
    pull = np.zeros_like(survey.value)
    for panel in panels:
        discounted = power * invert(panel.covariance)
        precision = precision + discounted
        pull = pull + times(discounted, panel.value - survey.value)
    covariance = invert(precision)
    return StudentPosterior(survey.value + times(covariance, pull), covariance)
