"""Approximate Bayesian computation: keep the parameters whose simulated samples look like the real one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist

from surveyblend.core.bivariate import parent
from surveyblend.core.bivariate.coordinates import Coordinates
from surveyblend.core.bivariate.priors import Priors
from surveyblend.core.bivariate.proposal import Mixture, effective_size, normalised, tempering
from surveyblend.core.bivariate.selection import Selection, in_blocks
from surveyblend.core.errors import DataError
from surveyblend.core.types import FloatArray

ORDERS = ((3, 0), (2, 1), (1, 2), (0, 3), (4, 0), (3, 1), (2, 2), (1, 3), (0, 4))
"""The powers of the standardised x and y whose means follow the five moments among the summaries."""

_FEWEST = 20
_SEARCH = 0.45  # the share of the simulations that the sequential method spends on finding a proposal


class AbcFit(NamedTuple):
    """Draws of shape (chain, draw, parameter), resampled from the accepted simulations."""

    params: FloatArray
    ess: float
    accepted: int
    tolerances: FloatArray
    observed: FloatArray
    simulated: FloatArray
    """The mean and the standard deviation of each summary over the accepted simulations."""
    matched: bool
    abandoned: int


def summarise(units: FloatArray) -> FloatArray:
    """Means, sds, correlation and standardised higher moments of samples given as (2, sample, unit)."""
    means = units.mean(axis=2, keepdims=True)
    x, y = units - means
    powers = {(1, 0): x, (0, 1): y, (2, 0): x * x, (1, 1): x * y, (0, 2): y * y}
    sds = np.sqrt([powers[2, 0].mean(axis=1), powers[0, 2].mean(axis=1)])
    columns = [*means[..., 0], *sds, powers[1, 1].mean(axis=1) / (sds[0] * sds[1])]
    for i, j in ORDERS:
        first = (min(i, 2), 2 - min(i, 2))
        total = np.vecdot(powers[first], powers[i - first[0], j - first[1]])
        columns.append(total / (units.shape[2] * sds[0] ** i * sds[1] ** j))
    return np.column_stack(columns)


def _scaled(points: FloatArray, gaps: FloatArray) -> FloatArray:
    """The gaps in units of the summaries' noise, discounting the directions that are mostly noise.

    A regression on smooth functions of the parameters splits the summaries' covariance into signal and noise.
    Each canonical direction then counts in proportion to its share of signal.
    """
    scaled = np.clip((points - np.median(points, axis=0)) / points.std(axis=0), -4, 4)
    terms = np.column_stack([np.ones(len(points)), scaled])
    left, right = np.triu_indices(terms.shape[1])
    centres = scaled[: min(len(points) // 10, 100)]
    apart = cdist(scaled, centres, "sqeuclidean")
    bumps = special.softmax(-apart / np.median(apart.min(axis=1)), axis=1)
    terms, gaps = np.hstack([terms[:, left] * terms[:, right], bumps]), gaps / gaps.std(axis=0)
    residuals = gaps - terms @ np.linalg.lstsq(terms.T @ terms, terms.T @ gaps)[0]
    ratios, directions = linalg.eigh(np.cov(gaps.T), np.cov(residuals.T) + 1e-12 * np.eye(gaps.shape[1]))
    return np.asarray(gaps @ directions * np.sqrt(np.maximum(1 - 1 / ratios, 0)))


class _Particles(NamedTuple):
    points: FloatArray
    params: FloatArray
    summaries: FloatArray
    log_weights: FloatArray
    gaps: FloatArray

    @property
    def distances(self) -> FloatArray:
        return np.asarray(np.linalg.norm(self.gaps, axis=1))

    def closest(self, count: int) -> "_Particles":
        kept = np.argsort(self.distances)[:count]
        return _Particles(*(field[kept] for field in self))


@dataclass(frozen=True)
class _Simulator:
    """With ``first`` = 4 the means and sds are not drawn but solved for, to match the sample's exactly."""

    selection: Selection
    priors: Priors
    observed: FloatArray
    size: int
    first: int
    advance: Callable[[int], object]

    def generation(self, rng: np.random.Generator, proposal: Mixture | None, count: int) -> _Particles:
        """Simulate from the proposal, or from the prior, and drop what failed or has no prior weight."""
        priors, first = self.priors, self.first
        points = (
            proposal.draw(rng, count) if proposal else priors.free(priors.draw(rng, count)[:, first:], first)
        )
        values, log_jacobian = priors.bounded(points, first)
        params = np.column_stack([np.tile([0.0, 0.0, 1.0, 1.0][:first], (count, 1)), values])

        def simulate(block: FloatArray) -> FloatArray:
            self.advance(len(block))
            return summarise(self.selection.draw(rng, block, self.size))

        summaries = in_blocks(simulate, params, 4 * self.size)
        if first:
            params[:, 2:4] = self.observed[2:4] / summaries[:, 2:4]
            params[:, :2] = self.observed[:2] - params[:, 2:4] * summaries[:, :2]
        summaries[:, :2] = params[:, :2] + params[:, 2:4] * summaries[:, :2]
        summaries[:, 2:4] *= params[:, 2:4]

        log_priors = priors.log_densities(params)
        log_weights = log_priors[:first].sum(axis=0) + np.log(params[:, 2:first]).sum(axis=1)
        if proposal:
            log_weights += log_priors[first:].sum(axis=0) + log_jacobian - proposal.log_density(points)
        gaps = (self._steadied(summaries) - self._steadied(self.observed[None]))[:, first:]
        usable = np.isfinite(log_weights + gaps.sum(axis=1) + points.sum(axis=1))
        if usable.sum() < 5 * _FEWEST:
            raise DataError(
                f"Only {usable.sum()} of {count:,} simulations gave a sample that the priors allow. "
                "Check that the priors and the weight function are in the units of the data."
            )
        scaled = _scaled(points[usable], gaps[usable])
        return _Particles(points[usable], params[usable], summaries[usable], log_weights[usable], scaled)

    @staticmethod
    def _steadied(summaries: FloatArray) -> FloatArray:
        """Summaries on scales where their noise depends little on the parameters."""
        sds, correlation = np.log(summaries[:, 2:4]), np.arctanh(summaries[:, 4:5])
        return np.column_stack([summaries[:, :2], sds, correlation, summaries[:, 5:]])


