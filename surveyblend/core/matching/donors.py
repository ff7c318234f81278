"""Each recipient's nearest donors, and the share that each has in its imputed value."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from surveyblend.core.matching.donor_search import Pairs, nearest_pairs
from surveyblend.core.matching.points import ROUNDING, Cells, Points
from surveyblend.core.types import FloatArray, IntArray

MOST_CODES = 12  # numbers with no more values than this are kept to as categories are
MOST_PASSED = 40  # how many light donors a recipient may pass over


def _pick(rng: np.random.Generator, mass: FloatArray, first: IntArray, stop: IntArray) -> IntArray:
    """One position from each span ``first:stop``, with probability proportional to ``mass``."""
    picked, open_ = first.copy(), np.flatnonzero(stop - first > 1)
    first, stop, before = first[open_], stop[open_], np.concatenate([[0.0], np.cumsum(mass)])
    height = before[first] + rng.random(len(open_)) * (before[stop] - before[first])
    picked[open_] = np.clip(np.searchsorted(before, height, side="right") - 1, first, stop - 1)
    return picked


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A sparse matrix of shares, recipients by donors, whose rows sum to 1.

    It is kept between distinct points, so a thousand tied donors cost no more than one.
    """

    recipients: Cells
    donors: Cells
    pairs: Pairs
    share: FloatArray  # of the pair's donor point, in the value at its recipient point
    within: FloatArray  # of each donor, in the value of its point

    @cached_property
    def _starts(self) -> IntArray:
        return np.searchsorted(self.pairs.recipient, np.arange(len(self.recipients.counts) + 1))

    def _factors(self, power: int) -> tuple[sparse.csr_array, sparse.csc_array]:
        shape = len(self.recipients.counts), len(self.donors.counts), len(self.within)
        between = sparse.csr_array((self.share**power, self.pairs.donor, self._starts), shape=shape[:2])
        entries = (self.within**power, self.donors.of_row, np.arange(shape[2] + 1))
        return between, sparse.csc_array(entries, shape=shape[1:])

    def average(self, values: FloatArray, power: int = 1) -> FloatArray:
        """``shares ** power @ values``: by default each recipient's mean of its donors' values."""
        between, within = self._factors(power)
        return np.asarray((between @ (within @ values))[self.recipients.of_row])

    def usage(self, weights: FloatArray, power: int = 1) -> FloatArray:
        """``weights @ shares ** power``: by default the weight of recipients that each donor carries."""
        between, within = self._factors(power)
        return np.asarray(within.T @ (between.T @ np.bincount(self.recipients.of_row, weights)))

    def draw(self, rng: np.random.Generator) -> tuple[IntArray, FloatArray]:
        """One donor for each recipient, drawn with the shares as probabilities, and its distance."""
        cell = self.recipients.of_row
        pair = _pick(rng, self.share, self._starts[cell], self._starts[cell + 1])
        point = self.pairs.donor[pair]
        first, order = self.donors.starts[point], self.donors.order
        place = _pick(rng, self.within[order], first, first + self.donors.counts[point])
        return order[place], self.pairs.distance[pair]


def nearest_donors(
    recipients: FloatArray | Points,
    donors: FloatArray | Points,
    k: int = 1,
    weights: FloatArray | None = None,
) -> Neighbours:
    """Share each recipient among its ``k`` nearest donors, in proportion to their positive ``weights``.

    Plain arrays are Euclidean coordinates. Donors tied for the last places divide those places, so the
    order of the rows never matters. Every recipient's class must have a donor; with fewer than ``k``, all
    are used.
    """
    seeking, giving = Points.of(recipients).cells(), Points.of(donors).cells()
    pairs = nearest_pairs(seeking.points, giving.points, giving.counts, k)
    weights = np.ones(len(donors)) if weights is None else weights
    totals = np.bincount(giving.of_row, weights)
    recipient, counts = pairs.recipient, giving.counts[pairs.donor]
    radius = pairs.distance[np.cumsum(np.bincount(recipient)) - 1]
    tied = pairs.distance >= (radius * (1 - ROUNDING) - seeking.points.tolerance())[recipient]
    places = (k - np.bincount(recipient, counts * ~tied)) / np.bincount(recipient, counts * tied)
    mass = totals[pairs.donor] * np.where(tied, np.clip(places, 0, 1)[recipient], 1.0)
    share = mass / np.bincount(recipient, mass)[recipient]
    return Neighbours(seeking, giving, pairs, share, weights / totals[giving.of_row])


