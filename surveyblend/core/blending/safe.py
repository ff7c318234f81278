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
# A limit on the side of a long tail misses more often than it says, so at this skewness it is not drawn in.
CLEAR_SKEW = 0.25

# Log odds of the share of the error rate that goes to the tail at hand. The flat density keeps it in range.
_SCAN = np.linspace(7.5, -7.5, 16)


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
    variance: FloatArray = np.array(
        [np.broadcast_to((panel.sd / sd) ** 2, gap.shape[1:]) for panel in panels]
    )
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
    gap, variance = gap[:, None], variance[:, None]  # (panel, scan, ..., term)
    spread = 1 + BIAS_VARIANCE + variance

    def log_ratio(score: FloatArray, centre: FloatArray) -> FloatArray:
        density = np.exp(-((score - centre) ** 2) / (2 * spread)) / np.sqrt(2 * np.pi * spread)
        return np.asarray(np.log(density.sum(axis=0) / len(gap) + FLAT_DENSITY) + score**2 / 2)

    def margin(log_odds: FloatArray) -> FloatArray:
        tail = alpha * special.expit(log_odds)
        centre = survey.reach(tail, side) - side * gap
        return log_ratio(special.ndtri(alpha - tail), centre) - log_ratio(-special.ndtri(tail), centre)

    # The accepted values need not be connected, so find the last one on a scan, and refine by false position.
    margins = margin(_SCAN.reshape(-1, *[1] * (gap.ndim - 2)))
    last = len(_SCAN) - 1 - (margins >= 0)[::-1].argmax(axis=0, keepdims=True)
    last = np.minimum(last, len(_SCAN) - 2)
    inside, outside = _SCAN[last], _SCAN[last + 1]
    high, low = np.take_along_axis(margins, last, 0), np.take_along_axis(margins, last + 1, 0)
    for _ in range(5):
        middle = inside + (outside - inside) * high / (high - low)
        value = margin(middle)
        accept = value >= 0
        inside, high = np.where(accept, middle, inside), np.where(accept, value, high)
        outside, low = np.where(accept, outside, middle), np.where(accept, low, value)
    edge = inside + (outside - inside) * high / (high - low)
    reach = survey.reach(alpha * special.expit(edge[0]), side)
    distrust = np.minimum(np.maximum(side * survey.skew, 0) / CLEAR_SKEW, 1) ** 2
    return np.asarray(reach + distrust * np.maximum(survey.reach(alpha / 2, side) - reach, 0))
