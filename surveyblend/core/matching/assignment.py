"""The matching of least total distance in which no donor is used more than a set number of times.

A large problem is solved on near pairs only. That solution is optimal among all pairs once every
recipient's list holds a donor with a use to spare: nobody gains by going further than a donor who is free.
"""

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import csgraph

from surveyblend.core.errors import DataError
from surveyblend.core.matching.donor_search import Pairs, join, nearest_pairs
from surveyblend.core.matching.points import Points
from surveyblend.core.types import FloatArray, IntArray

DENSE_ENTRIES = 2**23  # a cost matrix of up to 64 MB is solved directly
PROGRAMME_COST = 50  # a variable of a linear programme costs about as much as this many edges of a matching
BATCH = 1000  # the sparse solver's time is quadratic, so it gets independent groups a few at a time
MOST_RIVALS = 100_000
MOST_PAIRS = 10_000_000


def _spans(labels: IntArray) -> list[IntArray]:
    """The positions of each label that occurs."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _transport(cost: sparse.csr_array, demand: IntArray, supply: IntArray) -> IntArray:
    """The column that serves each unit of demand, row by row, at the least total cost."""
    row = np.repeat(np.arange(len(demand)), np.diff(cost.indptr))
    supply = np.minimum(supply, np.bincount(cost.indices, demand[row]).astype(np.intp))
    if demand[row] @ supply[cost.indices] <= min(PROGRAMME_COST * cost.nnz, 2 * MOST_PAIRS):
        slots = np.repeat(np.arange(len(supply)), supply)
        units = cost[np.repeat(np.arange(len(demand)), demand)][:, slots]
        return np.asarray(slots[csgraph.min_weight_full_bipartite_matching(units)[1]])
    ones, each = np.ones(cost.nnz), np.arange(cost.nnz)
    solution = optimize.linprog(
        cost.data,
        A_eq=sparse.csc_array((ones, (row, each))),
        b_eq=demand,
        A_ub=sparse.csc_array((ones, (cost.indices, each))),
        b_ub=supply,
        method="highs-ds",
        options={"presolve": False, "dual_feasibility_tolerance": 1e-9},
    )
    return np.repeat(cost.indices, np.rint(solution.x).astype(np.intp))


def _serve(pairs: Pairs, demand: IntArray, supply: IntArray, diameter: float) -> IntArray:
    """The donor point of each recipient on the pairs' points, in order, or -1 where none is left."""
    (seeking, row), (giving, column) = (np.unique(side, return_inverse=True) for side in pairs[:2])
    unit, own = float(pairs.distance.max()) or diameter or 1.0, np.arange(len(seeking))
    # Going unserved costs more than any distance. The 1 keeps a distance of zero in the sparse matrix.
    costs = 1 + np.append(pairs.distance / unit, np.full(len(own), diameter / unit + 1))
    cost = sparse.csr_array((costs, (np.append(row, own), np.append(column, len(giving) + own))))
    served = _transport(cost, demand[seeking], np.append(supply[giving], demand[seeking]))
    return np.asarray(np.append(giving, np.full(len(own), -1))[served])


def _too_large(what: str) -> DataError:
    return DataError(
        f"max_uses cannot be solved exactly here: {what}. Split the files with classes=, or raise max_uses."
    )


def _assign_points(recipients: Points, donors: Points, demand: IntArray, supply: IntArray) -> IntArray:
    """The donor point of each recipient, point by point, lengthening the lists that have no free donor."""
    n, once = len(recipients), np.ones(len(donors), dtype=np.intp)
    extent = np.ptp(np.concatenate([recipients.numeric, donors.numeric]), axis=0)
    diameter = float((extent**donors.power).sum() + donors.factors.shape[1]) ** (1 / donors.power)
    pairs = nearest_pairs(recipients, donors, once, 1)
    owner, length = np.repeat(np.arange(n), demand), np.ones(n, dtype=np.intp)
    point = pairs.donor[np.searchsorted(pairs.recipient, owner)]
    short = (np.bincount(point, minlength=len(donors)) > supply)[point[np.cumsum(demand) - 1]]
    while short.any():
        length[short] = np.minimum(4 * length[short], len(donors))
        if length.sum() > MOST_PAIRS:
            raise _too_large(f"scarce donors leave more than the limit of {MOST_PAIRS:,} pairs to compare")
        parts = [pairs.take(~short[pairs.recipient])]
        for k in np.unique(length[short]).tolist():
            rows = np.flatnonzero(short & (length == k))
            found = nearest_pairs(recipients.take(rows), donors, once, k)
            parts.append(found._replace(recipient=rows[found.recipient]))
        pairs = join(parts)
        links = (np.ones(len(pairs.donor), dtype=bool), (pairs.recipient, n + pairs.donor))
        graph = sparse.coo_array(links, shape=(n + len(donors),) * 2)
        group = csgraph.connected_components(graph, directed=False)[1][:n]
        rivals = np.bincount(group) * (np.bincount(group, short) > 0)
        if rivals.max() > MOST_RIVALS:
            raise _too_large(f"{rivals.max():,} recipients compete, and the limit is {MOST_RIVALS:,}")
        batch = np.where(rivals > 0, np.cumsum(rivals) // BATCH, -1)[group]
        open_pairs, open_rows = pairs.take(batch[pairs.recipient] >= 0), np.flatnonzero(batch[owner] >= 0)
        batches = _spans(batch[open_pairs.recipient]), _spans(batch[owner[open_rows]])
        for its_pairs, its_rows in zip(*batches, strict=True):
            point[open_rows[its_rows]] = _serve(open_pairs.take(its_pairs), demand, supply, diameter)
        spare = np.bincount(point[point >= 0], minlength=len(donors)) < supply
        short = (np.bincount(pairs.recipient, spare[pairs.donor]) == 0) & (length < len(donors))
    return point


def _assign_class(recipients: Points, donors: Points, max_uses: int) -> IntArray:
    if len(recipients) * len(donors) * max_uses <= DENSE_ENTRIES:
        cost = recipients.crossed(donors)
        slots = optimize.linear_sum_assignment(cost if max_uses == 1 else np.tile(cost, max_uses))[1]
        return np.asarray(slots % len(donors))
    seeking, giving = recipients.cells(), donors.cells()
    point = np.empty(len(recipients), dtype=np.intp)
    point[seeking.order] = _assign_points(
        seeking.points, giving.points, seeking.counts, giving.counts * max_uses
    )
    # The donors on a point take turns.
    queue, turn = np.argsort(point, kind="stable"), np.empty_like(point)
    turn[queue] = np.arange(len(queue)) - np.searchsorted(point[queue], point[queue])
    return np.asarray(giving.order[giving.starts[point] + turn % giving.counts[point]])


def assign(
    rng: np.random.Generator, recipients: Points, donors: Points, max_uses: int
) -> tuple[IntArray, FloatArray]:
    """Each recipient's donor and distance. Every class must have uses enough for its recipients.

    The rows are shuffled first, so that chance and not their order settles ties.
    """
    donor, offered = np.empty(len(recipients), dtype=np.intp), _spans(donors.classes)
    pools = {int(donors.classes[rows[0]]): rows for rows in offered}
    for span in _spans(recipients.classes):
        rows, pool = rng.permutation(span), rng.permutation(pools[int(recipients.classes[span[0]])])
        donor[rows] = pool[_assign_class(recipients.take(rows), donors.take(pool), min(max_uses, len(rows)))]
    return donor, recipients.paired(donors.take(donor))
