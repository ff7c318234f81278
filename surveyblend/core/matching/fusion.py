"""The normal model of statistical matching: two regressions on X whose errors have correlation r.

Only rows with both outcomes say anything about r. Without them the posterior is a product of known
distributions and the prior of r. With them the coefficients are integrated out, which leaves three
parameters for an independence sampler.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from surveyblend.core import linalg
from surveyblend.core.distributions import quantile
from surveyblend.core.matrix import Matrix, block_gram
from surveyblend.core.sampler import Student
from surveyblend.core.types import FloatArray

CHUNK_ENTRIES = 2**20
HEAVY_TAILS = 2.5  # standard errors of excess kurtosis beyond which residuals are not taken as normal


class Summary(NamedTuple):
    """All that the model needs of the rows. The first column of X is the intercept."""

    coef: FloatArray  # (term, outcome), least squares on the rows that have the outcome
    grams: FloatArray  # of (1, centred X, residuals) in the rows with y alone, z alone, and both
    x_mean: FloatArray
    x_covariance: FloatArray  # the divisor is x_size
    x_size: float
    fourth: FloatArray  # each outcome's sum of residuals to the fourth power

    @classmethod
    def of(cls, X: Matrix, outcomes: FloatArray, counts: FloatArray, coef: FloatArray) -> "Summary":
        """Summarise rows that each stand for ``counts`` observations. Outcomes are NaN where missing."""
        seen = ~np.isnan(outcomes)
        mean, covariance = X.moments(counts)
        centre, pattern = np.append(0.0, mean[1:]), seen @ np.array([1, 2])
        grams, fourth = np.zeros((3, len(mean) + 2, len(mean) + 2)), np.zeros(2)
        for code, gram in enumerate(grams, start=1):
            rows = np.flatnonzero(pattern == code)
            for span, block in X.take(rows).blocks():
                residuals = np.nan_to_num(outcomes[rows[span]] - block @ coef)
                gram += block_gram(np.column_stack([block - centre, residuals]), counts[rows[span]])
                fourth += counts[rows[span]] @ np.square(residuals**2)
        return cls(coef, grams, mean[1:], covariance[1:, 1:], float(counts.sum()), fourth)

    @property
    def linked(self) -> bool:
        """Whether some rows have both outcomes."""
        return bool(self.grams[2, 0, 0] > 0)

    @property
    def df(self) -> FloatArray:
        return np.asarray(self.grams[:2, 0, 0] + self.grams[2, 0, 0] - len(self.coef))

    @property
    def rss(self) -> FloatArray:
        return np.diagonal(self.grams.sum(axis=0))[-2:]

    @property
    def tail_factor(self) -> FloatArray:
        """How many times less certain each residual sd is than under normal errors, or 1 for normal tails."""
        size = self.df + len(self.coef)
        kurtosis = size * self.fourth / self.rss**2
        return np.sqrt(np.where(kurtosis - 3 > HEAVY_TAILS * np.sqrt(24 / size), (kurtosis - 1) / 2, 1.0))

    @property
    def joint_correlation(self) -> float:
        """The correlation of the residuals in the rows with both outcomes, shrunk by the noise of one row."""
        moments = self.grams[2, -2:, -2:] + np.diag(self.rss / self.df)
        return float(moments[0, 1] / np.sqrt(moments[0, 0] * moments[1, 1]))

    @property
    def redundant(self) -> bool:
        """Whether the rows with both outcomes show one to be an exact function of the other and X."""
        flagged = linalg.redundant(self.grams[2])
        return bool(flagged[-1] and not flagged[-2] and self.grams[2, 0, 0] > (~flagged).sum() + 0.5)

    def standard_deviations(self, outcomes: FloatArray, counts: FloatArray) -> FloatArray:
        """The sample standard deviations of the columns of X, and of each outcome where it is known."""
        variances = list(np.diagonal(self.x_covariance) * self.x_size / (self.x_size - 1))
        for values in outcomes.T:
            values, weights = values[~np.isnan(values)], counts[~np.isnan(values)]
            variances.append(
                weights @ (values - np.average(values, weights=weights)) ** 2 / (weights.sum() - 1)
            )
        return np.asarray(np.sqrt(variances))

    def uncentre(self, shifts: FloatArray) -> FloatArray:
        """Coefficients on X itself, from their departures from least squares on centred X."""
        coef = self.coef + shifts
        coef[..., 0, :] -= self.x_mean @ shifts[..., 1:, :]
        return coef


class PartialPrior(NamedTuple):
    """The prior of r: a point when ``lower == upper``, else uniform or a SciPy distribution between them."""

    lower: float = -1.0
    upper: float = 1.0
    distribution: Any = None

    @property
    def fixed(self) -> bool:
        return self.lower == self.upper

    def quantile(self, probability: FloatArray) -> FloatArray:
        if self.distribution is None:
            return self.lower + (self.upper - self.lower) * probability
        below, within = self.distribution.cdf([self.lower, self.upper])
        return quantile(self.distribution, below + (within - below) * probability)

    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        if self.distribution is None:
            return (self.lower + self.upper) / 2, (self.upper - self.lower) / 12**0.5
        nodes, weights = special.roots_legendre(200)
        values = self.quantile((nodes + 1) / 2)
        mean = float(weights @ values / 2)
        return mean, float(np.sqrt(weights @ (values - mean) ** 2 / 2))

    def from_line(self, position: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The r that a real number stands for, and the log prior density of that number."""
        if self.fixed:
            return np.full(len(position), self.lower), np.zeros(len(position))
        r = self.lower + (self.upper - self.lower) * special.expit(position)
        density = special.log_expit(position) + special.log_expit(-position)
        return r, density if self.distribution is None else density + self.distribution.logpdf(r)


