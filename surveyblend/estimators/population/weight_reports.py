"""What every estimator with weights reports about them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from surveyblend.core.population.limits import ratio
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import beyond_range, column_totals, implied_means, overlap
from surveyblend.core.types import FloatArray
from surveyblend.core.variance import kish_size
from surveyblend.estimators.population.base import PopulationEstimator
from surveyblend.estimators.population.samples import Compiled
from surveyblend.spec.columns import as_span


class LevelTargets(NamedTuple):
    """A categorical term's levels: the sample's share of each under some weights, and the population's."""

    name: str
    levels: tuple[object, ...]
    sample: FloatArray
    target: FloatArray


def level_targets(compiled: Compiled, weights: FloatArray, mean: FloatArray | None) -> Iterator[LevelTargets]:
    """Every level of every categorical term, baselines too. ``mean`` stands in for a reference sample."""
    own, reference = compiled.own, compiled.reference
    terms = {
        ":".join(expression.name for expression in term) for term in compiled.model.encoder.formula.terms
    }
    for name, factor in compiled.model.factors.items():
        if name not in terms:  # it only multiplies a number
            continue
        if reference is None:
            assert mean is not None
            target = implied_means(own.X, factor.codes[as_span(own.rows)], len(factor.levels), mean)
        else:
            target = factor.counts(as_span(reference.rows), reference.design.weights)
        sample = factor.counts(as_span(own.rows), weights)
        yield LevelTargets(name, factor.levels, sample / sample.sum(), target / target.sum())


class WeightReports(PopulationEstimator):
    """An estimator with one weight for each row."""

    _base: FloatArray  # the weights before adjustment
    _target_mean: FloatArray | None = None  # known figures, in place of a reference
    _selection: tuple[Scores, Scores] | None = None  # both samples' matrices in the weighting model

    def _final_weights(self) -> FloatArray:
        self._check_fitted()
        weights = self._weighting.weights
        scale = self._base.sum() / weights.sum()  # next to 1, it would only nudge weights past their bounds
        return weights if self._compiled.sized or abs(scale - 1) < 1e-8 else weights * scale

    @property
    def weights_(self) -> pd.Series:
        """The weight of each row passed to `fit`, with the same index; NaN for reference and dropped rows.

        The weights sum to the population's size, or where that is unknown to what they summed to before.
        """
        final, weights = self._final_weights(), np.full(len(self._frame), np.nan)
        weights[self._compiled.own.rows] = final
        return pd.Series(weights, self._frame.index, name="weight")

    @property
    def diagnostics_(self) -> pd.Series:
        """What the weights cost, and how well the samples overlap.

        ``effective_n`` and ``design_effect`` are Kish's. ``smallest`` and ``largest`` are weights over their
        mean. ``overlap`` is 1 less the share of the weight that had to move. ``beyond_range`` is the share
        of the reference whose fitted score is more extreme than that of any row of the sample.
        """
        weights, coef = self._final_weights(), self._weighting.coef
        relative = weights[weights != 0] / weights[weights != 0].mean()
        found = {
            "n": len(relative),
            "effective_n": kish_size(relative),
            "design_effect": len(relative) / kish_size(relative),
            "smallest": relative.min(),
            "largest": relative.max(),
            "overlap": overlap(weights, self._base),
        }
        if self._selection and coef is not None:
            found["beyond_range"] = beyond_range(*self._selection, coef)
        return pd.Series(found, name="weights")

    def balance(self) -> pd.DataFrame:
        """Each covariate's mean, or each level's share, before and after weighting, beside its target.

        Returns
        -------
        DataFrame
            ``before``, ``after`` and ``target``, then ``gap_before`` and ``gap_after``: the distances from
            the target in standard deviations of the unadjusted sample.
        """
        weights, compiled = self._final_weights(), self._compiled
        X, reference = compiled.own.X, compiled.reference
        names, blocks = [], []
        stages = (level_targets(compiled, w, self._target_mean) for w in (self._base, weights))
        for (name, levels, before, target), (_, _, after, _) in zip(*stages, strict=True):
            block = np.array([before, after, target, np.sqrt(before * (1 - before))]).T
            names += [f"{name}[{level}]" for level, share in zip(levels, before, strict=True) if share]
            blocks.append(block[before > 0])
        numeric = np.repeat(
            [bool(part.values) for part in X.parts], [part.table.shape[1] for part in X.parts]
        )
        if numeric.any():
            mean, covariance = X.moments(self._base)
            wanted = self._target_mean
            if reference is not None:
                wanted = column_totals(reference.X, reference.design.weights) / reference.design.weights.sum()
            after = column_totals(X, weights) / weights.sum()
            names += [name for name, flag in zip(X.names, numeric, strict=True) if flag]
            blocks.append(np.array([mean, after, wanted, np.sqrt(np.diag(covariance))]).T[numeric])
        before, after, target, sd = np.vstack([np.empty((0, 4)), *blocks]).T
        gaps = {
            "gap_before": ratio(before - target, sd),
            "gap_after": np.round(ratio(after - target, sd), 9) + 0.0,
        }
        columns = {"before": before, "after": after, "target": target, **gaps}
        return pd.DataFrame(columns, pd.Index(names, name="covariate"))
