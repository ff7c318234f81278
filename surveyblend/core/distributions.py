"""SciPy's two kinds of distribution, read alike: frozen ones such as ``norm(0, 1)``, and ``Normal()``."""

from typing import Any

import numpy as np

from surveyblend.core.types import FloatArray


def quantile(distribution: Any, levels: FloatArray | float) -> FloatArray:
    invert = distribution.ppf if hasattr(distribution, "ppf") else distribution.icdf
    return np.asarray(invert(levels), dtype=float)


def support(value: Any, continuous: bool = True) -> tuple[float, float] | None:
    """The ends of a single distribution with valid parameters, or None for anything else."""
    if not hasattr(value, "support") or isinstance(value, type) or getattr(value, "numargs", 0) > 0:
        return None
    if continuous and (not hasattr(value, "logpdf") or hasattr(getattr(value, "dist", None), "pmf")):
        return None
    ends = value.support()
    return None if np.shape(ends) != (2,) or np.isnan(ends).any() else (float(ends[0]), float(ends[1]))
