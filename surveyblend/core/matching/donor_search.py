"""Find each point's nearest donors, with all ties, on trees.

Every function takes distinct points, and ``counts`` says how many donors stand on each.
"""

from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from surveyblend.core.matching.points import ROUNDING, Points, combine_codes
from surveyblend.core.types import BoolArray, FloatArray, IntArray

BLOCK_ENTRIES = 2**20
CACHED_POINTS = 50_000
TREE_COST = 20  # a point's passage through a grouping and a tree costs about this many distances


class Pairs(NamedTuple):
    """Recipient points, donor points and the distances between them."""

    recipient: IntArray
    donor: IntArray
    distance: FloatArray

    def take(self, rows: IntArray | BoolArray) -> "Pairs":
        return Pairs(self.recipient[rows], self.donor[rows], self.distance[rows])


def join(parts: list[Pairs]) -> Pairs:
    return Pairs(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def _spatial_order(coordinates: FloatArray) -> IntArray:
    """An order that keeps near points together, where that spares the processor's cache enough to pay."""
    if len(coordinates) < CACHED_POINTS or coordinates.shape[1] < 3:
        return np.arange(len(coordinates))
    return np.asarray(KDTree(coordinates, leafsize=64, balanced_tree=False).indices)


def _tree_pairs(recipients: Points, donors: Points, counts: IntArray, k: int) -> Pairs:
    """The nearest donors within each class by the numeric coordinates alone, nearest first."""
    queries, sites, tolerance = recipients.numeric, donors.numeric, recipients.tolerance()
    reach = np.inf
    if np.ptp(np.concatenate([recipients.classes, donors.classes])) or not sites.shape[1]:
        # One more axis sets the classes further apart than any two rows, so one tree serves them all.
        extent = sum(np.ptp(np.concatenate(axis)) for axis in zip(queries.T, sites.T, strict=True))
        reach = 2.0 ** np.ceil(np.log2(2 * extent + 1))
        queries = np.column_stack([queries, recipients.classes * 2 * reach])
        sites = np.column_stack([sites, donors.classes * 2 * reach])
    site_order, active = _spatial_order(sites), _spatial_order(queries)
    leaf = int(np.clip(2 ** (sites.shape[1] / 2 + 2), 10, 256))  # in many dimensions a tree prunes little
    tree = KDTree(sites[site_order], leafsize=leaf, balanced_tree=False)
    padded = np.append(counts[site_order], 0)  # the tree reports a missing neighbour as one past the end
    found, width = [], k + 1
    while len(active):
        width, unsettled = min(width, len(sites) + 1), []
        for rows in np.array_split(active, min(len(active), len(active) * width // BLOCK_ENTRIES + 1)):
            distance, index = tree.query(queries[rows], width, p=donors.power, distance_upper_bound=reach)
            last = np.minimum((np.cumsum(padded[index], axis=1) < k).sum(axis=1), width - 1)
            radius = distance[np.arange(len(rows)), last] * (1 + ROUNDING) + tolerance[rows]
            inside = (distance <= radius[:, None]) & (index < len(sites))
            unsettled.append(rows[inside[:, -1]])
            inside &= ~inside[:, -1:]
            found.append(
                Pairs(np.repeat(rows, inside.sum(axis=1)), site_order[index[inside]], distance[inside])
            )
        active, width = np.concatenate(unsettled), 4 * width
    pairs = join(found)
    return pairs.take(np.argsort(pairs.recipient, kind="stable"))


def _scanned_pairs(recipients: Points, donors: Points, k: int) -> Pairs:
    """At least the nearest donors, from distances computed a block of recipients at a time."""
    found, rank, tolerance = [], min(k, len(donors)) - 1, recipients.tolerance()
    blocks = min(len(recipients), len(recipients) * len(donors) // BLOCK_ENTRIES + 1)
    for rows in np.array_split(np.arange(len(recipients)), blocks):
        distance = recipients.take(rows).crossed(donors)
        radius = np.partition(distance, rank, axis=1)[:, rank] * (1 + ROUNDING) + tolerance[rows]
        row, donor = np.nonzero(distance <= np.minimum(radius, np.finfo(float).max)[:, None])
        found.append(Pairs(rows[row], donor, distance[row, donor]))
    return join(found)


def _agreeing_pairs(
    recipients: Points, donors: Points, counts: IntArray, k: int, factors: tuple[int, ...]
) -> Pairs:
    """The numerically nearest among the donors that agree with a recipient on the given factors."""
    sides = [[side.classes, *(side.factors[:, j] for j in factors)] for side in (recipients, donors)]
    groups = combine_codes([np.concatenate(column) for column in zip(*sides, strict=True)])
    wanted, offered = groups[: len(recipients)], groups[len(recipients) :]
    rows, sites = np.flatnonzero(np.isin(wanted, offered)), np.flatnonzero(np.isin(offered, wanted))
    if not len(rows):
        return Pairs(rows, sites, np.empty(0))
    near = _tree_pairs(
        Points(recipients.numeric[rows], recipients.factors[rows, :0], wanted[rows], donors.power),
        Points(donors.numeric[sites], donors.factors[sites, :0], offered[sites], donors.power),
        counts[sites],
        k,
    )
    rows, sites = rows[near.recipient], sites[near.donor]
    return Pairs(rows, sites, recipients.take(rows).paired(donors.take(sites)))


def _trim(pairs: Pairs, counts: IntArray, k: int, tolerance: FloatArray) -> tuple[Pairs, FloatArray]:
    """Drop repeated pairs and those beyond each recipient's radius, which is infinite below k donors."""
    pairs = pairs.take(np.unique(pairs.recipient * len(counts) + pairs.donor, return_index=True)[1])
    pairs = pairs.take(np.lexsort((pairs.distance, pairs.recipient)))
    before = np.concatenate([[0], np.cumsum(counts[pairs.donor])])
    starts = np.searchsorted(pairs.recipient, np.arange(len(tolerance) + 1))
    last = np.searchsorted(before, before[starts[:-1]] + k) - 1
    enough, radius = last < starts[1:], np.full(len(tolerance), np.inf)
    radius[enough] = pairs.distance[last[enough]] * (1 + ROUNDING) + tolerance[enough]
    return pairs.take(pairs.distance <= radius[pairs.recipient]), radius


def nearest_pairs(recipients: Points, donors: Points, counts: IntArray, k: int) -> Pairs:
    """All pairs no longer than the recipient's distance to its k-th donor, by recipient, nearest first.

    With factors, the search admits donors that differ in none of them, then in one, and so on. A recipient
    is settled once one more difference would cost more than the donors it has.
    """
    n_factors = donors.factors.shape[1]
    if not n_factors:
        return _tree_pairs(recipients, donors, counts, k)
    active, tolerance = np.arange(len(recipients)), recipients.tolerance()
    settled, held = [], Pairs(active[:0], active[:0], np.empty(0))
    for differences in range(n_factors + 1):
        seeking = recipients.take(active)
        passages = len(donors) + len(active) * 2 ** min(donors.numeric.shape[1] / 2, 30)
        on_trees = TREE_COST * comb(n_factors, differences) * passages
        scan = len(active) * len(donors) < on_trees
        subsets = combinations(range(n_factors), n_factors - differences)
        if scan:
            found = _scanned_pairs(seeking, donors, k)
        else:
            found = join([_agreeing_pairs(seeking, donors, counts, k, subset) for subset in subsets])
        held = join([held, found._replace(recipient=active[found.recipient])])
        held, radius = _trim(held, counts, k, tolerance)
        unsure = radius[held.recipient] ** donors.power >= differences + 1
        active = active[radius[active] ** donors.power >= differences + 1]
        if scan or not len(active):
            break
        settled.append(held.take(~unsure))
        held = held.take(unsure)
    pairs = join([*settled, held])
    return pairs.take(np.argsort(pairs.recipient, kind="stable"))
