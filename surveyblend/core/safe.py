"""The safe interval: a confidence interval that is shortest where the panels say the truth is.

It is the FAB interval of Yu and Hoff (2018). Each value θ is tested at the stated level with the
survey's estimate alone. The panels decide only how the test splits its error between the two tails,
so no bias of theirs can lower the coverage. The prior that sets the split has a flat tail, which
returns the usual interval under strong conflict.

Every array may have leading batch axes, which broadcast.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from surveyblend.core.estimate import Estimate, diagonal
from surveyblend.core.types import FloatArray

# The prior for a panel's bias, in survey standard errors: a narrow normal and a constant density.
BIAS_VARIANCE = 0.25
FLAT_DENSITY = 0.004

_SCAN = special.expit(np.linspace(9, -14, 24))  # Shares of the error rate in the tail at hand.


def safe_interval(
    survey: Estimate, panels: Sequence[Estimate], level: float = 0.95, *, cross: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Intervals that hold their level whatever the panels' biases.

    Parameters
    ----------
    survey
        The probability sample's estimate, with the degrees of freedom of its covariance.
    panels
        One estimate for each nonprobability sample.
    level
        The confidence level.
    cross
        Cov(survey, panel), (..., p, p), when there is one panel and the two are correlated.
    """
    if cross is not None and len(panels) != 1:
        raise ValueError("A cross-covariance needs exactly one panel.")
    sd = survey.sd
    gap = np.stack([(panel.value - survey.value) / sd for panel in panels])
    variance = np.stack([np.broadcast_to((panel.sd / sd) ** 2, gap.shape[1:]) for panel in panels])
    if cross is not None:  # Keep the part of the panel's estimate that is independent of the survey's.
        slope = diagonal(cross) / sd**2
        rest = np.copysign(np.maximum(np.abs(1 - slope), 1e-8), 1 - slope)
        gap, variance = gap / rest, np.maximum(variance - slope**2, 0) / rest**2
    below, above = (_reach(survey, side, gap, variance, 1 - level) for side in (-1, 1))
    return survey.value - below * sd, survey.value + above * sd


def _reach(survey: Estimate, side: int, gap: FloatArray, variance: FloatArray, alpha: float) -> FloatArray:
    """How many standard errors from the estimate the last accepted θ lies on one side.

    A test accepts the normal scores at which the prior predictive density is low against the density
    under θ. That ratio is convex, so θ is accepted if the ratio at the observed score is no greater
    than at the far end of the acceptance region that would have the observed score as its near end.
    """
    spread = 1 + BIAS_VARIANCE + variance

    def log_ratio(score: FloatArray, centre: FloatArray) -> FloatArray:
        density = np.exp(-((score - centre) ** 2) / (2 * spread)) / np.sqrt(2 * np.pi * spread)
        return np.asarray(np.log(density.mean(axis=0) + FLAT_DENSITY) + score**2 / 2)

    def margin(share: FloatArray) -> FloatArray:
        centre = survey.reach(alpha * share, side) - side * gap
        near, far = -special.ndtri(alpha * share), special.ndtri(alpha * (1 - share))
        return log_ratio(far, centre) - log_ratio(near, centre)

    # The accepted values need not be connected, so find the last one on a scan before refining.
    margins = np.stack([margin(share) for share in _SCAN])
    accepted = margins >= 0
    accepted[0] = True
    last = np.minimum(len(_SCAN) - 1 - accepted[::-1].argmax(axis=0), len(_SCAN) - 2)
    inside, outside = _SCAN[last], _SCAN[last + 1]
    for _ in range(22):
        middle = (inside + outside) / 2
        accept = margin(middle) >= 0
        inside, outside = np.where(accept, middle, inside), np.where(accept, outside, middle)
    return survey.reach(alpha * outside, side)
