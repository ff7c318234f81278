"""The variance of subgroup estimates, from stacked estimating equations.

An estimate depends on a row in two ways: directly, through the row's weight and answer, and through
the fitted models, whose equations sum the rows' scores. So the row's influence is

    weight * value + scores @ loadings

and the variance is that of the influences' total under the sample's design. The direct part is zero
outside the row's own subgroup and the rest has low rank, so no row-by-estimate matrix is ever built.
Tables have the shape (subgroups, answers, ...).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from surveyblend.core.errors import DataError
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.limits import Pairs, Spread, ratio
from surveyblend.core.population.tabulation import Columns, Scores, Tabulator
from surveyblend.core.types import BoolArray, FloatArray, IntArray
from surveyblend.core.variance import SampleDesign

MAX_ENTRIES = 10**8  # of the table of estimates by clusters
_COUNT, _WEIGHT, _SQUARE, _SCALED, _FIRST_SLOPE = range(5)  # the tabulated columns


class Answers(NamedTuple):
    """A categorical outcome: codes from 1 to ``levels``, and 0 for no answer."""

    codes: IntArray
    levels: int


Outcome = Answers | FloatArray
"""Numbers have NaN for no answer."""


class Sizes(NamedTuple):
    """Each subgroup's rows with an answer and without, and the answers' weight, Kish size and PSUs."""

    rows: FloatArray
    missing: FloatArray
    weight: FloatArray
    kish: FloatArray
    psus: FloatArray


class Tally(NamedTuple):
    """One outcome's weighted means or totals in one sample, and the direct part of their influence."""

    value: FloatArray
    sizes: Sizes
    dispersion: FloatArray  # the outcome's own variance
    table: FloatArray  # each tabulated column, summed against the direct influence
    squares: FloatArray  # the direct influence's sum of squares, times the design's factor
    shape: FloatArray | None  # its second, third and fourth power sums about the subgroup's mean
    outcome: Outcome  # numbers are complete here, and centred for a mean
    centre: FloatArray | None  # the shares that the indicators are centred on
    scale: FloatArray
    total: bool

    def linear(self, sums: FloatArray) -> FloatArray:
        """Turn sums by subgroup and answer, (groups, answers, k), into sums against the influence."""
        if self.centre is not None:
            sums = sums - self.centre[..., None] * sums.sum(axis=1, keepdims=True)
        return sums * self.scale[:, None, None]


def with_differences(table: FloatArray, pairs: Pairs | None, sign: int = -1) -> FloatArray:
    """The subgroups' rows, followed by those of their differences."""
    return table if pairs is None else np.concatenate([table, table[pairs[0]] + sign * table[pairs[1]]])


