"""The formula compiler: a formula and a stacked frame give each sample's arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from surveyblend.core.errors import FormulaError
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.core.variance import SampleDesign
from surveyblend.spec.columns import Factor, as_span
from surveyblend.spec.data import Data
from surveyblend.spec.encoder import Encoder, cross, learn_encoder, refuse_levels
from surveyblend.spec.formula import Formula
from surveyblend.spec.outcome import Outcome, read_outcome


class Sample(NamedTuple):
    """The usable rows of one sample. ``rows`` are their positions in the frame."""

    label: str
    rows: IntArray
    X: Matrix
    y: FloatArray  # NaN in a sample that was not asked for its outcome
    offset: FloatArray | None
    design: SampleDesign

    def where(self, keep: BoolArray) -> "Sample":
        """Some of the rows, as a domain of the design."""
        if keep.all():
            return self
        at = np.flatnonzero(keep)
        offset = None if self.offset is None else self.offset[at]
        return Sample(self.label, self.rows[at], self.X.take(at), self.y[at], offset, self.design.take(at))


@dataclass(frozen=True)
class Model:
    """A compiled formula. ``factors`` holds each categorical term's levels, over all rows of the frame."""

    encoder: Encoder
    samples: dict[str, Sample]
    factors: dict[str, Factor]
    _outcome: Outcome | None

    @property
    def terms(self) -> tuple[str, ...]:
        return self.encoder.names

    @property
    def outcome(self) -> Outcome:
        assert self._outcome is not None, "the model was compiled without a family"
        return self._outcome

    def require_levels(self, of: Sample, within: Sample) -> None:
        """Raise an error if a level (or a cell of an interaction) of one sample is absent from another."""
        for name, factor in self.factors.items():
            lacking = ~factor.seen(as_span(within.rows), within.design.weights)
            refuse_levels(
                name, factor, lacking, of.rows, of.design.weights, repr(of.label), repr(within.label)
            )


def compile_model(
    data: Data,
    formula: str | Formula,
    family: str | None = None,
    *,
    samples: Sequence[str] | None = None,
    outcome_in: Sequence[str] | None = None,
    offset: bool = False,
) -> Model:
    """Drop and count incomplete rows, and encode the rest of ``samples`` (by default all) alike.

    With a ``family`` the formula has one outcome, which the samples of ``outcome_in`` (by default all)
    must have. Without one, the left side is for the caller to read. ``offset`` says that the method
    can use an offset.
    """
    formula = data.formula(formula) if not isinstance(formula, Formula) else formula
    if family is not None and len(formula.outcomes) != 1:
        raise FormulaError(f"{formula.text!r} must have one outcome on its left side.")
    if formula.offsets and not offset:
        raise FormulaError(f"This method would ignore the offset in {formula.text!r}. Leave it out.")
    samples = data.labels if samples is None else samples
    outcome_in = () if family is None else samples if outcome_in is None else outcome_in
    own = {}
    used, observed = np.zeros((2, len(data)), dtype=bool)
    for label in samples:
        extra = formula.outcomes[0].variables if label in outcome_in else ()
        own[label] = data.complete_rows(label, (*extra, *formula.variables))
        used[as_span(own[label])] = True
        observed[as_span(own[label])] = label in outcome_in
    rows = np.flatnonzero(used)
    encoder, (X, offsets, values) = learn_encoder(data, formula, rows)
    outcome = (
        None if family is None else read_outcome(data, formula.outcomes[0], family, np.flatnonzero(observed))
    )
    compiled = {}
    for label, at in own.items():
        among = np.flatnonzero(data.mask(label)[as_span(rows)])
        y = np.broadcast_to(np.nan, len(at)) if outcome is None else outcome.values[as_span(at)]
        shift = None if offsets is None else offsets[as_span(among)]
        compiled[label] = Sample(
            label, at, X.take(among, repr(label)), y, shift, data.sample_design(label, at)
        )
    factors = {}
    for term in formula.terms:
        if crossed := {e.name: factor for e in term if (factor := values[e].factor)}:
            factors[":".join(crossed)] = cross(list(crossed.values()))
    return Model(encoder, compiled, factors, outcome)


class NewRows(NamedTuple):
    """Other data, encoded as the fit was. Rows with a missing covariate are not among ``rows``."""

    data: Data
    rows: IntArray
    X: Matrix
    offset: FloatArray | None


def encode_new(encoder: Encoder, table: Any) -> NewRows:
    """Encode the rows to predict for, given as a frame or as `Data`."""
    data = table if isinstance(table, Data) else Data(table, label="the new data", stacked=False)
    rows = np.flatnonzero(data.present(*encoder.variables))
    X, offset, _ = encoder.encode(data, rows)
    return NewRows(data, rows, X, offset)
