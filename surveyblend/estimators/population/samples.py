"""The samples of a population estimate, compiled: the one with the answers, and its reference."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.glm import check_rank
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.methods import Samples
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import Weighting, gram, unseen
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.core.variance import SampleDesign
from surveyblend.spec.columns import MOST_CODES, Factor, as_span
from surveyblend.spec.data import Data
from surveyblend.spec.encoder import learn_encoder
from surveyblend.spec.formula import Formula
from surveyblend.spec.messages import counted, listed
from surveyblend.spec.model import Model, Sample, compile_model
from surveyblend.spec.sampling import LEAST_MEAN_WEIGHT

MOST_UNSEEN = 0.25  # the share of a panel, in levels that the reference lacks, that chance can explain


def check_size(size: object) -> None:
    if size is not None and (
        isinstance(size, bool) or not isinstance(size, Real) or not 0 < float(size) < np.inf
    ):
        raise ValueError(f"population_size must be a positive number, not {size!r}.")


def on_population_scale(data: Data, sample: Sample, size: float | None, least: int) -> tuple[Sample, bool]:
    """The sample with its weights scaled to ``size``, if given, and whether they now count the population.

    The population has more than ``least`` members.
    """
    check_size(size)
    design = sample.design
    if size is None:
        total, rows = design.weights.sum(), np.count_nonzero(design.weights)
        if len(sample.rows) < data.mask(sample.label).sum():
            lost = 1 - total / data.sample_design(sample.label).weights.sum()
            data.notes.append(f"The dropped rows of {sample.label!r} held {100 * lost:.2g}% of its weight.")
        counting = total >= LEAST_MEAN_WEIGHT * rows or _agree_with_fpc(data, sample, total)
        return sample, bool(counting and total > least)
    if size <= least:
        raise DataError(f"population_size={size:g} is too small for these samples.")
    replicates = design.replicates
    if replicates:
        sums = replicates.weights.sum(axis=1, keepdims=True)
        replicates = replicates._replace(weights=replicates.weights * (size / sums))
    design = replace(design, weights=design.weights * (size / design.weights.sum()), replicates=replicates)
    return sample._replace(design=design), True


def _agree_with_fpc(data: Data, sample: Sample, total: float) -> bool:
    """Whether small weights are borne out by the sampling fractions."""
    if not data.design.fpc:
        return False
    implied = Data(data.frame, replace(data.design, weights=None)).sample_design(sample.label, sample.rows)
    return bool(np.isclose(total, implied.weights.sum(), rtol=0.05))


def coded_numbers(data: Data, formula: Formula) -> dict[str, int]:
    """The plain numeric covariates that look like codes, with how many values each has."""
    found = {}
    for name in (expression.name for expression in formula.covariates if expression.code is None):
        if not isinstance(column := data.column(name), Factor):
            values = np.unique(column[:: max(len(column) // 1000, 1)])
            if len(values := values[~np.isnan(values)]) <= MOST_CODES and not (values % 1).any():
                found[name] = len(values)
    return found


def _rows_of(X: Matrix, rows: IntArray, label: str) -> Matrix:
    """The matrix of other rows of the frame that ``X`` was encoded from."""
    return replace(X, rows=range(rows[-1] + 1)).take(rows, label)


@dataclass(frozen=True)
class Compiled:
    """``own`` has the answers. ``sized`` says that the population's size is known."""

    model: Model
    own: Sample
    reference: Sample | None
    sized: bool
    fixed_size: bool = False
    full_rank: bool = False  # known to hold of ``own.X``, and so of any of its terms

    def samples(self, weighting: Weighting) -> Samples:
        return Samples(self.own.design, weighting, self.reference and self.reference.design, self.fixed_size)

    def matrices(self, data: Data, formula: Formula) -> tuple[Matrix, Matrix]:
        """Both samples' matrices for some of the compiled terms."""
        assert self.reference is not None
        own, reference = self.own, self.reference
        if formula.terms == self.model.encoder.formula.terms:
            return own.X, reference.X
        X = learn_encoder(data, formula, np.sort(np.concatenate([own.rows, reference.rows])))[1].X
        return _rows_of(X, own.rows, own.X.label), _rows_of(X, reference.rows, reference.X.label)

    def represented(self, data: Data, X: Matrix, reference: Scores) -> FloatArray:
        """1 for each row, and 0 for one in a level that the reference happened to miss."""
        assert self.reference is not None
        assert reference.X is not None
        lacking = unseen(X, reference.X, reference.times)
        if lacking.any():
            found = [
                f"{level!r} of {name!r}"
                for name, factor in self.model.factors.items()
                for level, mine, theirs in zip(
                    factor.levels,
                    factor.counts(self.own.rows[lacking]),
                    factor.counts(self.reference.rows, reference.times),
                    strict=True,
                )
                if mine and not theirs
            ]
            if lacking.mean() > MOST_UNSEEN:
                self.model.require_levels(self.own, self.reference)
                check_rank(reference.X, gram(reference.X, reference.times))
            data.notes.append(
                f"{counted(int(lacking.sum()))} of {self.own.label!r} ({100 * lacking.mean():.2g}%) have no "
                f"counterpart in {self.reference.label!r} ({', '.join(found[:6]) or 'their covariates'}), "
                "and get no weight. Merge levels to keep them."
            )
        return 1.0 - lacking


