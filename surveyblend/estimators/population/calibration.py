"""Weights that reproduce known margins or a reference sample's: raking, linear and bounded."""

from dataclasses import replace

import numpy as np

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.population import calibration as tilts
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import Weighting, to_reference, to_totals
from surveyblend.estimators.base import RandomState, check_choice
from surveyblend.estimators.population.samples import (
    Compiled,
    check_columns,
    coded_numbers,
    on_its_own,
    with_reference,
)
from surveyblend.estimators.population.weight_reports import WeightReports, level_targets
from surveyblend.spec.columns import is_number
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.formula import Formula
from surveyblend.spec.messages import counted, listed
from surveyblend.spec.population import Population
from surveyblend.spec.sampling import read_weights
from surveyblend.spec.targets import Targets


class Calibration(WeightReports):
    """Weights as near as possible to the base weights under which the covariates meet their targets.

    The targets are a `Population`'s figures, or else the estimates of the stacked probability sample,
    whose sampling error then enters every standard error.

    Parameters
    ----------
    formula : str
        ``"y1 + y2 ~ sex + age"`` or ``"~ sex + age"``. An interaction, ``"~ sex:age"``, poststratifies.
    method : {"raking", "linear", "logit"}
        Multiply the base weights by an exponential, a linear or a logistic function of the covariates.
        Linear weights can be negative. "logit" needs bounds.
    bounds : (float, float), optional
        The least and greatest ratio of a weight to its base weight, once both are scaled to the same sum,
        such as ``(0.3, 4)``. The targets are still met exactly, or an error names the conflict.
    population : Population, optional
        Known targets. With one sample, its design's weights are the base weights.
    base_weights : str, optional
        A column of starting weights for the nonprobability rows of stacked data.
    population_size : float, optional
        Scales the design weights to this sum. Totals need it if the weights average about 1.
    design, draws, chains, random_state
        As for every estimator.

    Attributes
    ----------
    weights_ : Series
        One weight for each row passed to `fit`; NaN for reference rows and dropped rows.
    diagnostics_ : Series
        The weights' design effect, effective size and range, and the overlap.
    """

    _size_advice = "Give the Population a size=, or with a reference sample give population_size=."

    def __init__(
        self,
        formula: str,
        *,
        method: str = "raking",
        bounds: tuple[float, float] | None = None,
        population: Population | None = None,
        base_weights: str | None = None,
        population_size: float | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.method = method
        self.bounds = bounds
        self.population = population
        self.base_weights = base_weights
        self.population_size = population_size
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _tilt(self) -> tilts.Tilt:
        check_choice("method", self.method, ("raking", "linear", "logit"))
        plain = tilts.raking if self.method == "raking" else tilts.linear
        if self.bounds is None:
            if self.method == "logit":
                raise ValueError("method='logit' needs bounds, such as (0.3, 4).")
            return plain
        pair = tuple(self.bounds) if np.iterable(self.bounds) else ()
        if len(pair) != 2 or not all(map(is_number, pair)) or not 0 <= pair[0] < 1 < pair[1]:
            raise ValueError(
                "bounds are ratios to the base weights: one from 0 to below 1 and one above 1, such as "
                f"(0.3, 4), not {self.bounds!r}."
            )
        if self.method == "logit" and np.isinf(pair[1]):
            raise ValueError("method='logit' needs a finite upper bound.")
        return tilts.logit(*pair) if self.method == "logit" else tilts.truncated(plain, *pair)

    def _adjust(self, data: Data) -> tuple[Compiled, Weighting]:
        tilt, formula = self._tilt(), data.formula(self.formula)
        if self.population is None:
            if data.probability is None or not data.panels:
                raise DataError(
                    "Calibration needs targets. Give population=, or stack the sample with a reference: "
                    "stack(probability=..., panel=...)."
                )
            compiled = with_reference(data, formula, self.population_size)
        elif self.population_size is not None:
            raise ValueError(
                "With population=, population_size would be ignored. Give the Population its size."
            )
        else:
            compiled = on_its_own(data, formula)
        _check_cells(data, formula)
        own = compiled.own
        self._base = own.design.weights
        if self.base_weights is not None:
            if own.label == data.designed and data.design.columns:
                raise ValueError("The design already gives this sample's base weights. Use Design(weights=).")
            self._base = read_weights(data.series(self.base_weights).iloc[own.rows], repr(own.label))
            own = own._replace(design=replace(own.design, weights=self._base))
            compiled = replace(compiled, own=own)
            if compiled.reference and not self._base.all():
                compiled.model.require_levels(compiled.reference, own)
        try:
            if self.population is None:
                weighting = self._to_reference(data, compiled, tilt)
            else:
                targets = Targets(self.population, compiled.model, data)
                targets.require_levels(own, both_ways=True)
                targets.require_factors()
                check_columns(compiled, own.X)
                sized = targets.size is not None and targets.size >= int(np.count_nonzero(self._base))
                if targets.size and not sized:
                    data.notes.append(
                        "The population is smaller than the sample, so only its shares were used."
                    )
                self._target_mean, compiled = targets.mean, replace(compiled, sized=sized)
                totals = targets.mean * (targets.size or self._base.sum())
                weighting = to_totals(own.X, self._base, totals, own.design.replicates, tilt)
        except DataError:
            self._check_reach(compiled)
            raise
        if negative := int(np.count_nonzero(weighting.weights < 0)):
            data.notes.append(f"Weights are negative in {counted(negative)}. Raking or bounds prevent that.")
        return compiled, weighting

    def _to_reference(self, data: Data, compiled: Compiled, tilt: tilts.Tilt) -> Weighting:
        own, reference = compiled.own, compiled.reference
        assert reference is not None
        check_columns(compiled, own.X)
        scores = Scores(reference.X, reference.design.weights)
        kept = compiled.represented(data, own.X, scores)
        if self.bounds is not None and self.bounds[0] > 0 and not kept.all():
            compiled.model.require_levels(own, reference)
        self._selection = Scores(own.X, kept), scores
        return to_reference(own.X, self._base * kept, scores, reference.design.replicates, tilt)

    def _check_reach(self, compiled: Compiled) -> None:
        """Name the level, if there is one, that the bounds alone keep from its target."""
        if self.bounds is None or (compiled.reference is None and self._target_mean is None):
            return
        low, high = self.bounds
        for name, levels, sample, target in level_targets(compiled, self._base, self._target_mean):
            for level, has, needs in zip(levels, sample, target, strict=True):
                if has and needs and not low * has <= needs <= high * has:
                    raise DataError(
                        f"{level!r} of {name!r} is {100 * has:.3g}% of {compiled.own.label!r} and must "
                        f"become {100 * needs:.3g}%. That takes weights of {needs / has:.3g} times their "
                        f"base on average, outside bounds={self.bounds!r}. Widen the bounds, or merge the "
                        "level with another."
                    ) from None


def _check_cells(data: Data, formula: Formula) -> None:
    """Refuse ``a:b`` of numeric codes, which is a product where cells were almost surely meant."""
    for term in (term for term in formula.terms if len(term) > 1):
        names, alone = [e.name for e in term], not any((e,) in formula.terms for e in term)
        if alone and set(names) <= set(coded_numbers(data, formula)):
            raise FormulaError(
                f"{listed(names)} are numbers, so {':'.join(names)} is their product. For cells, write "
                f"{':'.join(f'C({name})' for name in names)}. For the product, write I({' * '.join(names)})."
            )
