"""Weighting, imputation and doubly robust estimation, each as its influence on the two samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from surveyblend.core.families import Family
from surveyblend.core.population.imputation import OutcomeModel, Prediction
from surveyblend.core.population.limits import Pairs, Spread, ratio
from surveyblend.core.population.stacked import Outcome, Sample, Sizes, Tally
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import Weighting
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.core.variance import SampleDesign


class Samples(NamedTuple):
    """The sample with the answers, its weights, and the reference sample if there is one.

    ``fixed_size`` says that the design weights were scaled to a known population size.
    """

    own: SampleDesign
    weighting: Weighting
    reference: SampleDesign | None = None
    fixed_size: bool = False


class Grouping(NamedTuple):
    """Each row's subgroup in both samples. Weighting needs only ``own``."""

    size: int
    own: IntArray
    reference: IntArray | None = None


class Piece(NamedTuple):
    """How one sample's rows move the estimates. A design with replicates uses the deviations."""

    sample: Sample
    tally: Tally | None
    loadings: FloatArray | None = None
    deviations: FloatArray | None = None
    shape: FloatArray | None = None

    def spread(self, pairs: Pairs | None) -> Spread:
        if self.deviations is None:
            return self.sample.spread(self.tally, self.loadings, pairs, self.shape)
        return self.sample.replicate_spread(self.deviations, self.tally, pairs)


class Linearised(NamedTuple):
    """Estimates by subgroup and answer. The first piece is the sample with the answers."""

    value: FloatArray
    sizes: Sizes
    dispersion: FloatArray  # the outcome's own variance
    unit: FloatArray  # what turns each subgroup's mean into the estimate: 1, or its size for a total
    psus: FloatArray  # how many PSUs each subgroup has, in the sample where it has fewest
    pieces: tuple[Piece, ...]

    def spread(self, pairs: Pairs | None = None) -> Spread:
        return reduce(Spread.plus, [piece.spread(pairs) for piece in self.pieces])


def joint_covariance(estimates: Sequence[Linearised]) -> FloatArray:
    """The covariance of several outcomes' estimates for the whole population, answer by answer."""
    parts = []
    for pieces in zip(*(estimate.pieces for estimate in estimates), strict=True):
        design = pieces[0].sample.design
        if design.replicates:
            deviations = [piece.deviations[0] for piece in pieces if piece.deviations is not None]
            parts.append(design.replicate_covariance(np.vstack(deviations).T))
        else:
            rows = np.hstack([piece.sample.influence(piece.tally, piece.loadings) for piece in pieces])
            parts.append(design.covariance(rows, ratio(1.0, design.weights)))
    return np.asarray(sum(parts))


def summing_to_one(fits: list[Linearised]) -> list[Linearised]:
    """Separately modelled levels of one outcome, rescaled so that their shares sum to 1."""
    values = [np.maximum(fit.value, 0.0) for fit in fits]
    factor = ratio(fits[0].unit[:, None], np.sum(values, axis=0))
    return [fit._replace(value=value * factor) for fit, value in zip(fits, values, strict=True)]


def _reference(samples: Samples, grouping: Grouping | None, scores: Sequence[Scores]) -> Sample:
    design = samples.reference
    assert design is not None
    size, group = (grouping.size, grouping.reference) if grouping else (1, np.zeros(len(design.weights), int))
    assert group is not None
    replicates = design.replicates.weights if design.replicates else None
    return Sample(design, design.weights, group, size, scores, (), replicates, fixed_size=samples.fixed_size)


class Weighted:
    """Weighted means and totals, with the fit of the weights in their variance."""

    def __init__(self, samples: Samples, grouping: Grouping, reused: bool = False) -> None:
        weighting = samples.weighting
        self.bread = weighting.bread
        self.own = Sample(
            samples.own,
            weighting.weights,
            grouping.own,
            grouping.size,
            weighting.own,
            weighting.slopes,
            weighting.replicates,
            fixed_size=samples.fixed_size and samples.reference is None,
            reused=reused,
        )
        self.reference = _reference(samples, None, weighting.reference) if samples.reference else None

    def linearise(self, outcome: Outcome, total: bool = False) -> Linearised:
        own = self.own
        tally = own.tally(outcome, total)
        loadings = own.slopes(tally) @ self.bread
        deviations = None if own.replicates is None else own.deviations(tally, outcome)
        pieces: tuple[Piece, ...] = (Piece(own, tally, loadings, deviations),)
        if self.reference:
            pieces = Piece(own, tally, loadings), Piece(self.reference, None, loadings, deviations)
        unit = tally.sizes.weight if total else np.ones(own.n_groups)
        value = np.where(tally.sizes.rows[:, None] > 0, tally.value, np.nan)
        return Linearised(value, tally.sizes, tally.dispersion, unit, tally.sizes.psus, pieces)


