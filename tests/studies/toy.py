"""An estimator and a population whose performance is known in closed form."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator

from surveyblend import DataError

TRUTH = pd.Series({"y": 0.0})


class Mean(BaseEstimator):
    """The mean of y, with a z interval for a unit variance."""

    def __init__(self, shift=0.0, noise=0.0, limit=None, random_state=None):
        self.shift = shift
        self.noise = noise
        self.limit = limit
        self.random_state = random_state

    def fit(self, X, y=None):
        values = X["y"].to_numpy()
        if self.limit is not None and values[0] > self.limit:
            raise DataError(f"The first value is {values[0]:.3f}.")
        jitter = self.noise * np.random.default_rng(self.random_state).random()
        self.mean_, self.sd_ = values.mean() + self.shift + jitter, len(values) ** -0.5
        return self

    def summary(self, level=0.95):
        half = special.ndtri(0.5 + level / 2) * self.sd_
        row = [self.mean_, self.sd_, *(self.mean_ + half * np.array([-1, 1, -2, 2]))]
        columns = ["estimate", "sd", "lower", "upper", "safe_lower", "safe_upper"]
        return pd.DataFrame([row], index=["y"], columns=columns)


def normal(rng, n=25, centre=0.0):
    return pd.DataFrame({"y": centre + special.ndtri(rng.random(n))})
