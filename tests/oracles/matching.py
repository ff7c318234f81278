"""Slow, plain references for statistical matching."""

import numpy as np

from surveyblend.core.points import Points


def random_points(rng, n, axes, factors, classes, digits, power):
    numeric = rng.normal(size=(n, axes)).round(digits)
    return Points(numeric, rng.integers(0, 3, (n, factors)), np.arange(n) % classes, power)


def all_distances(a, b):
    total = (np.abs(a.numeric[:, None] - b.numeric) ** a.power).sum(axis=2)
    total = total + (a.factors[:, None] != b.factors).sum(axis=2)
    return np.where(a.classes[:, None] == b.classes, total ** (1 / a.power), np.inf)
