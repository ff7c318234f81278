"""Hot-deck matching: who gives to whom, under each method."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surveyblend.core.estimate import Estimate
from surveyblend.core.matching.agreement import percentiles
from surveyblend.core.matching.assignment import assign
from surveyblend.core.matching.donors import (
    Neighbours,
    equal,
    local_residuals,
    nearest_donors,
    weighted_donors,
)
from surveyblend.core.matching.fused_means import Files
from surveyblend.core.matching.points import Points
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.core.variance import kish_size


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

    def usage(self, weights: FloatArray, donors: int, power: int) -> FloatArray:
        """For each donor, the sum of a power of the weights that it carries."""
        if self.shared is None:
            return np.bincount(self.donor, weights**power, donors).astype(float)
        return self.shared.usage(weights**power, power)


class Deck(NamedTuple):
    """Outcomes that one donor gives together. Donors and recipients are positions among the usable rows.

    A deck that ``follows`` keeps each recipient's donor from the decks before it, if he has these outcomes.
    """

    outcomes: tuple[str, ...]
    donors: IntArray
    recipients: IntArray
    follows: bool
    matches: Matches = Matches(np.arange(0), np.empty(0))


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
        if not self.rank:
            near = weighted_donors(seeking, giving, self.k, donors.weights)
            return Matches(*near.draw(rng), near if self.average else None)
        aims = seeking if equal(donors.weights) else _covering(seeking, giving)
        near = nearest_donors(aims, giving, 1, donors.weights)
        donor = near.draw(rng)[0]
        return Matches(donor, seeking.paired(giving.take(donor)), near if self.average else None)


def _covering(seeking: Points, giving: Points) -> Points:
    """The donor whose weight covers each recipient's percentile. The nearest would slight heavy ones."""
    wanted, offered = (2 * side.classes + side.numeric[:, 0] for side in (seeking, giving))
    order = np.argsort(offered)
    return giving.take(order[np.searchsorted(offered[order], wanted - 1e-9)])


def _influence(
    deck: Deck, values: FloatArray, points: Points, files: Files
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """The means, two sets of scores whose covariances add up to theirs, and the degrees of freedom.

    A complete file's variance counts a donor's noise once for each row that has its value, and the second
    scores add the rest of its squared total weight. In a clustered design each donor takes back all its
    noise instead, so that it adds up within the donor's cluster; a contrast with k neighbours keeps
    1 - 1 / k of a cluster's effect, so many are needed.
    """
    (_, donors, recipients, _, matches), weights = deck, files.weights
    own, gaps, fused = weights[donors, None], np.isnan(values[recipients]), values.copy()
    fused[recipients] = np.where(gaps, matches.carry(values[donors]), values[recipients])
    carried, squares = (
        np.column_stack([matches.usage(weights[recipients] * gap, len(donors), power) for gap in gaps.T])
        for power in (1, 2)
    )
    noise = local_residuals(points.take(donors), values[donors], 20 if files.clustered else 3)
    mean, reuse = weights @ fused / weights.sum(), np.maximum(carried * (2 * own + carried) - squares, 0.0)
    first, second = fused - mean, np.zeros_like(fused)
    if files.clustered:
        first[recipients] -= gaps * matches.carry(noise)
        first[donors] += noise * carried / own
    else:
        second[donors] = noise * np.sqrt(reuse) / own
    effective = [
        kish_size(np.append(weights[recipients] ** 2, own[:, 0] ** 2 + extra)) - 1 for extra in reuse.T
    ]
    return mean, first, second, np.clip(effective, 1.0, files.df(donors))


def hot_deck_means(
    rule: Rule, decks: list[Deck], values: list[FloatArray], points: Points, files: Files
) -> Estimate:
    """The means of the fused file, with Abadie and Imbens's variance. Each deck has values (row, column)."""
    if rule.rank:  # ranks copy the donors' distribution, so their variable explains none of its noise
        points = replace(points, numeric=points.numeric[:, :0])
    parts = [_influence(deck, columns, points, files) for deck, columns in zip(decks, values, strict=True)]
    mean, first, second, df = (np.hstack(field) for field in zip(*parts, strict=True))
    return Estimate(mean, (files.covariance(first) + files.covariance(second)) / files.weights.sum() ** 2, df)