def _proposal(rng: np.random.Generator, survivors: _Particles, final: bool) -> Mixture:
    """A mixture about the survivors, with a wider copy that bounds the next weights.

    Full weights would lead back to a diffuse prior's flat tails, so the search uses their roots.
    """
    power = tempering(survivors.log_weights, 0.3) * (1.0 if final else 0.5)
    fitted = Mixture.fit(rng, survivors.points, power * survivors.log_weights, slice(None), 4)
    return fitted.blend(Mixture(fitted.shares, fitted.means, 4 * fitted.scales), 0.3)


def _adjusted(accepted: _Particles, priors: Priors) -> FloatArray:
    """Shift each parameter set to where a linear regression puts it had its summaries matched exactly.

    The ridge penalty stops extrapolation along directions in which the accepted gaps hardly vary.
    """
    weights, gaps = normalised(accepted.log_weights), accepted.gaps
    free, centred = priors.free(accepted.params, 0), gaps - weights @ gaps
    covariance = centred.T * weights @ centred
    penalty = 0.05 * np.trace(covariance) * np.eye(len(covariance))
    slopes = np.linalg.solve(covariance + penalty, centred.T * weights @ free)
    return priors.bounded(free - gaps @ slopes, 0)[0]


def sample(
    rng: np.random.Generator,
    selection: Selection,
    priors: Priors,
    data: FloatArray,
    *,
    sequential: bool,
    simulations: int,
    tolerance: float | None,
    shape: tuple[int, int],
    advance: Callable[[int], object],
) -> AbcFit:
    """Spend ``simulations`` simulated samples, and call ``advance`` with each number done.

    Rejection draws them all from the prior. The sequential method first runs small generations, each
    proposing from a mixture fitted to the last one's survivors.
    """
    with np.errstate(all="ignore"):  # far-out proposals overflow, and are then dropped
        observed = summarise(data.T[:, None])[0]
        follow = Coordinates.of(selection, priors, parent.sample_moments(data), len(data)).follow
        matched = bool(selection.unit_free and follow[:4].min() > 0.3)
        simulator = _Simulator(selection, priors, observed, len(data), 4 * matched, advance)
        proposal, left, tolerances = None, simulations, []
        step = max(simulations // 25, min(simulations // 10, 1200), 500)
        for remaining in reversed(range(sequential * int(_SEARCH * simulations / step))):
            survivors = simulator.generation(rng, proposal, step).closest(max(step // 10, 100))
            left -= step
            tolerances.append(survivors.distances[-1])
            proposal = _proposal(rng, survivors, final=not remaining)
        last = simulator.generation(rng, proposal, left)
    count = int(5 * np.sqrt(simulations)) if tolerance is None else int(np.sum(last.distances <= tolerance))
    if count < _FEWEST:
        raise ValueError(
            f"Only {count} simulations came within tolerance={tolerance}. Raise `simulations`, or raise "
            f"the tolerance to at least {np.sort(last.distances)[_FEWEST]:.2g}."
        )
    accepted = last.closest(count)
    weights = normalised(accepted.log_weights)
    marks = (rng.random() + rng.permutation(shape[0] * shape[1])) / (shape[0] * shape[1])
    chosen = np.searchsorted(np.cumsum(weights)[:-1], marks).reshape(shape)
    mean = weights @ accepted.summaries
    return AbcFit(
        _adjusted(accepted, priors)[chosen],
        min(effective_size(accepted.log_weights), chosen.size),
        len(weights),
        np.array([*tolerances, tolerance or accepted.distances[-1]]),
        observed,
        np.stack([mean, np.sqrt(weights @ (accepted.summaries - mean) ** 2)]),
        matched,
        left - len(last.points),
    )
