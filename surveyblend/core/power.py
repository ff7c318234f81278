"""The power prior: each panel's likelihood counts at a fixed discount."""

from collections.abc import Sequence

import numpy as np

from surveyblend.core.estimate import Estimate, StudentPosterior, times


def power_posterior(survey: Estimate, panels: Sequence[Estimate], power: float) -> StudentPosterior:
    """The normal posterior when each panel's normal likelihood is raised to `power`."""
    precision = np.linalg.inv(survey.widened())
    pull = np.zeros_like(survey.value)
    for panel in panels:
        discounted = power * np.linalg.inv(panel.covariance)
        precision = precision + discounted
        pull = pull + times(discounted, panel.value - survey.value)
    covariance = np.linalg.inv(precision)
    return StudentPosterior(survey.value + times(covariance, pull), covariance)
