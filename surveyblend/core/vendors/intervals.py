"""Intervals for a weighted average of vendors, and the population means that the fits imply.

An average's error is the error of an anchor, whose distribution is known, plus the average's observed
distance from that anchor. Adding their squares gives an interval that holds however the weights were
chosen. The anchor is the vendors' plain mean, which is unbiased if their biases are centred on zero,
or the reference fit, which is unbiased in any case.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core import linalg
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import BoolArray, FloatArray
from surveyblend.core.vendors.fits import Reference, Vendors, fitted_blocks


class Uncertainty(NamedTuple):
    """For each of some quantities: the average's estimate, and the scale and df of its t interval."""

    estimate: FloatArray
    sd: FloatArray
    df: FloatArray
    sampling_sd: FloatArray
    vendor_sd: FloatArray  # the standard deviation of the distinct vendors' estimates
    reference: FloatArray  # NaN where there is none
    on_reference: BoolArray
    contradicted: BoolArray  # the reference differs by more than both samples' intervals allow


class Means(NamedTuple):
    """Means implied by each vendor, the average and any reference, with two independent variances."""

    estimate: FloatArray
    variance: FloatArray  # of the coefficients
    df: FloatArray
    covariate_variance: FloatArray  # of the covariates, when the reference sample supplies them
    covariate_df: float

    @property
    def sd(self) -> FloatArray:
        return np.sqrt(self.variance + self.covariate_variance)

    def margin(self, level: float) -> FloatArray:
        """The half-width of an interval that gives each variance the t quantile of its own df."""
        own, shared = (special.stdtrit(df, (1 + level) / 2) for df in (self.df, self.covariate_df))
        return np.asarray(np.sqrt(own**2 * self.variance + shared**2 * self.covariate_variance))


def _t95(df: FloatArray | float) -> FloatArray:
    return np.asarray(special.stdtrit(df, 0.975))