class Regressions(NamedTuple):
    """Draws along the leading axes."""

    coef: FloatArray  # (..., term, outcome)
    residual_sd: FloatArray  # (..., outcome)
    partial: FloatArray


def _draw_separate(rng: np.random.Generator, data: Summary, prior: PartialPrior, size: int) -> Regressions:
    terms = len(data.coef)
    sd = np.sqrt(data.rss / rng.chisquare(data.df, (size, 2)))
    roots = linalg.root(linalg.inverse(data.grams[:2, :terms, :terms]))
    shifts = (roots @ rng.standard_normal((2, terms, size))).T * sd[:, None, :]
    return Regressions(data.uncentre(shifts), sd, prior.quantile(rng.random(size)))


class _Linked:
    """The posterior of (log sd of y, log sd of z, r on the line), with the coefficients integrated out."""

    def __init__(self, data: Summary, prior: PartialPrior) -> None:
        self.data, self.prior, terms = data, prior, len(data.coef)
        self.units = np.sqrt(data.rss / data.df)
        self.scales = np.sqrt(np.diagonal(data.grams.sum(axis=0))[:terms])
        scales = np.append(self.scales, self.units)
        grams = data.grams / np.outer(scales, scales)
        # The exponent is a quadratic form in (shifts of y, shifts of z, -1), made of these five parts.
        pick = np.zeros((2, terms + 2, 2 * terms + 1))
        for j in range(2):
            pick[j, :terms, j * terms : (j + 1) * terms], pick[j, terms + j, -1] = np.eye(terms), 1.0
        parts = [(0, 0, 0), (1, 1, 1), (2, 0, 0), (2, 1, 1), (2, 0, 1)]
        forms = np.array([pick[i].T @ grams[pattern] @ pick[j] for pattern, i, j in parts])
        self.forms = (forms + forms.mT) / 2

    def evaluate(self, points: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The log density, r, and the Cholesky factor of the quadratic form."""
        log_sd = np.clip(points[:, :2], -8, 8)
        r, density = self.prior.from_line(points[:, -1])
        y, z = np.exp(-log_sd).T
        rest = np.maximum(1 - r**2, 1e-9)
        weights = np.column_stack([y * y, z * z, y * y / rest, z * z / rest, -2 * r * y * z / rest])
        forms = np.tensordot(weights, self.forms, 1)
        forms[:, -1, -1] *= 1 + 1e-12  # keeps the last pivot positive when the residuals are tiny
        factor = np.linalg.cholesky(forms)
        pivots, sizes = np.diagonal(factor, axis1=1, axis2=2), self.data.grams[:, 0, 0]
        density = density - log_sd @ (sizes[:2] + sizes[2]) - sizes[2] / 2 * np.log(rest)
        density -= np.log(pivots[:, :-1]).sum(axis=1) + pivots[:, -1] ** 2 / 2
        return np.where((log_sd == points[:, :2]).all(axis=1), density, -np.inf), r, factor

    def chunks(self, points: FloatArray) -> list[FloatArray]:
        return np.array_split(points, len(points) * self.forms[0].size // CHUNK_ENTRIES + 1)

    def log_density(self, points: FloatArray) -> FloatArray:
        return np.concatenate([self.evaluate(chunk)[0] for chunk in self.chunks(points)])

    def proposal(self, rng: np.random.Generator) -> Student:
        """A Student distribution at the mode, then moved to the moments of an importance sample."""
        start, step = np.zeros(2), 1 / np.sqrt(2 * self.data.df)
        if not self.prior.fixed:
            levels = np.linspace(0.02, 0.98, 25)
            guesses = np.append(self.prior.quantile(levels), self.data.joint_correlation)
            shares = (guesses - self.prior.lower) / (self.prior.upper - self.prior.lower)
            lines = np.outer(special.logit(np.clip(shares, 1e-6, 1 - 1e-6)), [0, 0, 1])
            start = lines[np.argmax(self.log_density(lines))]
            step = np.append(step, 1 / np.sqrt(1 + self.data.grams[2, 0, 0]))
        simplex = np.vstack([start, start + np.diag(step)])
        options = {"initial_simplex": simplex, "xatol": step.min() / 10, "fatol": 0.01}
        mode = optimize.minimize(
            lambda x: -self.log_density(x[None])[0], start, method="Nelder-Mead", options=options
        ).x
        axes = np.diag(step) / 2
        corners = [a * axes[:, None] + b * axes for a, b in ((1, 1), (1, -1), (-1, 1), (-1, -1))]
        heights = self.log_density((mode + np.array(corners)).reshape(-1, len(mode))).reshape(4, -1)
        curvature = (np.array([-1, 1, 1, -1]) @ heights).reshape(len(mode), -1)
        values, vectors = np.linalg.eigh(np.nan_to_num(curvature, posinf=0.0, neginf=0.0))
        flattest = (step[-1] / 3) ** 2
        first = Student(mode, vectors / np.maximum(values, flattest) @ vectors.T * np.outer(step, step), 4.0)
        points = first.draw(rng, (1000,))
        weights = special.softmax(self.log_density(points) - first.log_density(points))
        mean = weights @ points
        return Student(mean, block_gram(points - mean, weights) + first.scale * (weights @ weights) * 5, 5.0)

    def draw(self, rng: np.random.Generator, size: int) -> tuple[Regressions, FloatArray]:
        proposal = self.proposal(rng)
        points, parts = proposal.draw(rng, (size,)), []
        for chunk in self.chunks(points):
            density, r, factor = self.evaluate(chunk)
            right = factor[:, -1, :-1] + rng.standard_normal((len(chunk), factor.shape[1] - 1))
            parts.append((density, r, np.linalg.solve(factor[:, :-1, :-1].mT, right[..., None])))
        density, r, shifts = (np.concatenate(field) for field in zip(*parts, strict=True))
        coef = self.data.uncentre(shifts.reshape(size, 2, -1).mT / self.scales[:, None] * self.units)
        sd = np.exp(np.clip(points[:, :2], -8, 8)) * self.units
        return Regressions(coef, sd, r), density - proposal.log_density(points)


def propose_regressions(
    rng: np.random.Generator, data: Summary, prior: PartialPrior, size: int
) -> tuple[Regressions, FloatArray]:
    """Draws under flat priors on the coefficients and log sds, with the log of their importance weights."""
    if data.linked:
        return _Linked(data, prior).draw(rng, size)
    return _draw_separate(rng, data, prior, size), np.zeros(size)