@dataclass(eq=False)
class Modelled:
    """The reference's mean of predictions, to which a ``robust`` method adds the weighted mean residual.

    With ``neighbours`` the predictions are donated answers: matched on the regression's predictions if
    ``on_means``, and otherwise on the covariates.
    """

    samples: Samples
    grouping: Grouping
    model: OutcomeModel
    robust: bool = False
    neighbours: int = 0
    on_means: bool = False

    def __post_init__(self) -> None:
        self.reference = _reference(self.samples, self.grouping, self.samples.weighting.reference)
        self._plain = self._own(())

    def _own(self, scores: Sequence[Scores]) -> Sample:
        weighting, grouping = self.samples.weighting, self.grouping
        arguments = grouping.own, grouping.size, scores, weighting.slopes, weighting.replicates
        return Sample(self.samples.own, weighting.weights, *arguments)

    def linearise(self, y: FloatArray, family: Family, total: bool = False) -> Linearised:
        size = self.reference.by_group(self.reference.weights)
        observed, unit = self._plain.tally(y), size if total else np.ones(len(size))
        if self.neighbours:
            value, pieces = self._donated(y, family, total, ratio(unit, size), observed)
        else:
            value, pieces = self._predicted(y, self.model.predict(y, family), total, size, unit)
        value = np.where(((observed.sizes.rows > 0) & (size > 0))[:, None], value, np.nan)
        assert pieces[1].tally is not None
        psus = np.minimum(observed.sizes.rows, pieces[1].tally.sizes.psus)
        return Linearised(value, observed.sizes, observed.dispersion, unit, psus, pieces)

    def _over_reference(self, values: FloatArray, total: bool) -> tuple[Tally, FloatArray | None]:
        tally = self.reference.tally(values, total)
        return tally, None if self.reference.replicates is None else self.reference.deviations(tally, values)

    def _donated(
        self, y: FloatArray, family: Family, total: bool, scale: FloatArray, observed: Tally
    ) -> tuple[FloatArray, tuple[Piece, ...]]:
        weights = self.reference.weights
        values, sharing, residuals = self.model.donate(
            y, weights, self.neighbours, family if self.on_means else None
        )
        tally, deviations = self._over_reference(values, total)
        plain = self._plain
        # Contrasts between neighbours are symmetric, so the answers themselves supply the skewness.
        shape = plain.power_sums(sharing * scale[plain.group] * np.asarray(observed.outcome))[..., None]
        own = Piece(plain, plain.tally(sharing * residuals, total=True, times=scale), shape=shape)
        return tally.value, (own, Piece(self.reference, tally, None, deviations))

    def _predicted(
        self, y: FloatArray, prediction: Prediction, total: bool, size: FloatArray, unit: FloatArray
    ) -> tuple[FloatArray, tuple[Piece, ...]]:
        weighting, reference, equations = self.samples.weighting, self.reference, prediction.equations
        own = self._own([*weighting.own, *([equations.scores] if equations else [])])
        values, residual, moved = prediction.reference, None, None
        selection = loadings = np.zeros((len(size), 1, 0))
        if self.robust:
            residual = own.tally(y - prediction.own, times=unit)
            values = values + residual.value[reference.group, 0]
            selection = loadings = own.slopes(residual) @ weighting.bread
            moved = None if own.replicates is None else own.deviations(residual, y)
        tally, deviations = self._over_reference(values, total)
        if deviations is not None and moved is not None:
            deviations = deviations + moved
        if equations:
            slopes = equations.reference.totals(reference.group, len(size), reference.weights)
            slopes = ratio(slopes, size[:, None])
            if residual:
                own_slopes = equations.own.totals(own.group, len(size), own.weights)
                slopes = slopes - ratio(own_slopes, residual.sizes.weight[:, None])
            loadings = np.concatenate([selection, (unit[:, None] * slopes @ equations.bread)[:, None]], -1)
        shape = None if residual else own.power_sums(own.influence(None, loadings)[:, 0])[..., None]
        return tally.value, (
            Piece(own, residual, loadings, None, shape),
            Piece(reference, tally, selection, deviations),
        )
