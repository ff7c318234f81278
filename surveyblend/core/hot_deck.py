"""Hot-deck matching: who gives to whom, under each method."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surveyblend.core.agreement import percentiles
from surveyblend.core.assignment import assign
from surveyblend.core.donors import Neighbours, nearest_donors
from surveyblend.core.points import Points
from surveyblend.core.types import FloatArray, IntArray


class Side(NamedTuple):
    """Recipients or donors, with their weights."""

    points: Points
    weights: FloatArray

    def take(self, rows: IntArray) -> "Side":
        return Side(self.points.take(rows), self.weights[rows])

    def ranked(self) -> Points:
        shares = percentiles(self.points.numeric[:, 0], self.weights, self.points.classes)
        return replace(self.points, numeric=shares[:, None])


class Matches(NamedTuple):
    """Each recipient's donor and distance. Where ties are averaged, ``shared`` says among whom."""

    donor: IntArray
    distance: FloatArray
    shared: Neighbours | None = None

    def carry(self, values: FloatArray) -> FloatArray:
        """The recipients' values, given the donors'."""
        return values[self.donor] if self.shared is None else self.shared.average(values)

    def reuse(self, recipients: FloatArray, donors: FloatArray) -> FloatArray:
        """The square of each donor's total weight, less the squares of the weights that make it up."""
        carried, squares = (
            self.shared.usage(recipients**k, k)
            if self.shared
            else np.bincount(self.donor, recipients**k, len(donors))
            for k in (1, 2)
        )
        return np.asarray(carried * (2 * donors + carried) - squares)


class Rule(NamedTuple):
    """How donors are chosen."""

    k: int = 1
    rank: bool = False
    average: bool = False
    max_uses: int | None = None

    def alike(self, first: Side, second: Side) -> bool:
        """Whether two sets of recipients pose the same problem, row for row."""
        a, b = first.points, second.points
        same = np.array_equal(a.classes, b.classes)
        same = same and bool((a.paired(b) <= a.tolerance()).all())
        return same and (not self.rank or np.allclose(first.weights, second.weights))

    def match(self, rng: np.random.Generator, recipients: Side, donors: Side) -> Matches:
        if not len(recipients.points):
            return Matches(np.arange(0), np.empty(0))
        seeking, giving = (side.ranked() if self.rank else side.points for side in (recipients, donors))
        if self.max_uses is not None:
            return Matches(*assign(rng, seeking, giving, self.max_uses))
        near = nearest_donors(seeking, giving, self.k, donors.weights)
        return Matches(*near.draw(rng), near if self.average else None)