def _compile(
    data: Data, formula: Formula, labels: tuple[str, ...], others: tuple[str, ...]
) -> tuple[Model, Sample]:
    if () not in formula.terms:
        raise FormulaError(f"{formula.text!r} needs its intercept, which stands for the population's size.")
    model = compile_model(data, formula, samples=(*labels, *others))
    own = model.samples[labels[0]]
    if codes := [name for name, count in coded_numbers(data, formula).items() if count > 2]:
        data.notes.append(f"Used as numbers: {listed(codes)}. For codes of categories, write C({codes[0]}).")
    if len(labels) > 1:
        rows, label = (
            np.sort(np.concatenate([model.samples[name].rows for name in labels])),
            " + ".join(labels),
        )
        design = SampleDesign.independent(np.ones(len(rows)))
        own = Sample(
            label, rows, _rows_of(own.X, rows, repr(label)), np.broadcast_to(np.nan, len(rows)), None, design
        )
        data.notes.append(f"{listed(labels)} were pooled as one sample.")
    return model, own


def check_columns(compiled: Compiled, X: Matrix) -> None:
    """Refuse constant and collinear columns. An empty cell that nothing asks for is harmless."""
    if compiled.full_rank:
        return
    model, own, weights = compiled.model, compiled.own, compiled.own.design.weights
    try:
        check_rank(X, gram(X, weights))
    except DataError:
        if all(factor.counts(as_span(own.rows), weights).all() for factor in model.factors.values()):
            raise


def with_reference(data: Data, formula: Formula, size: float | None) -> Compiled:
    """The nonprobability samples, pooled, and the probability sample, whose every level they must have."""
    label = data.require_probability()
    model, own = _compile(data, formula, data.require_panels(), (label,))
    reference, sized = on_population_scale(data, model.samples[label], size, len(own.rows))
    if np.count_nonzero(reference.design.weights) < 2 or len(own.rows) < 2:
        raise DataError(f"{label!r} and {own.label!r} each need two or more usable rows.")
    moments = gram(own.X, own.design.weights)
    full_rank = not linalg.redundant(moments).any()
    if (
        not full_rank
        and (unseen(reference.X, own.X, own.design.weights) & (reference.design.weights > 0)).any()
    ):
        model.require_levels(reference, own)
        check_rank(own.X, moments)
    return Compiled(model, own, reference, sized, size is not None, full_rank)


def on_its_own(data: Data, formula: Formula) -> Compiled:
    """The only sample, or the nonprobability samples pooled, to be weighted to known figures."""
    if len(data.labels) > 1 and data.design.columns:
        data.require_probability()
        raise ValueError(
            f"With population=, the rows of {data.probability!r} are not used, so their design would be "
            "ignored. Leave out the population or the design, or fit one sample alone."
        )
    return Compiled(*_compile(data, formula, data.panels or data.labels, ()), None, False)
