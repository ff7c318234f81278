"""The built-in weights, w = 1 - (1 - a)(1 - b), with a and b powers of the parent's percentiles.

Every expectation that they need is of a product f(X) g(Y). By Mehler's formula that is the sum over k of
rho^k f_k g_k, where f_k and g_k are Hermite coefficients. So one-dimensional quadratures are enough.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy import special

from surveyblend.core.bivariate import parent
from surveyblend.core.bivariate.nodes import Nodes
from surveyblend.core.bivariate.selection import in_blocks
from surveyblend.core.types import FloatArray

MAX_EXPONENT = 1e6
# The step of the trapezoid rule, and the most terms of the series that it supports.
_RULES, _ROUGH_RULE = ((0.125, 320), (0.0625, 1500), (0.04, 4000)), (0.3, 20)


@cache
def _rule(step: float, most: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Nodes of the trapezoid rule, their log percentiles, and the matrix from values to coefficients."""
    z = step * np.arange(-round(8.5 / step), round(8.5 / step) + 1)
    basis = np.zeros((most, len(z)))
    basis[0] = step * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    for k in range(1, most):
        basis[k] = (z * basis[k - 1] - np.sqrt(k - 1) * basis[k - 2]) / np.sqrt(k)
    return z, special.log_ndtr(z), basis


def _terms(rho: FloatArray, most: int) -> int:
    """How many terms bring rho^k below 1e-11."""
    largest = np.clip(np.abs(rho).max(), 0.1, 0.999)
    return min(most, int(np.log(1e-11) / np.log(largest)) + 1)


def _powers(rho: FloatArray, terms: int) -> FloatArray:
    return np.vander(rho, terms, increasing=True)