class Sample:
    """The rows of one sample under one grouping, with their final weights and their models' scores.

    ``slopes`` are the derivatives of the weights by the models' parameters. ``replicates`` are the final
    weights of each replicate. ``fixed_size`` says that the weights were scaled to a known sum.
    """

    def __init__(
        self,
        design: SampleDesign,
        weights: FloatArray,
        group: IntArray,
        n_groups: int,
        scores: Sequence[Scores] = (),
        slopes: Sequence[Scores] = (),
        replicates: FloatArray | None = None,
        *,
        fixed_size: bool = False,
        reused: bool = False,
    ) -> None:
        self.design, self.weights, self.group, self.n_groups = design, weights, group, n_groups
        self.fixed_size, self.replicates = fixed_size, replicates
        scores = [*scores, Scores(None, weights)] if fixed_size else scores
        self.scores = Columns(scores) if scores else None
        self._by_row = design.psu is None and design.replicates is None
        factors = design.strata.factor
        self._uniform = bool((factors == factors[0]).all())
        self._factor = (
            np.broadcast_to(factors[0], weights.shape) if self._uniform else factors[design.stratum]
        )
        self._slopes, self._reused = slopes, reused
        self._first_cross = _FIRST_SLOPE + sum(part.width for part in slopes)

    @cached_property
    def _tabulate(self) -> Tabulator:
        weights, scaled = self.weights, self.weights * self._factor
        plain = [(weights != 0).astype(float), weights, weights**2, scaled * weights]
        scores = self.scores.scores if self.scores and self._by_row else ()
        crossed = [Scores(X, times * scaled) for X, times in scores]
        columns = Columns([*(Scores(None, column) for column in plain), *self._slopes, *crossed])
        return Tabulator(columns, self.group, self.n_groups, self._reused)

    @cached_property
    def _everyone(self) -> FloatArray:
        return self._tabulate(None, 1)[:, 0]

    def by_group(self, values: FloatArray) -> FloatArray:
        """The sum of the values in each subgroup."""
        if self.n_groups == 1:
            return np.array([values.sum()])
        return np.bincount(self.group, values, self.n_groups).astype(float)

    def power_sums(self, values: FloatArray) -> FloatArray:
        """Each subgroup's sums of squares, cubes and fourth powers: (3, groups)."""
        square = values * values
        return np.array([self.by_group(power) for power in (square, square * values, square * square)])

    def _sizes(self, answered: FloatArray, missing: FloatArray, outcome: Outcome) -> Sizes:
        rows, weight = answered[:, _COUNT], answered[:, _WEIGHT]
        psus = rows if self._psu is None else self._occupied[0]
        if self._psu is not None and missing.any():
            known = outcome.codes > 0 if isinstance(outcome, Answers) else ~np.isnan(outcome)
            psus = self._distinct(self._psu, known & (self.weights != 0))
        return Sizes(rows, missing, weight, ratio(weight**2, answered[:, _SQUARE]), psus)

    def tally(self, outcome: Outcome, total: bool = False, times: FloatArray | float = 1.0) -> Tally:
        """Estimate means or totals. The influence is multiplied by each subgroup's ``times``."""
        if not isinstance(outcome, Answers):
            return self._tally_numbers(outcome, total, times)
        table = self._tabulate(outcome.codes, outcome.levels + 1)
        sums, answered = table[:, 1:], table[:, 1:].sum(axis=1)
        sizes = self._sizes(answered, table[:, 0, _COUNT], outcome)
        shares, squares = ratio(sums[..., _WEIGHT], sizes.weight[:, None]), sums[..., _SCALED]
        scale = times * (np.ones(self.n_groups) if total else ratio(1.0, sizes.weight))
        if not total:
            squares = squares * (1 - shares) ** 2 + (answered[:, _SCALED, None] - squares) * shares**2
        value, centre = (sums[..., _WEIGHT], None) if total else (shares, shares)
        squares, dispersion = squares * scale[:, None] ** 2, shares * (1 - shares)
        tally = Tally(value, sizes, dispersion, sums, squares, None, outcome, centre, scale, total)
        return tally._replace(table=tally.linear(sums))

    def _tally_numbers(self, y: FloatArray, total: bool, times: FloatArray | float) -> Tally:
        absent = np.flatnonzero(np.isnan(y))
        answered = self._everyone
        missing: FloatArray = np.zeros(self.n_groups)
        if len(absent):
            table = self._tabulate(np.isnan(y).view(np.int8), 2)
            answered, missing = table[:, 0], table[:, 1, _COUNT]
        sizes = self._sizes(answered, missing, y)
        if len(absent):
            y = y.copy()
            y[absent] = 0.0
        totals = self.by_group(self.weights * y)
        mean = ratio(totals, sizes.weight)
        centred = y - (mean if self.n_groups == 1 else mean[self.group])
        centred[absent] = 0.0
        z = self.weights * centred
        scale = times * (np.ones(self.n_groups) if total else ratio(1.0, sizes.weight))
        shape = self.power_sums(z)
        dispersion = ratio(self.by_group(z * centred), sizes.weight)
        dispersion[dispersion < 1e-26 * mean**2] = 0.0  # rounding error about a constant
        values = y if total else centred
        if total or not self._uniform:
            squares = self.by_group(self._factor * (self.weights * values) ** 2)
        else:
            squares = self._factor[0] * shape[0]
        return Tally(
            (totals if total else mean)[:, None],
            sizes,
            dispersion[:, None],
            self._tabulate(None, 1, values) * scale[:, None, None],
            (squares * scale**2)[:, None],
            (shape * scale ** np.array([[2], [3], [4]]))[..., None],
            values,
            None,
            scale,
            total,
        )

    def slopes(self, tally: Tally) -> FloatArray:
        """The derivatives of the estimates by the parameters of the weights."""
        return tally.table[..., _FIRST_SLOPE : self._first_cross]

    def _sums(self, tally: Tally, weights: FloatArray, unit: IntArray | int, size: int) -> FloatArray:
        """Weighted sums of the outcome by subgroup, answer and unit, before centring and scaling."""
        if not isinstance(tally.outcome, Answers):
            sums = np.bincount(self.group * size + unit, weights * tally.outcome, self.n_groups * size)
            return sums.astype(float).reshape(self.n_groups, 1, size)
        codes, slots = tally.outcome.codes, tally.outcome.levels + 1
        sums = np.bincount((self.group * slots + codes) * size + unit, weights, self.n_groups * slots * size)
        return sums.astype(float).reshape(self.n_groups, slots, size)[:, 1:]

    @cached_property
    def _replicated(self) -> Tabulator:
        assert self.replicates is not None
        columns = Columns([Scores(Matrix.of(self.replicates.T), np.ones(len(self.weights)))])
        return Tabulator(columns, self.group, self.n_groups, self._reused)

    def deviations(self, tally: Tally, outcome: Outcome) -> FloatArray:
        """How far each replicate's weights move the estimates. One that empties a subgroup counts as 0."""
        if isinstance(outcome, Answers):
            sums = self._replicated(outcome.codes, outcome.levels + 1)[:, 1:]
            weight = sums.sum(axis=1, keepdims=True)
        else:
            assert not isinstance(tally.outcome, Answers)
            sums = self._replicated(None, 1, tally.outcome)
            weight = self._replicated(None, 1, 1.0 - np.isnan(outcome))
        if tally.total:
            return tally.linear(sums - tally.value[..., None])
        return tally.linear(sums) * ratio(tally.sizes.weight[:, None, None], weight)

    @cached_property
    def _clusters(self) -> tuple[IntArray, IntArray]:
        """Each row's PSU (its stratum if rows are the PSUs), and each of those units' stratum."""
        design = self.design
        if design.psu is None:
            return design.stratum.astype(np.intp), np.arange(len(design.strata.size))
        present, psu = np.unique(design.psu, return_inverse=True)
        stratum = np.zeros(len(present), dtype=np.intp)
        stratum[psu] = design.stratum
        return psu, stratum

    @cached_property
    def _cluster_scores(self) -> FloatArray:
        assert self.scores
        return self.scores.totals(self._clusters[0], len(self._clusters[1]))

    @cached_property
    def _gram(self) -> FloatArray:
        assert self.scores
        return self.scores.gram(self._factor)

    @cached_property
    def _psu(self) -> IntArray | None:
        """Each row's PSU, where rows are not their own."""
        design = self.design
        if not design.replicates:
            return None if design.psu is None else self._clusters[0]
        # Rows of one PSU are cut by the same replicates, however their weights were rounded or raked.
        deepest = design.replicates.weights.min(axis=0)
        cut, pattern = (design.weights + deepest) / 2, np.zeros(len(design.weights))
        for number, weights in enumerate(design.replicates.weights):
            pattern += np.sin(1.0 + number**2) * (weights < cut)
        return np.unique(pattern, return_inverse=True)[1]

    def _distinct(self, unit: IntArray, rows: BoolArray) -> FloatArray:
        """How many units the chosen rows of each subgroup lie in."""
        size = int(unit.max()) + 1
        key = (self.group * size + unit)[rows]
        found = np.flatnonzero(np.bincount(key)) if size * self.n_groups < 10**7 else np.unique(key)
        return np.bincount(found // size, minlength=self.n_groups).astype(float)

    @cached_property
    def _occupied(self) -> tuple[FloatArray, FloatArray | float]:
        """The PSUs and the strata that each subgroup has rows in."""
        live, single = self.weights != 0, len(self.design.strata.size) == 1
        psus = self.by_group(live.astype(float)) if self._psu is None else self._distinct(self._psu, live)
        return psus, 1.0 if single else self._distinct(self.design.stratum, live)

    def _degrees(self, tally: Tally | None, n_groups: int) -> FloatArray:
        """The subgroups' degrees of freedom. An undivided sample lends all of its own to each."""
        psus, strata = tally.sizes.psus if tally else self._occupied[0], self._occupied[1]
        df = np.maximum(np.maximum(psus - strata, psus / 2), 1.0)
        if self.design.replicates:
            df = np.minimum(df, self.design.df)
        return np.broadcast_to(df[:, None], (n_groups, 1))

    def spread(
        self,
        tally: Tally | None,
        loadings: FloatArray | None,
        pairs: Pairs | None,
        shape: FloatArray | None = None,
    ) -> Spread:
        """This sample's share of the linearised variance. ``loadings`` is (groups, answers, scores)."""
        unit, stratum = self._clusters
        own = np.zeros((*tally.value.shape, 0)) if tally else None
        loadings = own if loadings is None else loadings
        assert loadings is not None
        n_groups = len(loadings)
        estimates = loadings.shape[1] * (n_groups + (len(pairs[0]) if pairs else 0))
        if estimates * len(stratum) > MAX_ENTRIES:
            raise DataError(
                f"{estimates:,} estimates of one outcome over {len(stratum):,} clusters pass the limit of "
                f"{MAX_ENTRIES:,} entries. Use fewer subgroups or fewer differences."
            )
        totals: FloatArray = np.zeros((*loadings.shape[:2], len(stratum)))
        if tally and len(stratum) == 1:
            totals = tally.table[..., _WEIGHT, None]
        elif tally:
            totals = tally.linear(self._sums(tally, self.weights, unit, len(stratum)))
        if self.scores:
            if self.fixed_size:
                whole = self._cluster_scores.sum(axis=0)
                rescaling = -(totals.sum(axis=-1) + loadings @ whole[:-1]) / whole[-1]
                loadings = np.concatenate([loadings, rescaling[..., None]], axis=-1)
            totals = totals + loadings @ self._cluster_scores.T
        totals, (size, factor, centred) = with_differences(totals, pairs), self.design.strata
        gross = with_differences(tally.squares, pairs, 1) if tally else np.zeros(totals.shape[:2])
        if self._by_row:
            squares, by_stratum = gross, totals
            if self.scores:
                loadings = with_differences(loadings, pairs)
                cross = with_differences(tally.table[..., self._first_cross :], pairs) if tally else 0.0
                squares = squares + ((loadings @ self._gram + 2 * cross) * loadings).sum(axis=-1)
        else:
            squares = totals**2 @ factor[stratum]
            flat = totals.reshape(-1, len(stratum))
            by_stratum = np.array([np.bincount(stratum, row, len(size)) for row in flat])
            by_stratum = by_stratum.reshape(*totals.shape[:2], len(size))
        means = np.where(centred, by_stratum / size, by_stratum.sum(axis=-1, keepdims=True) / size.sum())
        variance = squares - (means * (2 * by_stratum - size * means)) @ factor
        variance[variance < 1e-12 * np.maximum(gross, squares)] = 0.0  # all that is left is rounding error
        shape = tally.shape if tally and shape is None else shape
        if not self._by_row:
            z = (totals - means[..., stratum])[:n_groups] * np.sqrt(factor[stratum])
            shape = np.array([(z * z).sum(axis=-1), (z * z * z).sum(axis=-1), ((z * z) ** 2).sum(axis=-1)])
        return Spread.of(variance, self._degrees(tally, n_groups), shape)

    def replicate_spread(self, deviations: FloatArray, tally: Tally | None, pairs: Pairs | None) -> Spread:
        """This sample's share of the variance, from the estimates of its replicates."""
        assert self.design.replicates
        variance = with_differences(deviations, pairs) ** 2 @ self.design.replicates.scales
        if tally:
            variance[variance < 1e-14 * with_differences(tally.squares, pairs, 1)] = 0.0
        return Spread.of(variance, self._degrees(tally, len(deviations)), tally.shape if tally else None)

    def influence(self, tally: Tally | None, loadings: FloatArray | None) -> FloatArray:
        """Each row's influence on the estimates of its own subgroup: (rows, answers)."""
        rows: FloatArray = np.zeros((len(self.weights), 1))
        if tally:
            outcome = tally.outcome
            if isinstance(outcome, Answers):
                rows = (outcome.codes[:, None] == np.arange(1, outcome.levels + 1)).astype(float)
                if tally.centre is not None:
                    rows -= tally.centre[self.group] * (outcome.codes[:, None] > 0)
            else:
                rows = outcome[:, None]
            rows = rows * (self.weights * tally.scale[self.group])[:, None]
        if self.scores and loadings is not None:
            width = loadings.shape[-1]
            through = [
                np.einsum("ip,ilp->il", block[:, :width], loadings[self.group[span]])
                for span, block in self.scores.blocks()
            ]
            rows = rows + np.concatenate(through)
        return rows
