"""What several panels say together, when each has a bias of its own besides the one they share.

Panels that agree may all be wrong in the same way, so their agreement never counts as evidence
that they are right. They are only pooled here; the shared bias is left to the adaptive prior.
"""

from collections.abc import Sequence

import numpy as np

from surveyblend.core.estimate import Estimate, diagonal, invert, times
from surveyblend.core.types import FloatArray


def readings(panels: Sequence[Estimate], metric: FloatArray) -> list[tuple[float, Estimate]]:
    """Ways of pooling the panels, each with its prior probability.

    Half the probability says that all panels have own biases of one size. The other half is split
    among the panels: one has none, and each other panel's is as large as its distance from that one.
    Own biases have covariances proportional to `metric`, with sizes estimated by moments.
    """
    count = len(panels)
    if count == 1:
        return [(1.0, panels[0])]
    excess = [[_excess(one, other, metric) for other in panels] for one in panels]
    common = sum(sum(row) for row in excess) / (2 * count * (count - 1))
    alike = _pool(panels, [np.asarray(common)] * count, metric)
    return [(0.5, alike)] + [(0.5 / count, _pool(panels, row, metric)) for row in excess]


def _excess(one: Estimate, other: Estimate, metric: FloatArray) -> FloatArray:
    """How much more two panels differ than sampling explains, as a multiple of the metric."""
    noise, gap = one.covariance + other.covariance, one.value - other.value
    weight = invert(metric + noise)  # Discounts whatever either panel barely measures.
    observed = (gap * times(weight, gap)).sum(axis=-1)
    expected = diagonal(weight @ noise).sum(axis=-1)
    return np.asarray(np.maximum(observed - expected, 0) / diagonal(weight @ metric).sum(axis=-1))


def _pool(panels: Sequence[Estimate], sizes: Sequence[FloatArray], metric: FloatArray) -> Estimate:
    precision, total = np.zeros_like(metric), np.zeros_like(panels[0].value)
    for panel, size in zip(panels, sizes, strict=True):
        weight = invert(panel.covariance + size[..., None, None] * metric)
        precision = precision + weight
        total = total + times(weight, panel.value - panels[0].value)
    covariance = invert(precision)
    return Estimate(panels[0].value + times(covariance, total), covariance)
