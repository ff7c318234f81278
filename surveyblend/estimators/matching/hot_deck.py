"""Hot-deck matching: each recipient takes the real values of a donor like it."""

import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.estimate import Estimate
from surveyblend.core.matching.donors import equal, resample_donors
from surveyblend.core.matching.hot_deck import Deck, Matches, Rule, Side, hot_deck_means
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.estimators.base import RandomState, check_choice, check_count
from surveyblend.estimators.matching.base import Matcher, mean_draws, with_numbers
from surveyblend.estimators.matching.donor_space import DISTANCES, Space
from surveyblend.estimators.matching.files import files_with, numeric_outcomes, read_files
from surveyblend.results.idata import Draws
from surveyblend.results.tables import labels, t_table
from surveyblend.spec.columns import MOST_CODES, Factor
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.messages import counted, listed

MOST_LEVELS = 30  # of an outcome whose shares are summarised


class HotDeck(Matcher):
    """Fill each gap with the value of a donor that resembles its row in the common variables.

    Outcomes of the same file come from one donor, as far as he has them. Like any hot deck, it makes outcomes
    of different files independent given the common variables. `summary` gives each outcome's mean, or its
    levels' shares, in the fused file, with standard errors that allow for the reuse of donors.

    Parameters
    ----------
    formula : str
        ``"z1 + z2 ~ x1 + x2"``: the columns to fill, of any type, and the common variables. ``C(z1)`` marks
        numbers as categories. With ``classes``, ``"z ~ 1"`` draws a donor at random within the class.
    method : {"nearest", "random", "rank"}
        The nearest donor, one of the ``k`` nearest at random, or the one at the nearest percentile of a
        single numeric variable, which serves when the files measure it differently.
    distance : {"gower", "manhattan", "euclidean", "mahalanobis"}
        Gower's is the mean over the variables of the difference as a share of the range, or of 1 for unequal
        categories. Manhattan and Euclidean use the variables' own units, with 1 for unequal categories.
    classes : str or list of str, optional
        Columns on which recipient and donor must agree.
    k : int, optional
        For ``method="random"``. By default 5.
    max_uses : int, optional
        The most recipients that a donor may serve. The total distance is then the least possible.
    ties : {"random", "average"}
        Whether one of equally near donors is drawn, or their values are averaged.
    design : Design, optional
        Its columns describe every file that has them. Donors serve in proportion to their weights, so
        the nearest may be passed over for a heavier one nearby.
    draws, chains, random_state
        As for every estimator.

    Attributes
    ----------
    matches_ : DataFrame
        ``recipient`` and ``donor`` (positions in the fitted frame) and their ``distance``. Where ties are
        averaged it names one of them. Where gaps are filled from several files, ``outcomes`` says which.
    """

    _left_sides = (None, "C(_0)", "factor(_0)")

    def __init__(
        self,
        formula: str,
        *,
        method: str = "nearest",
        distance: str = "gower",
        classes: str | Sequence[str] | None = None,
        k: int | None = None,
        max_uses: int | None = None,
        ties: str = "random",
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.method = method
        self.distance = distance
        self.classes = classes
        self.k = k
        self.max_uses = max_uses
        self.ties = ties
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _read_rule(self) -> Rule:
        check_choice("method", self.method, ("nearest", "random", "rank"))
        check_choice("distance", self.distance, DISTANCES)
        check_choice("ties", self.ties, ("random", "average"))
        for name, value in (("k", self.k), ("max_uses", self.max_uses)):
            if value is not None:
                check_count(name, value)
        random, average, capped = self.method == "random", self.ties == "average", self.max_uses is not None
        ignored = {
            "k": self.k is not None and not random,
            "distance": self.distance != "gower" and self.method == "rank",
            "max_uses": capped and random,
            "ties='average'": average and random,
        }
        for name in (name for name, found in ignored.items() if found):
            raise ValueError(
                f"method={self.method!r} would ignore {name}. Leave it out, or change the method."
            )
        if average and capped:
            raise ValueError("max_uses gives each recipient one donor, so it would ignore ties='average'.")
        return Rule((self.k or 5) if random else 1, self.method == "rank", average, self.max_uses)

    def _fit(self, data: Data) -> None:
        self._rule = self._read_rule()
        given = (
            () if self.classes is None else [self.classes] if isinstance(self.classes, str) else self.classes
        )
        formula, self._usable, self._files = self._read(data, classes=tuple(given))
        self._coded = {outcome.variables[0] for outcome in formula.outcomes if outcome.code}
        for name in self._outcomes:
            self._check_outcome(data, name)
        if not formula.variables and (self.k is not None or self.distance != "gower"):
            raise ValueError(f"{self.formula!r} has no variables, so k and distance would be ignored.")
        self._space = Space(formula, self.distance, tuple(given))
        points = self._space.points(data, self._usable)
        if self._rule.rank and (points.numeric.shape[1] != 1 or points.factors.shape[1]):
            raise FormulaError(
                f"method='rank' needs one numeric or ordered variable, unlike {self.formula!r}."
            )
        self._side = Side(points, self._files.weights)
        self._decks = [self._deck(data, *group) for group in self._groups(data)]
        sides = [(self._usable[deck.recipients], self._side.take(deck.recipients)) for deck in self._decks]
        dealt = self._deal(self._rng(), data, sides)
        self._decks = [d._replace(matches=found) for d, (_, found) in zip(self._decks, dealt, strict=True)]
        data.notes.append("The files' outcomes are taken to be independent given the common variables.")
        self.matches_ = self._match_table()

    def _check_outcome(self, data: Data, name: str) -> None:
        if self._rule.average and name in self._coded:
            raise FormulaError(f"ties='average' needs numbers, and C({name}) is categorical.")
        column = data.factor(name) if name in self._coded else data.column(name, as_labels=True)
        if self._rule.average or not isinstance(column, Factor):
            numeric_outcomes(data, (name,))
            return
        levels = column.used().levels
        if len(levels) > MOST_CODES and name not in self._coded and not isinstance(levels[0], pd.Timestamp):
            data.column(name)  # refuses a measurement that was saved as text
        if len(levels) > MOST_LEVELS:
            data.notes.append(f"{name!r} has over {MOST_LEVELS} levels. The summary shows its mode.")

    def _groups(self, data: Data) -> list[tuple[tuple[str, ...], bool]]:
        """Outcomes that the same rows have, and whether they follow other outcomes of the same files."""
        by_files: dict[tuple[bool, ...], dict[bytes, list[str]]] = {}
        for name in self._outcomes:
            present = data.present(name)
            patterns = by_files.setdefault(files_with(data, present), {})
            patterns.setdefault(np.packbits(present).tobytes(), []).append(name)
        groups = []
        for patterns in by_files.values():
            if len(patterns) > 1:
                names = listed(name for names in patterns.values() for name in names)
                if self._rule.max_uses is not None:
                    raise DataError(
                        f"{names} are missing in different rows of their file, so under max_uses one donor "
                        "cannot give them all. Fill that file's own gaps first, or match them one at a time."
                    )
                data.notes.append(f"Where a donor lacks one of {names}, the nearest who has it gives it.")
            fullest_first = sorted(patterns.values(), key=lambda names: -data.present(names[0]).sum())
            groups += [(tuple(names), k > 0) for k, names in enumerate(fullest_first)]
        return groups

    def _deck(self, data: Data, outcomes: tuple[str, ...], follows: bool) -> Deck:
        known, weights = data.present(*outcomes)[self._usable], self._files.weights
        donors = np.flatnonzero(known & (weights > 0))
        if not len(donors):
            raise DataError(f"There is no donor: no usable row has {listed(outcomes)}.")
        if self._rule.max_uses is not None and not equal(weights[donors]):
            raise DataError(
                f"max_uses would ignore the unequal weights of the donors of {listed(outcomes)}, and copy "
                "their unweighted distribution. Leave out max_uses, or the weights."
            )
        return Deck(outcomes, donors, np.flatnonzero(~known), follows and not self._rule.average)

    def _deal(
        self, rng: np.random.Generator, data: Data, sides: list[tuple[IntArray, Side]], resample: bool = False
    ) -> Iterator[tuple[IntArray, Matches]]:
        """Each deck's donors, and its matches for some rows of ``data``. Fitted rows keep their matches."""
        given, distance = np.empty(len(data), dtype=np.intp), np.zeros(len(data))
        for deck, (rows, seeking) in zip(self._decks, sides, strict=True):
            if not deck.follows:
                given[:] = -1
            donors, matches = deck.donors, deck.matches
            reusable = not resample and len(matches.donor)
            if not (reusable and self._rule.alike(seeking, self._side.take(deck.recipients))):
                giving = self._side.take(donors)
                if resample and self._rule.max_uses is None:
                    drawn, weights = resample_donors(rng, giving.points.classes, giving.weights, self._rule.k)
                    donors, giving = donors[drawn], Side(giving.points.take(drawn), weights)
                matches = self._match(rng, deck.outcomes, giving, seeking, data, rows)
                if deck.follows:
                    kept = np.isin(given[rows], deck.donors)
                    chosen = np.searchsorted(deck.donors, np.where(kept, given[rows], donors[matches.donor]))
                    donors, matches = (
                        deck.donors,
                        Matches(chosen, np.where(kept, distance[rows], matches.distance)),
                    )
            new = given[rows] < 0
            given[rows[new]], distance[rows[new]] = donors[matches.donor[new]], matches.distance[new]
            yield donors, matches

    def _match(
        self,
        rng: np.random.Generator,
        outcomes: tuple[str, ...],
        giving: Side,
        seeking: Side,
        data: Data,
        rows: IntArray,
    ) -> Matches:
        """Match ``seeking``, which are ``rows`` of ``data``, if every class can be served."""
        classes = seeking.points.classes
        supply = np.bincount(giving.points.classes, minlength=self._side.points.classes.max() + 2)[classes]
        if not supply.all():
            alone = rows[supply == 0]
            raise DataError(
                f"There is no donor of {listed(outcomes)} in the class "
                f"{self._space.name_classes(data, alone)} ({data.describe(alone)}). "
                "Merge classes, or move the variable into the formula."
            )
        demand, cap = np.bincount(classes)[classes], self._rule.max_uses
        if cap is not None and (demand > supply * cap).any():
            worst = int(np.argmax(demand / supply))
            where = (
                f" in the class {self._space.name_classes(data, rows[[worst]])}"
                if self._space.classes
                else ""
            )
            raise DataError(
                f"There are too few donors of {listed(outcomes)} for max_uses={cap}{where}: "
                f"{counted(int(supply[worst]), 'donor')} for {counted(int(demand[worst]), 'recipient')}. "
                f"Raise max_uses to {-(-demand[worst] // supply[worst])}."
            )
        return self._rule.match(rng, seeking, giving)

    def _match_table(self) -> pd.DataFrame:
        tables = []
        for outcomes, donors, recipients, _, matches in self._decks:
            pairs = {"recipient": self._usable[recipients], "donor": self._usable[donors[matches.donor]]}
            table = pd.DataFrame({**pairs, "distance": matches.distance / self._space.unit})
            tables.append(table.assign(outcomes=" + ".join(outcomes)) if len(self._decks) > 1 else table)
        return pd.concat(tables, ignore_index=True)

    def _recipients(self, data: Data) -> list[tuple[IntArray, Side]]:
        """For each deck, the rows of some data that it must fill."""
        usable, weights = data.present(*self._common), np.ones(len(data))
        found: list[tuple[IntArray, Side]] = []
        if (
            self._rule.rank
            and data.design.weights in data.frame
            and data.present(str(data.design.weights)).any()
        ):
            weighted = Data(data.frame, Design(weights=data.design.weights, source=data.design.source))
            weights[usable] = read_files(weighted, self._common)[1].weights
        for deck in self._decks:
            rows = np.flatnonzero(usable & np.any([self._gaps(data, name) for name in deck.outcomes], axis=0))
            points = self._space.points(data, rows) if len(rows) else self._side.points.take(rows)
            found.append((rows, Side(points, weights[rows])))
        return found

    def _fill(self, data: Data) -> pd.DataFrame:
        return self._fuse(self._rng("transform"), data, self._recipients(data), resample=False)

    def _fuse(
        self, rng: np.random.Generator, data: Data, sides: list[tuple[IntArray, Side]], resample: bool
    ) -> pd.DataFrame:
        fused = data.frame
        for deck, (rows, _), dealt in zip(
            self._decks, sides, self._deal(rng, data, sides, resample), strict=True
        ):
            fused = self._donate(data, fused, deck.outcomes, rows, *dealt)
        return fused

    def _donate(
        self,
        data: Data,
        fused: pd.DataFrame,
        names: tuple[str, ...],
        rows: IntArray,
        donors: IntArray,
        matches: Matches,
    ) -> pd.DataFrame:
        fused, donors = fused.copy(deep=False), self._usable[donors]
        if self._rule.average:
            values = matches.carry(numeric_outcomes(self._data(), names)[donors])
            return with_numbers(Data(fused, data.design), names, rows, values)
        for name in names:
            gaps, offered = self._gaps(data, name), self._frame[name]
            source = np.full(len(data), -1)
            source[rows] = donors[matches.donor]
            if not gaps.all():
                source = np.where(gaps & (source >= 0), source, len(offered) + np.arange(len(data)))
                offered = pd.concat([offered, data.series(name)], ignore_index=True)
            fused[name] = offered.array.take(source, allow_fill=True)
        return fused

    def impute(self, m: int = 20, X: Any = None) -> list[pd.DataFrame]:
        """Completed files for `pool`, each from another bootstrap sample of the donors.

        Under ``max_uses`` the donors are not resampled, so the files differ only in their ties.

        Parameters
        ----------
        m : int
            The number of files.
        X : pandas or polars DataFrame, optional
            The frame to complete. By default, the fitted one.
        """
        data = self._data(X)
        check_count("m", m)
        self._warn_of_unfilled(data)
        if self._rule.max_uses is not None and m > 1:
            message = (
                "Under max_uses the files differ only in their ties, so pooled intervals are too narrow."
            )
            warnings.warn(f"{message} Use summary(), or impute without max_uses.", stacklevel=2)
        rng, sides = self._rng("impute"), self._recipients(data)
        return [self._fuse(rng, data, sides, resample=True) for _ in range(m)]

    def reuse(self) -> pd.DataFrame:
        """How many ``donors`` serve each number of ``uses``, and how many ``recipients`` that makes."""
        self._check_fitted()
        served = self.matches_.drop_duplicates(["recipient", "donor"])["donor"]
        offered = self._usable[np.unique(np.concatenate([deck.donors for deck in self._decks]))]
        times, donors = np.unique(
            np.bincount(served, minlength=len(self._frame))[offered], return_counts=True
        )
        return pd.DataFrame({"donors": donors, "recipients": times * donors}, labels(times.tolist(), "uses"))

    def _as_numbers(self, data: Data, name: str) -> dict[str, FloatArray]:
        """An outcome as itself, or as its levels' indicators. Two numbers other than 0 and 1 are levels."""
        column = data.column(name, as_labels=True)
        if not isinstance(column, Factor) and name not in self._coded:
            low, high = np.nanmin(column), np.nanmax(column)
            if (low, high) == (0, 1) or ((column > low) & (column < high)).any():
                return {name: column[self._usable].astype(float)}
        factor = data.factor(name)
        shown = (
            range(len(factor.levels))
            if len(factor.levels) <= MOST_LEVELS
            else [int(factor.counts().argmax())]
        )
        codes = factor.codes[self._usable]
        return {f"{name}[{factor.levels[k]}]": np.where(codes < 0, np.nan, codes == k) for k in shown}

    @cached_property
    def _means(self) -> tuple[list[str], Estimate]:
        data = self._data()
        columns = [
            {
                label: values
                for name in deck.outcomes
                for label, values in self._as_numbers(data, name).items()
            }
            for deck in self._decks
        ]
        arrays = [np.column_stack(list(group.values())) for group in columns]
        means = hot_deck_means(self._rule, self._decks, arrays, self._side.points, self._files)
        return [label for group in columns for label in group], means

    def _summary(self, level: float) -> pd.DataFrame:
        names, means = self._means
        return t_table(labels(names, "outcome"), means.value, means.sd, level, means.df, df=means.df)

    def _draws(self) -> Draws:
        names, means = self._means
        return mean_draws(self._rng("draws"), means, names, (self.chains, self.draws))