@dataclass(frozen=True)
class Family:
    """A weight that favours high (1) or low (-1) values of each variable, or ignores it (0)."""

    signs: tuple[int, int]
    level: int = 0
    unit_free = True

    @property
    def axes(self) -> list[int]:
        """The variables that select."""
        return [axis for axis in (0, 1) if self.signs[axis]]

    @property
    def names(self) -> tuple[str, ...]:
        """An exponent for each variable that selects."""
        return tuple(("gamma_x", "gamma_y")[axis] for axis in self.axes)

    def finer(self) -> Self | None:
        """The same weight with more nodes and terms."""
        return replace(self, level=self.level + 1) if self.level + 1 < len(_RULES) else None

    def log_weight(self, params: FloatArray, nodes: Nodes) -> FloatArray:
        """The log weight, of shape (node, parameter set)."""
        logs = []
        for column, axis in enumerate(self.axes, start=5):
            z = (nodes[axis][:, None] - params[:, axis]) * (self.signs[axis] / params[:, 2 + axis])
            logs.append(params[:, column] * special.log_ndtr(z))
        if not logs:
            return np.zeros((len(nodes.counts), len(params)))
        if len(logs) == 1:
            return np.asarray(logs[0][(nodes.ix, nodes.iy)[self.axes[0]]])
        if np.maximum(logs[0].min(axis=0), logs[1].min(axis=0)).min() < -700:  # a + b could underflow
            log_a, log_b = logs[0][nodes.ix], logs[1][nodes.iy]
            high, low = np.maximum(log_a, log_b), np.minimum(log_a, log_b)
            rest = np.exp(np.maximum(low - high, -50)) * (1 - np.exp(np.maximum(high, -50)))
            return np.asarray(high + np.log(1 + rest))
        a, b = (np.exp(np.maximum(log, -700)) for log in logs)
        weight = b[nodes.iy]
        weight *= (1 - a)[nodes.ix]
        weight += a[nodes.ix]
        return np.asarray(np.log(weight, out=weight))

    def fraction(self, params: FloatArray) -> FloatArray:
        """E[w] = E[a] + E[b] - E[ab]. A power gamma of a uniform has mean 1 / (1 + gamma)."""
        if len(self.axes) < 2:
            return np.asarray(1 / (1 + params[:, 5:].sum(axis=1)))
        _, log_percentile, basis = _rule(*_RULES[self.level])

        def both(block: FloatArray) -> FloatArray:
            terms = _terms(block[:, 4], len(basis))
            a, b = np.exp(np.maximum(block.T[5:, :, None] * log_percentile, -100)) @ basis[:terms].T
            powers = _powers(np.prod(self.signs) * block[:, 4], terms)
            return np.asarray(np.einsum("mk,mk,mk->m", a, b, powers))

        overlap = in_blocks(both, params, 2 * len(log_percentile))
        return np.asarray((1 / (1 + params[:, 5:])).sum(axis=1) - overlap)

    def _moments(
        self, gamma: FloatArray, rule: tuple[float, int], terms: int
    ) -> Callable[[FloatArray], FloatArray]:
        z, log_percentile, basis = _rule(*rule)
        terms = terms if len(self.axes) == 2 else 3
        # Coefficients of 1, z and z^2 times the chance of being passed over on each variable.
        to_coefficients = np.stack([(basis[:terms] * z**power).T for power in range(3)])
        missed = [to_coefficients.sum(axis=1, keepdims=True)] * 2
        for exponent, axis in zip(gamma.T, self.axes, strict=True):
            chance = np.exp(np.maximum(exponent[:, None] * log_percentile[:: self.signs[axis]], -100))
            missed[axis] = missed[axis] - chance @ to_coefficients
        orders = [(0, 0), (1, 0), (0, 1), (2, 0), (0, 2), (1, 1)]
        series = np.stack([missed[0][i] * missed[1][j] for i, j in orders]) * bool(self.axes)

        def at(rho: FloatArray) -> FloatArray:
            total, x, y, xx, yy, xy = np.einsum("smk,mk->sm", series, _powers(rho, terms))
            return parent.central(*(np.stack([-x, -y, 1 - xx, 1 - yy, rho - xy]) / (1 - total)))

        return at

    def moments(self, params: FloatArray) -> FloatArray:
        """Means, standard deviations and correlation of the selected, on the parent's standard scale."""

        def block_moments(block: FloatArray) -> FloatArray:
            rule = _RULES[self.level]
            return self._moments(block[:, 5:], rule, _terms(block[:, 4], rule[1]))(block[:, 4])

        return in_blocks(block_moments, params, 256)

    def rough_moments(self, gamma: FloatArray) -> Callable[[FloatArray], FloatArray]:
        """Cheap ``moments`` as a function of rho."""
        return self._moments(gamma, _ROUGH_RULE, _ROUGH_RULE[1])

    def draw(self, rng: np.random.Generator, params: FloatArray, size: int) -> FloatArray:
        """Selected units on the parent's standard scale, of shape (2, parameter set, size).

        As w = a + (1 - a) b, a unit comes in by x, or by y after being passed over on x. Either route
        is drawn by inversion, so that the cost does not grow as selection gets harsher.
        """
        rho, gamma = params[:, 4:5], params[:, 5:]
        shape = (len(params), size)
        if len(self.axes) < 2:
            axis = self.axes[0] if self.axes else 0
            lead = (self.signs[axis] or 1) * _best_of(rng, 1 + gamma.sum(axis=1, keepdims=True), shape)
            pair = [lead, parent.correlate(rho, lead, rng.standard_normal(shape))]
            return np.stack(pair[::-1] if axis else pair)
        units = np.empty((2, len(params) * size))
        waiting = np.arange(units.shape[1])
        rho = rho[:, 0] * np.prod(self.signs)
        share_x = (1 + gamma[:, 1]) / (2 + gamma.sum(axis=1))
        while len(waiting):
            owner = waiting // size
            by_y = rng.random(len(owner)) > share_x[owner]
            lead = _best_of(rng, 1 + gamma.ravel()[2 * owner + by_y], owner.shape)
            other = parent.correlate(rho[owner], lead, rng.standard_normal(len(owner)))
            units[0, waiting], units[1, waiting] = np.where(by_y, other, lead), np.where(by_y, lead, other)
            second = np.flatnonzero(by_y)
            taken_by_x = special.ndtr(other[second]) ** gamma[owner[second], 0]
            waiting = waiting[second[rng.random(len(second)) < taken_by_x]]
        return np.asarray(units.reshape(2, *shape) * np.reshape(self.signs, (2, 1, 1)))


def _best_of(rng: np.random.Generator, count: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Draws whose distribution function is the normal one to the power ``count``."""
    return np.asarray(-special.ndtri(-np.expm1(-rng.standard_exponential(shape) / count)))
