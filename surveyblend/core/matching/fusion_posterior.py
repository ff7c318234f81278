"""The joint posterior of statistical matching, its identified bounds, and imputation from it."""

from typing import Any, NamedTuple

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.matching.donors import resample_donors, weighted_donors
from surveyblend.core.matching.fusion import PartialPrior, Regressions, Summary, propose_regressions
from surveyblend.core.matrix import Matrix
from surveyblend.core.sampler import independence_metropolis
from surveyblend.core.types import FloatArray, IntArray

WARMUP = 50


class Bounds(NamedTuple):
    """The least and the greatest correlation of the two outcomes that the two files allow."""

    lower: float
    upper: float


class Posterior(NamedTuple):
    """Draws along the leading axes. A ``variable`` axis holds the columns of X, then y and z."""

    coef: FloatArray  # (..., term, outcome)
    residual_sd: FloatArray  # (..., outcome)
    partial: FloatArray
    mu: FloatArray  # (..., variable)
    sigma: FloatArray  # (..., variable)
    common_correlation: FloatArray  # (..., column of X, outcome)
    correlation: FloatArray
    lower: FloatArray
    upper: FloatArray

    def at(self, index: tuple[Any, ...]) -> Regressions:
        return Regressions(self.coef[index], self.residual_sd[index], np.asarray(self.partial[index]))

    def spread(self, rng: np.random.Generator, count: int) -> list[Regressions]:
        """One draw from each of ``count`` equally likely slices of r, so that a few files span its range."""
        slices = np.array_split(np.argsort(self.partial, axis=None, kind="stable"), count)
        chosen = rng.permutation([rng.choice(members) for members in slices])
        return [self.at(np.unravel_index(position, self.partial.shape)) for position in chosen]


def _correlation_range(explained: FloatArray, residual_sd: FloatArray) -> tuple[FloatArray, ...]:
    """The outcomes' sds, their correlation at r = 0, and its slope in r, given cov(fitted values)."""
    sigma = np.sqrt(np.diagonal(explained, axis1=-2, axis2=-1) + residual_sd**2)
    return sigma, explained[..., 0, 1] / sigma.prod(axis=-1), (residual_sd / sigma).prod(axis=-1)


def identified_bounds(data: Summary) -> Bounds:
    """The bounds at the least-squares estimates."""
    explained = data.coef[1:].T @ data.x_covariance @ data.coef[1:] * data.x_size / (data.x_size - 1)
    _, centre, reach = _correlation_range(explained, np.sqrt(data.rss / data.df))
    return Bounds(float(centre - reach), float(centre + reach))


def _with_moments(rng: np.random.Generator, data: Summary, fits: Regressions) -> Posterior:
    """Add draws of X's mean and covariance, from a normal-inverse-Wishart posterior.

    The whole covariance is never drawn. In whitened coordinates the fitted values span a plane at most: the
    covariance within it is a small inverse Wishart, and each column of X is then regressed on it.
    """
    n, size, columns = data.x_size, len(fits.coef), len(data.x_mean)
    root = linalg.root(data.x_covariance * n)
    plane, fitted = np.linalg.qr(root.T @ fits.coef[:, 1:])
    rank = plane.shape[-1]
    bartlett = np.tril(rng.standard_normal((size, rank, rank)), -1)
    bartlett += np.sqrt(rng.chisquare(n - 2 + rank - np.arange(rank), (size, rank)))[..., None] * np.eye(rank)
    spread = np.linalg.inv(bartlett).mT
    noise = rng.standard_normal((size, columns, rank + 1))
    precision = rng.chisquare(n - 1 + rank, (size, columns))
    outside = root @ (noise - plane @ (plane.mT @ noise)) / np.sqrt(precision)[..., None]
    inside = root @ plane
    unexplained = np.maximum((root**2).sum(axis=1) - (inside**2).sum(axis=-1), 0.0) / precision
    x_loadings, y_loadings = (inside + outside[..., :rank]) @ spread, fitted.mT @ spread

    shift = (x_loadings @ rng.standard_normal((size, rank, 1)))[..., 0] + outside[..., rank]
    x_mean = data.x_mean + shift / np.sqrt(n)
    x_sd = np.sqrt((x_loadings**2).sum(axis=-1) + unexplained)
    mean = fits.coef[:, 0] + (x_mean[:, None] @ fits.coef[:, 1:])[:, 0]
    sd, centre, reach = _correlation_range(y_loadings @ y_loadings.mT, fits.residual_sd)
    common = x_loadings @ y_loadings.mT / (x_sd[..., None] * sd[:, None])
    moments = np.hstack([x_mean, mean]), np.hstack([x_sd, sd]), common
    return Posterior(*fits, *moments, centre + fits.partial * reach, centre - reach, centre + reach)


def _shrinkage_ratio(draws: Posterior, units: FloatArray) -> FloatArray:
    """The log of the shrinkage prior over the default prior, for one column of X.

    Uniform correlations have density (sd_x / sd_y) (s_y / sd_y) for each outcome in terms of its slope and
    residual variance s_y², and the default prior is 1 / (sd_x² s_y² s_z²).
    """
    sd, residual = draws.sigma / units, draws.residual_sd / units[1:]
    outcomes = 3 * np.log(residual) - 2 * np.log(sd[:, 1:])
    return np.asarray(4 * np.log(sd[:, 0]) + outcomes.sum(axis=1) - 2 * np.log1p(sd**2).sum(axis=1))


