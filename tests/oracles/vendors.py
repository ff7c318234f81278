"""Simulated vendors, and plain least squares to check them by."""

import numpy as np
import pandas as pd

FORMULA = "y ~ x1 + x2 + group"
BETA = np.array([5.0, 1.0, 0.5, 0.3, -0.3])


def matrix(frame):
    return np.column_stack([np.ones(len(frame)), frame.x1, frame.x2, frame.group == "q", frame.group == "r"])


def people(rng, n, beta=BETA):
    frame = pd.DataFrame({"x1": rng.normal(size=n), "x2": rng.normal(size=n)})
    frame["group"] = rng.choice(["p", "q", "r"], n)
    frame["y"] = matrix(frame) @ beta + rng.normal(size=n)
    return frame.assign(yes=(frame.y > 5).astype(int))


def samples(seed=0, vendors=4, bias=0.3, n=300, shared=0.0):
    rng = np.random.default_rng(seed)
    frames = {"probability": people(rng, n).assign(w=rng.uniform(1, 4, n))}
    for k in range(vendors):
        frames[chr(ord("a") + k)] = people(rng, 200 + 20 * k, BETA + shared + bias * rng.normal(size=5))
    return frames


def least_squares(frame, weights=None):
    """Coefficients and their sandwich covariance."""
    X, w = matrix(frame), np.ones(len(frame)) if weights is None else np.asarray(weights)
    bread = np.linalg.inv(X.T * w @ X)
    coef = bread @ (X.T * w) @ frame.y.to_numpy()
    influence = (X * (w * (frame.y.to_numpy() - X @ coef))[:, None]) @ bread
    return coef, influence.T @ influence * len(X) / (len(X) - 1)