def weighted_donors(
    recipients: FloatArray | Points, donors: FloatArray | Points, k: int, weights: FloatArray
) -> Neighbours:
    """Near donors that stand for their population: each serves in proportion to its weight.

    Nearness alone would copy the unweighted sample. So a recipient goes through the donors from the nearest
    on, and accepts each with a chance in proportion to its weight. For ``k`` = 1 the heaviest donor nearby is
    always accepted. Equal weights give `nearest_donors`.
    """
    if equal(weights):
        return nearest_donors(recipients, donors, k)
    rate = 2 / (k + 1)  # the same mean rank as a choice among the k nearest
    heavy = np.quantile(weights, 0.9, weights=weights, method="inverted_cdf")
    reach = int(min(np.ceil(5 * heavy / weights.mean() / rate), MOST_PASSED + 2 * k))
    near = nearest_donors(recipients, donors, reach, weights)
    (recipient, donor, distance), cells = near.pairs, near.donors
    totals, counts = np.bincount(cells.of_row, weights), cells.counts
    heaviest = np.maximum.reduceat(weights[cells.order], cells.starts)
    others = (totals - heaviest) / np.maximum(counts - 1, 1)
    first = near._starts[:-1]
    unit = (rate * (1 - ROUNDING) / np.maximum.reduceat(heaviest[donor], first))[recipient]
    passed = np.log1p(-unit * heaviest[donor])
    passed += (counts[donor] - 1) * np.log1p(-np.minimum(unit * others[donor], 1 - ROUNDING))
    # Donors at one distance are offered together, and share the chance that one of them is accepted.
    apart = np.diff(distance, prepend=0) > ROUNDING * distance + near.recipients.points.tolerance()[recipient]
    apart[first] = True
    ring, owner = np.cumsum(apart) - 1, recipient[apart]
    passed = np.maximum(np.bincount(ring, passed), -50)
    before = np.cumsum(passed) - passed
    chance = np.exp(before - before[ring[first]][owner]) * -np.expm1(passed)
    mass = totals[donor] * (chance / np.bincount(ring, totals[donor]))[ring]
    # Weight is no reason to take a donor who differs in more categories than the k nearest do.
    seeking, giving = near.recipients.points, cells.points
    coded = [len(np.unique(column)) <= MOST_CODES for column in giving.numeric.T]
    unlike = (seeking.factors[recipient] != giving.factors[donor]).sum(axis=1)
    unlike += (seeking.numeric[:, coded][recipient] != giving.numeric[:, coded][donor]).sum(axis=1)
    ahead = np.cumsum(counts[donor]) - counts[donor]
    nearest = (ahead - ahead[first][recipient])[apart][ring] < k
    mass *= unlike <= np.maximum.reduceat(unlike * nearest, first)[recipient]
    return replace(near, share=mass / np.bincount(recipient, mass)[recipient])


def local_residuals(donors: FloatArray | Points, values: FloatArray, k: int = 2) -> FloatArray:
    """Each donor less the mean of its k nearest (itself too), scaled to have the variance of value | x.

    ``values`` is (donor, outcome). A donor that is alone in its class is compared with the overall mean.
    """
    near = nearest_donors(donors, donors, k)
    own = np.zeros(len(near.donors.counts))
    same = near.pairs.recipient == near.pairs.donor
    own[near.pairs.donor[same]] = near.share[same]
    spread = 1 - 2 * own[near.donors.of_row] * near.within + near.average(np.ones(len(values)), power=2)
    alone = spread < 1e-9
    residuals = (values - near.average(values)) / np.sqrt(np.where(alone, 1.0, spread))[:, None]
    residuals[alone] = values[alone] - values.mean(axis=0)
    return np.asarray(residuals)


def resample_donors(
    rng: np.random.Generator, classes: IntArray, weights: FloatArray, k: int
) -> tuple[IntArray, FloatArray]:
    """A bootstrap sample of donors within each class, which makes repeated imputations vary as samples do.

    A repeat adds to the donor's weight, since a copy would stand in his shadow and the files would vary too
    little. Only a choice among ``k`` > 1 donors of equal weight sees the copies.
    """
    order, sizes = np.argsort(classes, kind="stable"), np.bincount(classes)
    drawn = order[(np.cumsum(sizes) - sizes)[classes] + rng.integers(sizes[classes])]
    if k > 1 and equal(weights):
        return drawn, weights[drawn]
    drawn, times = np.unique(drawn, return_counts=True)
    return drawn, weights[drawn] * times


def equal(weights: FloatArray) -> bool:
    """Whether weights differ by no more than rounding."""
    return bool(np.ptp(weights) <= 1e-9 * weights.max())
