"""Independence Metropolis on the true likelihood, with a proposal that is fitted to the posterior first."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from surveyblend.core.bivariate.coordinates import Coordinates
from surveyblend.core.bivariate.custom import Custom
from surveyblend.core.bivariate.family import MAX_EXPONENT, Family
from surveyblend.core.bivariate.likelihood import TOLERANCE, Likelihood
from surveyblend.core.bivariate.priors import Priors
from surveyblend.core.bivariate.proposal import Mixture, effective_size, normalised, tempering
from surveyblend.core.diagnostics import bulk_ess, r_hat
from surveyblend.core.errors import DataError
from surveyblend.core.sampler import Student, independence_metropolis
from surveyblend.core.types import FloatArray

_BATCH, _MAX_ROUNDS, _WARMUP, _CHECKS, _MAX_THIN, _ATTEMPTS = 1500, 24, 50, 12, 8, 3


class ExactFit(NamedTuple):
    """Draws of shape (chain, draw, parameter), their log likelihoods, and how the run went."""

    params: FloatArray
    log_likelihood: FloatArray
    likelihood: Likelihood
    likelihood_error: float
    log_evidence: float
    acceptance: float
    thin: int
    ess: float
    r_hat: float
    mixed: bool


class _Batch(NamedTuple):
    points: FloatArray
    params: FloatArray
    log_likelihood: FloatArray
    log_ratio: FloatArray


@dataclass(frozen=True)
class _Posterior:
    coordinates: Coordinates
    likelihood: Likelihood

    def at(self, points: FloatArray, log_proposal: FloatArray | float = 0.0) -> _Batch:
        params, log_jacobian = self.coordinates.params(points)
        log_ratio = self.coordinates.priors.log_densities(params).sum(axis=0) + log_jacobian - log_proposal
        possible = np.isfinite(log_ratio)
        if isinstance(self.likelihood.selection, Family):
            possible &= np.all(params[:, 5:] <= MAX_EXPONENT, axis=1)
        log_likelihood = np.full(len(points), -np.inf)
        if possible.any():
            log_likelihood[possible] = self.likelihood(params[possible])
        log_ratio += log_likelihood
        return _Batch(points, params, log_likelihood, np.where(np.isfinite(log_ratio), log_ratio, -np.inf))

    def propose(self, rng: np.random.Generator, proposal: Mixture, size: int) -> _Batch:
        points = proposal.draw(rng, size)
        return self.at(points, proposal.log_density(points))

    def refined(self, params: FloatArray) -> "_Posterior":
        likelihood = self.likelihood.refined(params)
        return self if likelihood is self.likelihood else replace(self, likelihood=likelihood)

    def climb(self, start: FloatArray, scale: FloatArray) -> Student:
        """A rough normal approximation at the mode that lies uphill from ``start``."""
        root, size = np.linalg.cholesky(scale), len(start)
        steps = 1e-3 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])

        def loss(position: FloatArray) -> tuple[float, FloatArray]:
            values = np.minimum(-self.at(start + (position + steps) @ root.T).log_ratio, 1e30)
            return values[0], (values[1 : size + 1] - values[size + 1 :]) / 2e-3

        found = optimize.minimize(loss, np.zeros(size), jac=True, options={"gtol": 1e-3, "maxiter": 150})
        variances, axes = np.linalg.eigh(found.hess_inv)
        spread = root @ axes * np.sqrt(2 * np.clip(variances, 1e-4, 1e4))
        return Student(start + root @ found.x, spread @ spread.T)


def _adapt(rng: np.random.Generator, posterior: _Posterior, batch: _Batch) -> tuple[Mixture, _Posterior]:
    """Move the proposal to the posterior, by steps that never leave the weights on a few points."""
    wide = Mixture.of(posterior.coordinates.start)
    selection, settled = posterior.likelihood.selection, 0
    components = 4 * min(len(selection.names), 2) if selection.unit_free else 6
    axes = slice(5 * selection.unit_free, None)
    for turn in range(1, _MAX_ROUNDS + 1):
        size = len(batch.points)
        if np.isfinite(batch.log_ratio).sum() < 20:
            raise DataError(
                "Almost no parameters that the priors allow could have produced this sample. Check that "
                "the priors are in the units of the data, and that the weight is above 0 at every row."
            )
        power = tempering(batch.log_ratio, 0.25)
        efficiency = effective_size(batch.log_ratio) / size
        settled = settled + 1 if power == 1 else 0
        if power > 0.3 or turn % 4 == 0:
            checked = batch.params[rng.choice(size, _CHECKS, p=normalised(power * batch.log_ratio))]
            before, posterior = posterior, posterior.refined(checked)
            if posterior is not before:
                efficiency, settled = 0.0, 0
        proposal = Mixture.fit(rng, batch.points, power * batch.log_ratio, axes, max(components, 1))
        if turn % 4 == 0 and power < 0.3:  # the mass is far off, as when the model is badly wrong
            scale = np.tensordot(proposal.shares, proposal.scales, 1)
            mode = posterior.climb(batch.points[batch.log_ratio.argmax()], scale)
            proposal = proposal.blend(Mixture.of(mode), 0.5)
        proposal = proposal.blend(wide, 0.03)
        if efficiency > 0.55 or settled == 3 or turn == _MAX_ROUNDS:
            break
        batch = posterior.propose(rng, proposal, _BATCH * (2 if settled or turn > 8 else 1))
    return proposal, posterior


def _run(
    rng: np.random.Generator, posterior: _Posterior, proposal: Mixture, chains: int, draws: int
) -> tuple[ExactFit, _Batch, bool]:
    """Run the chains, and lengthen and thin them until the least ESS is 40% of the draws."""
    batches = [posterior.propose(rng, proposal, chains * (_WARMUP + draws))]
    for thin in range(2, _MAX_THIN + 1):
        batches.append(posterior.propose(rng, proposal, chains * draws))
        batch = _Batch(*(np.concatenate(part) for part in zip(*batches, strict=True)))
        index = np.arange(len(batch.points)).reshape(chains, -1)
        held = np.take_along_axis(index, independence_metropolis(rng, batch.log_ratio[index]), axis=1)
        kept = held[:, _WARMUP::thin]
        columns = np.moveaxis(batch.params[kept], 2, 0)
        # Uneven importance weights reveal a region that the proposal neglects before the chains do.
        ess = float(np.min([effective_size(batch.log_ratio), *map(bulk_ess, columns)]))
        worst = float(np.max([r_hat(column) for column in columns]))
        agree = worst <= 1 + min(max(0.01, 40 / kept.size), 0.05)
        if finished := draws < 4 or (agree and ess >= 0.4 * kept.size):
            break
    fit = ExactFit(
        batch.params[kept],
        batch.log_likelihood[kept],
        posterior.likelihood,
        posterior.likelihood.error(batch.params[rng.choice(kept.ravel(), _CHECKS)]),
        float(special.logsumexp(batch.log_ratio) - np.log(index.size)),
        float(np.mean(held == index)),
        thin,
        ess,
        worst,
        agree and ess >= 0.1 * kept.size,
    )
    return fit, batch, finished


def sample(
    rng: np.random.Generator, likelihood: Likelihood, priors: Priors, *, chains: int, draws: int
) -> ExactFit:
    """Sample the posterior. A run that mixed badly only teaches the next one's proposal."""
    with np.errstate(all="ignore"):  # far-out proposals overflow, and are then rejected
        coordinates = Coordinates.of(likelihood.selection, priors, likelihood.moments, len(likelihood.data))
        centre, _ = coordinates.params(coordinates.start.mean[None])
        posterior = _Posterior(coordinates, likelihood).refined(centre)
        batch = posterior.propose(rng, Mixture.of(coordinates.start), _BATCH)
        for _ in range(_ATTEMPTS):
            proposal, posterior = _adapt(rng, posterior, batch)
            fit, batch, finished = _run(rng, posterior, proposal, chains, draws)
            accurate = fit.likelihood_error < 5 * TOLERANCE
            if not accurate:
                checked = rng.choice(fit.params.reshape(chains * draws, -1), 4 * _CHECKS)
                before, posterior = posterior, posterior.refined(checked)
                accurate = posterior is before
            if finished and accurate:
                break
        if isinstance(selection := fit.likelihood.selection, Custom):
            selection = selection.corrected(rng.choice(fit.params.reshape(chains * draws, -1), _CHECKS))
            shift = len(likelihood.data) * float(np.log(selection.correction))
            fit = fit._replace(
                likelihood=replace(fit.likelihood, selection=selection),
                log_likelihood=fit.log_likelihood - shift,
                log_evidence=fit.log_evidence - shift,
            )
    return fit
