"""Vendor weights by the LASSO, with their cross-fitted error and their bootstrap."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from surveyblend.core.errors import DataError
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.core.vendors.fits import Reference, Vendors, fitted_blocks
from surveyblend.core.vendors.lasso import (
    CrossValidation,
    cross_validate,
    largest_penalty,
    least_risk,
    penalty_grid,
    solve_lasso,
)

# A held-out row keeps this much weight, so that a rare level can neither vanish nor separate.
_TRACE = 1e-6
_BATCH_ENTRIES = 2**22


class Solution(NamedTuple):
    """The LASSO of one or more problems, along the first axis."""

    weights: FloatArray
    penalty: FloatArray
    largest_penalty: FloatArray
    validation: CrossValidation | None


def equal_weights(weights: FloatArray) -> FloatArray:
    """Equal weights on the vendors that the LASSO selected, and zeros if it selected nobody."""
    selected = weights != 0
    return np.asarray(selected / np.maximum(selected.sum(axis=-1, keepdims=True), 1))


def assign_folds(rng: np.random.Generator, reference: Reference, count: int) -> IntArray:
    """Deal whole PSUs into at most ``count`` folds, in a way that the order of the rows cannot affect."""
    design = reference.rows.design
    keys = [design.weights, reference.rows.y, reference.eta]
    unit = np.arange(len(reference.eta))
    if design.psu is not None:
        unit = np.unique(design.psu, return_inverse=True)[1]
        keys = [np.bincount(unit, key).astype(float) for key in keys]
    order = np.lexsort([np.round(key / (np.abs(key).max() or 1), 9) for key in keys])
    folds = np.empty(len(order), dtype=np.intp)
    folds[order] = rng.permutation(len(order)) % count
    return folds[unit]


@dataclass(frozen=True, eq=False)
class VendorLasso:
    """The regression of the reference model's fitted values on the vendors'.

    The weights go on to average coefficients. With ``linearised`` the columns are therefore the linear
    predictors, each row times the slope of the inverse link at the reference fit, and the residual is
    the averaged model's error to first order. Otherwise the columns are the fitted means.
    """

    vendors: Vendors
    reference: Reference
    folds: IntArray
    penalty: float | str
    linearised: bool

    @cached_property
    def solution(self) -> Solution:
        size = np.mean(self.reference.family.mean(self.reference.eta) ** 2)
        # Second moments cannot resolve such differences. Yet smaller ones are rounding of equal fits.
        if 1e-26 * size < self.reference.errors(self._vendor_coef).max() < 1e-12 * size:
            raise DataError(
                "The vendors differ from the probability sample by under a millionth of the outcome's "
                "level, which is too little for the LASSO. Subtract a constant from the outcome."
            )
        everyone = np.ones((1, len(self.folds)))
        return self._solve(self._vendor_coef[None], self.reference.coef[None], everyone)

    def bootstrap(self, rng: np.random.Generator, replicates: int) -> FloatArray:
        """Weights (replicates, vendors), with every model refitted and the penalty chosen again."""
        longest = max(len(self.folds), *(len(rows.y) for rows in self.vendors.samples))
        step = int(np.clip(_BATCH_ENTRIES // longest, 1, 125))
        weights = []
        for start in range(0, replicates, step):
            size = min(step, replicates - start)
            multipliers = rng.standard_exponential((size, len(self.folds)))
            vendors, reference = self.vendors.resample(rng, size), self.reference.resample(multipliers)
            weights.append(self._solve(vendors, reference, multipliers).weights)
        return np.concatenate(weights)

    def crossfit_error(self, equal: bool) -> float:
        """Mean squared error of weights chosen without a fold, against the fit that this fold implies.

        With F folds, a fold alone implies the fit F × (all rows) − (F − 1) × (the other folds). Take
        away that target's extra noise, which no method can affect, and what is left is the distance
        from the full fit plus twice the covariance of the average with the reference model. The
        covariance is found as a share of the reference's variance between folds, and that share is
        applied to its design-based variance, which also knows of strata and replicate weights.
        """
        reference, weights = self._without_each_fold
        average = (equal_weights(weights) if equal else weights) @ self.vendors.coef
        rows, shared, own = self.reference.rows, 0.0, 0.0
        for _, _, eta in fitted_blocks(rows.X, rows.offset, np.vstack([reference, average])):
            fitted = self.reference.family.mean(eta).reshape(2, len(reference), -1)
            target, follower = fitted - fitted.mean(axis=1, keepdims=True)
            shared, own = shared + float(np.vdot(target, follower)), own + float(np.vdot(target, target))
        optimism = 2 * self.reference.noise * shared / own if shared > 0 else 0.0
        return float(self.reference.errors(average).mean() + optimism)

    @cached_property
    def _without_each_fold(self) -> tuple[FloatArray, FloatArray]:
        """The reference coefficients and the vendor weights from all folds but one."""
        held_out = np.arange(len(self._members))
        parts = []
        for some in np.array_split(
            held_out, min(len(held_out), 1 + len(held_out) * len(self.folds) // _BATCH_ENTRIES)
        ):
            multipliers = np.where(self.folds == some[:, None], _TRACE, 1.0)
            reference = self.reference.refit(multipliers)
            vendors = np.broadcast_to(self._vendor_coef, (len(some), *self._vendor_coef.shape))
            parts.append((reference, self._solve(vendors, reference, multipliers).weights))
        reference, weights = map(np.concatenate, zip(*parts, strict=True))
        return reference, weights

    @property
    def _vendor_coef(self) -> FloatArray:
        return self.vendors.coef[self.vendors.distinct]

    @cached_property
    def _members(self) -> list[IntArray]:
        return [np.flatnonzero(self.folds == fold) for fold in range(self.folds.max() + 1)]

    def _solve(self, vendors: FloatArray, reference: FloatArray, multipliers: FloatArray) -> Solution:
        """Solve for the distinct vendors. Copies share their original's weight equally."""
        coef = np.concatenate([vendors, reference[:, None]], axis=1)
        sums = np.stack([self._sums(coef, multipliers, rows) for rows in self._members], axis=1)
        sizes = np.stack([multipliers[:, rows].sum(axis=1) for rows in self._members], axis=1)
        moments = sums.sum(axis=1) / sizes.sum(axis=1)[:, None, None]
        validation = None
        if self.penalty == "cp":
            sensitivity = vendors @ self.reference.metric
            noise = sensitivity @ self.reference.covariance @ sensitivity.mT
            penalty = least_risk(moments, noise, penalty_grid(moments))
        elif isinstance(self.penalty, str):
            validation = cross_validate(sums, sizes, penalty_grid(moments))
            penalty = validation.penalties[np.arange(len(coef)), validation.choose(self.penalty)]
        else:
            penalty = np.full(len(coef), self.penalty)
        membership = self.vendors.membership
        shares = membership / membership.sum(axis=1, keepdims=True)
        weights = solve_lasso(moments, penalty[:, None])[:, 0] @ shares
        return Solution(weights, penalty, largest_penalty(moments), validation)

    def _sums(self, coef: FloatArray, multipliers: FloatArray, rows: IntArray) -> FloatArray:
        """Cross-products of the columns over some rows. ``coef`` is (problems, columns, terms)."""
        (X, _, offset, _), family = self.reference.rows, self.reference.family
        problems, columns, terms = coef.shape
        sums = np.zeros((problems, columns, columns))
        for span, _, eta in fitted_blocks(X.take(rows), None, coef.reshape(-1, terms)):
            eta, root = eta.reshape(problems, columns, -1), np.sqrt(multipliers[:, None, rows[span]])
            shift = 0.0 if offset is None else offset[rows[span]]
            if self.linearised:
                eta *= root * family.slope(eta[:, -1:] + shift)
            else:
                eta = root * family.mean(eta + shift)
            sums += eta @ eta.mT
        return sums
