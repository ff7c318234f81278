"""The outcome families of a generalised linear model, each with its link.

Every function takes the linear predictor ``eta`` and broadcasts over leading axes.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from surveyblend.core.types import FloatArray

LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))


class Family(ABC):
    """A distribution and a link."""

    name: str

    def __reduce__(self) -> str:
        """Pickle and copy by name, so that each family stays a single object."""
        return type(self).__name__.upper()

    @abstractmethod
    def mean(self, eta: FloatArray) -> FloatArray:
        """The inverse link."""

    @abstractmethod
    def slope(self, eta: FloatArray) -> FloatArray:
        """The derivative of the mean."""

    @abstractmethod
    def start(self, y: FloatArray) -> FloatArray:
        """A finite linear predictor near the data."""

    @abstractmethod
    def kernel(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        """The log likelihood of each row at unit dispersion, less any term free of ``eta``."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, eta: FloatArray, sd: FloatArray | float = 1.0) -> FloatArray:
        """Random outcomes. Only the Gaussian family uses ``sd``."""

    def log_likelihood(self, y: FloatArray, eta: FloatArray, sd: FloatArray | float = 1.0) -> FloatArray:
        """The full log likelihood of each row. Only the Gaussian family uses ``sd``."""
        return self.kernel(y, eta)

    def working(self, y: FloatArray, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each row's score (the derivative of `kernel`) and its expected information."""
        return y - self.mean(eta), self.slope(eta)


class Gaussian(Family):
    name = "gaussian"

    def mean(self, eta: FloatArray) -> FloatArray:
        return eta

    def slope(self, eta: FloatArray) -> FloatArray:
        return np.ones_like(eta)

    def start(self, y: FloatArray) -> FloatArray:
        return y

    def kernel(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        return -0.5 * np.square(y - eta)

    def log_likelihood(self, y: FloatArray, eta: FloatArray, sd: FloatArray | float = 1.0) -> FloatArray:
        return np.asarray(self.kernel(y, eta) / sd**2 - (np.log(sd) + LOG_ROOT_2PI))

    def sample(self, rng: np.random.Generator, eta: FloatArray, sd: FloatArray | float = 1.0) -> FloatArray:
        return eta + sd * rng.standard_normal(eta.shape)


class Poisson(Family):
    name = "poisson"

    def mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(np.minimum(eta, 300.0))

    def slope(self, eta: FloatArray) -> FloatArray:
        return self.mean(eta)

    def start(self, y: FloatArray) -> FloatArray:
        return np.asarray(np.log(y + 0.1))

    def kernel(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        return y * eta - self.mean(eta)

    def log_likelihood(self, y: FloatArray, eta: FloatArray, sd: FloatArray | float = 1.0) -> FloatArray:
        return np.asarray(self.kernel(y, eta) - special.gammaln(y + 1))

    def sample(self, rng: np.random.Generator, eta: FloatArray, sd: FloatArray | float = 1.0) -> FloatArray:
        return rng.poisson(np.minimum(self.mean(eta), 1e18)).astype(float)


class Binary(Family):
    """A 0/1 outcome, or a share of events."""

    def start(self, y: FloatArray) -> FloatArray:
        return 2 * y - 1

    def sample(self, rng: np.random.Generator, eta: FloatArray, sd: FloatArray | float = 1.0) -> FloatArray:
        return (rng.random(eta.shape) < self.mean(eta)).astype(float)


class Logit(Binary):
    name = "binomial"

    def mean(self, eta: FloatArray) -> FloatArray:
        return np.asarray(1 / (1 + np.exp(-np.maximum(eta, -700.0))))

    def slope(self, eta: FloatArray) -> FloatArray:
        odds = np.exp(-np.abs(eta))
        return np.asarray(odds / np.square(1 + odds))

    def kernel(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        return np.asarray(y * eta - np.maximum(eta, 0.0) - np.log(1 + np.exp(-np.abs(eta))))

    def working(self, y: FloatArray, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean = self.mean(eta)
        return y - mean, mean * (1 - mean)


class Probit(Binary):
    name = "probit"

    def mean(self, eta: FloatArray) -> FloatArray:
        return np.asarray(special.ndtr(eta))

    def slope(self, eta: FloatArray) -> FloatArray:
        return np.asarray(np.exp(-0.5 * np.square(eta) - LOG_ROOT_2PI))

    def _sides(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The chances of an event and of none, each accurate in its own tail."""
        tail = special.ndtr(-np.minimum(np.abs(eta), 37.0))
        return np.where(eta < 0, tail, 1 - tail), np.where(eta < 0, 1 - tail, tail)

    def kernel(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        event, none = self._sides(eta)
        return np.asarray(y * np.log(event) + (1 - y) * np.log(none))

    def working(self, y: FloatArray, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        event, none = self._sides(eta)
        slope = self.slope(np.clip(eta, -37.0, 37.0))
        up, down = slope / event, slope / none
        return y * up - (1 - y) * down, up * down


FAMILIES: dict[str, Family] = {family.name: family for family in (Gaussian(), Logit(), Probit(), Poisson())}
GAUSSIAN, LOGIT, PROBIT, POISSON = FAMILIES.values()