def sample_posterior(
    rng: np.random.Generator,
    data: Summary,
    prior: PartialPrior,
    chains: int,
    draws: int,
    units: FloatArray | None = None,
) -> Posterior:
    """Draws of shape (chain, draw, ...). ``units``, the sds of x, y and z, select the shrinkage prior.

    Under the default prior, draws of a residual sd are spread out to the variance that heavy tails give it.
    """
    steps = draws + WARMUP
    fits, log_ratio = propose_regressions(rng, data, prior, chains * steps)
    if units is None:
        centre = np.sqrt(data.rss / data.df)
        fits = fits._replace(residual_sd=centre * (fits.residual_sd / centre) ** data.tail_factor)
    proposals = _with_moments(rng, data, fits)
    if units is not None:
        log_ratio = log_ratio + _shrinkage_ratio(proposals, units)
    held = independence_metropolis(rng, log_ratio.reshape(chains, steps))[:, WARMUP:]
    return Posterior(*(field[held + steps * np.arange(chains)[:, None]] for field in proposals))


class Predictor(NamedTuple):
    """The mean of an outcome is ``X @ alone``, or ``X @ beside + slope * other`` given the other outcome."""

    alone: FloatArray
    beside: FloatArray
    slope: FloatArray

    @classmethod
    def of(cls, fits: Regressions | Posterior) -> "Predictor":
        """The predictor of one draw, or of each."""
        slope = fits.partial[..., None] * fits.residual_sd / fits.residual_sd[..., ::-1]
        return cls(fits.coef, fits.coef - slope[..., None, :] * fits.coef[..., ::-1], slope)

    def __call__(self, X: Matrix, outcomes: FloatArray) -> FloatArray:
        both, other = X @ np.hstack([self.alone, self.beside]), outcomes[:, ::-1]
        return np.where(np.isnan(other), both[:, :2], both[:, 2:] + self.slope * other)


def mean_predictor(draws: Posterior, data: Summary, prior: PartialPrior, shrinkage: bool) -> Predictor:
    """The posterior mean of the predictor. What has a closed form replaces its draws first."""
    if not data.linked:
        draws = draws._replace(partial=np.full(draws.partial.shape, prior.moments()[0]))
        if not shrinkage:
            draws = draws._replace(coef=np.broadcast_to(data.coef, draws.coef.shape))
    return Predictor(*(field.mean(axis=(0, 1)) for field in Predictor.of(draws)))


def draw_missing(rng: np.random.Generator, fit: Regressions, X: Matrix, outcomes: FloatArray) -> FloatArray:
    """The outcomes, with each gap drawn from the model given what its row has."""
    fitted = X @ fit.coef
    errors = (outcomes - fitted) / fit.residual_sd
    for j in range(2):
        rows = np.flatnonzero(np.isnan(errors[:, j]))
        other, noise = errors[rows, 1 - j], rng.standard_normal(len(rows))
        given = fit.partial * other + np.sqrt(1 - fit.partial**2) * noise
        errors[rows, j] = np.where(np.isnan(other), noise, given)
    return np.where(np.isnan(outcomes), fitted + errors * fit.residual_sd, outcomes)


def match_missing(
    rng: np.random.Generator,
    fit: Regressions,
    recipients: tuple[Matrix, FloatArray],
    donors: tuple[Matrix, FloatArray],
    weights: FloatArray,
    k: int,
) -> FloatArray:
    """The recipients' outcomes, with each gap filled from one of ``k`` donors of similar predicted mean.

    Donors lack the other outcome, so it is drawn for them first. Both sides are then matched on the mean
    given X and the other outcome, which carries r into the fused file.
    """
    predict, (X, outcomes) = Predictor.of(fit), recipients
    offered = predict(donors[0], draw_missing(rng, fit, *donors))
    filled = outcomes.copy()
    for j in range(2):
        rows = np.flatnonzero(np.isnan(outcomes[:, j]))
        if not len(rows):
            continue
        known = filled.copy()
        if np.isnan(known[rows, 1 - j]).any():
            known = draw_missing(rng, fit, X, known)
        pool: IntArray = np.flatnonzero(~np.isnan(donors[1][:, j]) & (weights > 0))
        drawn, shares = resample_donors(rng, np.zeros(len(pool), dtype=np.intp), weights[pool], k)
        pool = pool[drawn]
        near = weighted_donors(predict(X, known)[rows, j], offered[pool, j], k, shares)
        filled[rows, j] = donors[1][pool[near.draw(rng)[0]], j]
    return filled


def log_likelihood(draws: Posterior, X: Matrix, outcomes: FloatArray) -> FloatArray:
    """The log density of each row's observed outcomes given X, of shape (chain, draw, row)."""
    seen, values = ~np.isnan(outcomes), np.zeros((*draws.partial.shape, len(X)))
    both, r = np.flatnonzero(seen.all(axis=1)), draws.partial[..., None]
    joint = []
    for j in range(2):
        rows, sd = np.flatnonzero(seen[:, j]), draws.residual_sd[..., j, None]
        errors = (outcomes[rows, j] - draws.coef[..., j] @ X.take(rows).dense().T) / sd
        values[..., rows] -= errors**2 / 2 + np.log(sd * np.sqrt(2 * np.pi))
        joint.append(errors[..., np.searchsorted(rows, both)])
    if len(both):
        y, z = joint
        values[..., both] -= ((z - r * y) ** 2 / (1 - r**2) - z**2 + np.log1p(-(r**2))) / 2
    return values


def replicate(rng: np.random.Generator, draws: Posterior, X: Matrix, outcomes: FloatArray) -> FloatArray:
    """New outcomes with the same gaps, of shape (outcome, chain, draw, row)."""
    values, r = rng.standard_normal((2, *draws.partial.shape, len(X))), draws.partial[..., None]
    values[1] = r * values[0] + np.sqrt(1 - r**2) * values[1]
    for j in range(2):
        values[j] = values[j] * draws.residual_sd[..., j, None] + draws.coef[..., j] @ X.dense().T
        values[j][..., np.isnan(outcomes[:, j])] = np.nan
    return values