@dataclass(frozen=True, eq=False)
class Average:
    """Weights on the vendors. ``learned`` weights came from the reference, and are anchored to it."""

    vendors: Vendors
    reference: Reference | None
    weights: FloatArray
    learned: bool

    @property
    def coef(self) -> FloatArray:
        return np.asarray(self.weights @ self.vendors.coef)

    def linear(self, X: Matrix) -> Uncertainty:
        """The uncertainty of each row of ``X @ coef``."""
        distinct = self.vendors.distinct
        variances = np.array([X.quadratic_forms(self.vendors.covariance[k]) for k in distinct])
        reference = (X @ self.reference.coef, self.reference.variance(X)) if self.reference else None
        return self._combine(X @ self.coef, (X @ self.vendors.coef[distinct].T).T, variances, reference)

    def terms(self) -> Uncertainty:
        return self.linear(Matrix.of(np.eye(self.vendors.coef.shape[1])))

    def _combine(
        self,
        estimate: FloatArray,
        values: FloatArray,
        variances: FloatArray,
        reference: tuple[FloatArray, FloatArray] | None,
    ) -> Uncertainty:
        k, centre = len(values), values.mean(axis=0)
        spread = values.std(axis=0, ddof=1) if k > 1 else np.full_like(centre, np.nan)
        # The spread already holds sampling error, but by chance it can fall short of it. Without the
        # factor 1 + 1/k, a t interval from few vendors undercovers when their biases have short tails.
        between = (1 + 1 / k) * spread**2 / k
        sampling = (self.vendors.membership @ self.weights) ** 2 @ variances
        variance = np.maximum(between + (estimate - centre) ** 2, sampling)
        df, target = np.full_like(centre, max(k - 1, 1)), np.full_like(centre, np.nan)
        on_reference, contradicted = np.zeros((2, len(centre)), dtype=bool)
        if self.reference and reference:
            value, noise = reference
            known, gap = np.isfinite(noise), (estimate - value) ** 2
            if self.learned or k == 1:
                on_reference, sampling = known, np.where(known, noise, sampling)
            else:  # The wider interval holds whether or not the vendors share a bias.
                own, theirs = _t95(k - 1) ** 2, _t95(self.reference.df) ** 2
                on_reference = known & (theirs * (noise + gap) > own * variance)
                contradicted = gap > own * variance + theirs * noise
            variance = np.where(on_reference, noise + gap, variance)
            df[on_reference], target[known] = self.reference.df, value[known]
        sd, sampling_sd = np.sqrt(np.maximum([variance, sampling], 0))
        return Uncertainty(estimate, sd, df, sampling_sd, spread, target, on_reference, contradicted)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """Joint draws of the coefficients, each with the t distribution of its interval."""
        terms, distinct = self.terms(), self.vendors.distinct
        gap = np.where(terms.on_reference, terms.estimate - terms.reference, 0.0)
        if self.reference and terms.on_reference.all():
            covariance = self.reference.covariance
        else:
            k, centre = len(distinct), self.vendors.coef[distinct].mean(axis=0)
            deviations, shift = self.vendors.coef[distinct] - centre, terms.estimate - centre
            shares = (self.vendors.membership @ self.weights) ** 2
            covariance = deviations.T @ deviations / (k * (k - 1)) + np.outer(shift, shift)
            covariance += np.tensordot(shares, self.vendors.covariance[distinct], axes=1)
        root = linalg.root(covariance + np.outer(gap, gap))
        root *= (terms.sd / np.maximum(np.linalg.norm(root, axis=1), np.finfo(float).tiny))[:, None]
        noise = rng.standard_normal((*shape, len(gap))) @ root.T
        dfs, which = np.unique(terms.df, return_inverse=True)
        tails = np.sqrt(dfs / special.chdtri(dfs, rng.random((*shape, 1))))
        return np.asarray(terms.estimate + noise * tails[..., which])

    def means(self, population: tuple[Matrix, FloatArray] | None) -> Means:
        """Average each model's fitted values over weighted rows, by default those of the reference."""
        vendors, reference, family = self.vendors, self.reference, self.vendors.family
        if population:
            (X, weights), offset = population, None
        else:
            assert reference is not None
            X, offset, weights = reference.rows.X, reference.rows.offset, reference.rows.design.weights
        k, shares = len(vendors.coef), weights / weights.sum()
        coef = np.vstack([vendors.coef, self.coef, *([reference.coef] if reference else [])])
        fitted, gradient = np.empty((len(coef), len(X))), np.zeros_like(coef)
        for span, block, eta in fitted_blocks(X, offset, coef):
            fitted[:, span] = family.mean(eta)
            gradient += (family.slope(eta) * shares[span]) @ block
        estimate = fitted @ shares
        variance = np.einsum("ki,kij,kj->k", gradient[:k], vendors.covariance, gradient[:k])
        anchor = (estimate[-1:], reference.variance(Matrix.of(gradient[-1:]))) if reference else None
        values, variances = estimate[vendors.distinct, None], variance[vendors.distinct, None]
        average = self._combine(estimate[k : k + 1], values, variances, anchor)

        variance = np.append(variance, average.sd**2)
        df = np.append([rows.design.df + 1 - coef.shape[1] for rows in vendors.samples], average.df)
        covariates: FloatArray = np.zeros(len(coef))
        if reference and anchor:
            variance, df = np.append(variance, anchor[1]), np.append(df, reference.df)
            if not population:
                # The reference's coefficients and covariates come from the same rows, so their joint
                # variance is that of the outcome's own mean.
                fitted[-1] = reference.rows.y
                fitted -= (fitted @ shares)[:, None]
                covariates = np.diag(reference.rows.design.covariance(fitted.T)) / weights.sum() ** 2
                anchored = np.append(np.zeros(k, dtype=bool), [average.on_reference[0], True])
                variance[anchored] = np.maximum(variance[anchored] - anchor[1], 0) + covariates[-1]
                covariates[anchored], df[anchored] = 0.0, reference.rows.design.df
        estimate, variance = np.where(np.isinf(variance), np.nan, [estimate, variance])
        return Means(estimate, variance, df, covariates, reference.rows.design.df if reference else np.inf)
