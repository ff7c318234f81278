"""The one `estimate()` of all population estimators."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import special

from surveyblend.core import linalg
from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.population.limits import Pairs, ratio
from surveyblend.core.population.methods import Grouping, Linearised, Samples, Weighted, joint_covariance
from surveyblend.core.population.quantiles import weighted_quantiles
from surveyblend.core.population.table_rows import Request, Rows, limits_at, table_rows
from surveyblend.core.population.weighting import Weighting
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.estimators.base import Estimator, check_choice
from surveyblend.estimators.population.samples import Compiled
from surveyblend.results.estimate_table import Block, estimate_table
from surveyblend.results.idata import Draws
from surveyblend.results.tables import check_level, labels, table
from surveyblend.spec.data import Data
from surveyblend.spec.formula import Expression
from surveyblend.spec.questions import Question, Subgroups, expressions, read_question, read_subgroups
from surveyblend.spec.sampling import LEAST_MEAN_WEIGHT

STATISTICS = ("mean", "share", "total", "count", "quantile")
MAX_DIFFERENCES = 5000
_NO_OUTCOMES = table(labels([], "outcome"), *np.empty((4, 0)))


class Method(Protocol):
    """What a fitted estimator can do with a question, under one grouping."""

    def fits(self, question: Question, total: bool) -> list[Linearised]: ...

    def rows(self, question: Question, request: Request) -> Rows: ...

    def quantiles(self, question: Question, levels: FloatArray, request: Request) -> Rows: ...


class ByWeights(NamedTuple):
    """Every answer of a question in one pass over the weighted rows."""

    core: Weighted

    def fits(self, question: Question, total: bool) -> list[Linearised]:
        return [self.core.linearise(question.outcome, total)]

    def rows(self, question: Question, request: Request) -> Rows:
        fit = self.core.linearise(question.outcome, request.total)
        rows = table_rows(fit, fit.spread(request.pairs), request)
        return {name: column[:, 1:] for name, column in rows.items()} if question.binary else rows

    def quantiles(self, question: Question, levels: FloatArray, request: Request) -> Rows:
        return weighted_quantiles(self.core, question.columns()[0], levels, request)


class PopulationEstimator(Estimator):
    """Population means, shares, totals and quantiles of any column of the fitted frame."""

    _max_subgroups = 5000
    _size_advice = "Give population_size=."

    @abstractmethod
    def _adjust(self, data: Data) -> tuple[Compiled, Weighting]:
        """Check the settings, compile the samples and fit the weights."""

    def _fit(self, data: Data) -> None:
        self._compiled, self._weighting = self._adjust(data)
        self._frame, self._design = data.frame, data.design
        self._outcomes = data.formula(self.formula).outcomes
        self._table = self._summarise(data, 0.95)

    @property
    def _samples(self) -> Samples:
        return self._compiled.samples(self._weighting)

    def _answer_rows(self) -> IntArray:
        """The rows whose answers are read."""
        return self._compiled.own.rows

    def _subgroup_rows(self) -> IntArray:
        return self._compiled.own.rows

    def _reading(self, expression: Expression) -> str:
        return "auto"

    def _method(self, data: Data, subgroups: Subgroups, reused: bool) -> Method:
        return ByWeights(Weighted(self._samples, Grouping(subgroups.size, subgroups.codes), reused))

    def _everyone(self) -> Subgroups:
        return Subgroups(np.zeros(len(self._subgroup_rows()), dtype=np.intp), 1, {})

    def _questions(self, data: Data) -> list[Question]:
        rows = self._answer_rows()
        return [read_question(data, outcome, rows, self._reading(outcome)) for outcome in self._outcomes]

    def _summarise(self, data: Data, level: float) -> pd.DataFrame:
        if not self._outcomes:
            return _NO_OUTCOMES.copy()
        names: list[str] = []
        blocks, events = [], []
        method = self._method(data, self._everyone(), len(self._outcomes) > 3)
        for question in self._questions(data):
            rows = method.rows(question, Request(False, bool(question.levels), level))
            shown = () if question.binary else question.levels
            blocks.append(Block(question.name, shown, rows))
            names += [f"{question.name}[{answer}]" for answer in shown] or [question.name]
            events += [""] * len(shown) or [str(*question.answers)]
            if question.binary and question.answers:
                other, event = question.levels
                hint = f" For the mean of the numbers, write I({question.name})." * (event == 2)
                data.notes.append(f"The event of {question.name!r} is {event!r}, against {other!r}.{hint}")
            if (missing := int(rows["missing"][0, 0])) > 0:
                data.notes.append(f"{question.name!r} has no answer in {missing:,} of its rows.")
        found = estimate_table(blocks, "answer", {}, None).set_axis(labels(names, "outcome"))
        found = found if (found["note"] != "").any() else found.drop(columns="note")
        return found.assign(event=events) if any(events) else found

    def _summary(self, level: float) -> pd.DataFrame:
        return self._table.copy() if level == 0.95 else self._summarise(self._data(), level)

    def _data(self) -> Data:
        self._check_fitted()
        return Data(self._frame, self._design)

    def estimate(
        self,
        outcomes: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        statistic: str = "mean",
        *,
        quantiles: float | Sequence[float] | None = None,
        differences: bool = False,
        versus: Any = None,
        level: float = 0.95,
        interval: str = "adjusted",
    ) -> pd.DataFrame:
        """Estimate any columns of the fitted frame, for the population or by subgroup.

        Parameters
        ----------
        outcomes : str or list of str, optional
            ``"y1 + y2"``, or a list of columns; by default the formula's. Each is estimated from the rows
            that answer it.
        by : str or list of str, optional
            Subgroups. Several columns are crossed. Rows without a value form the subgroup "(missing)".
        statistic : {"mean", "share", "total", "count", "quantile"}
            "mean" and "total" give a row for each level of a categorical outcome, and for the event of a
            yes/no, 0/1 or 1/2 outcome. "share" and "count" give a row for every value, numbers included.
        quantiles : float or list of float, optional
            For ``statistic="quantile"``; by default the median.
        differences : bool
            Report each subgroup less each earlier one, allowing for their correlation.
        versus : optional
            Report each other subgroup less this one (a tuple for several ``by`` columns).
        level : float
            The probability of the intervals.
        interval : {"adjusted", "wald"}
            For means and totals of numbers. "adjusted" allows for skewness and heavy tails. "wald" is
            the estimate ± t × sd on the design's degrees of freedom. Shares have Wilson's interval.

        Returns
        -------
        DataFrame
            ``estimate``, ``sd``, ``lower`` and ``upper``; ``n``, the rows that answer; ``effective_n``, the
            size of an equally precise simple random sample (for totals, Kish's); ``missing``, the rows that
            do not answer; and
            ``note``, the reason for any figure that is absent. The index is the outcome, then the answer
            or quantile if any, then the subgroups.
        """
        data = self._data()
        check_level(level)
        check_choice("statistic", statistic, STATISTICS)
        check_choice("interval", interval, ("adjusted", "wald"))
        levels = _quantile_levels(statistic, quantiles)
        total = statistic in ("total", "count")
        if total and not self._compiled.sized:
            raise DataError(
                "Totals need the population's size, which this fit does not know: weights that average "
                f"under {LEAST_MEAN_WEIGHT} are taken as relative. {self._size_advice}"
            )
        wanted = self._outcomes if outcomes is None else expressions(data, outcomes)
        if not wanted:
            raise FormulaError(f"{self.formula!r} has no outcomes. Name some, as in estimate('y1 + y2').")
        subgroups = self._everyone()
        if by is not None:
            subgroups = read_subgroups(
                data, expressions(data, by), self._subgroup_rows(), self._max_subgroups
            )
        pairs = _pairs(subgroups, differences, versus)
        method, blocks, numbers = self._method(data, subgroups, len(wanted) > 3), [], False
        reading = {"share": "levels", "count": "levels", "quantile": "numbers"}.get(statistic)
        for outcome in wanted:
            question = read_question(data, outcome, self._answer_rows(), reading or self._reading(outcome))
            request = Request(total, bool(question.levels), level, interval == "wald", pairs)
            if levels is None:
                numbers |= not question.levels
                blocks.append(Block(question.name, question.answers, method.rows(question, request)))
            else:
                blocks.append(
                    Block(question.name, levels.tolist(), method.quantiles(question, levels, request))
                )
        if interval == "wald" and not numbers:
            raise ValueError("interval='wald' would be ignored: it applies to means and totals of numbers.")
        kind, partial = "answer" if levels is None else "quantile", total and isinstance(method, ByWeights)
        found = estimate_table(blocks, kind, subgroups.labels, pairs, partial)
        found.attrs["notes"] = list(dict.fromkeys(data.notes))
        return found

    def _ranks(self, fits: Sequence[Linearised]) -> FloatArray:
        """Uniform draws, (draws, answers), that are correlated as the estimates are."""
        if not fits:
            raise FormulaError(f"{self.formula!r} has no outcomes to draw. Put some on its left side.")
        covariance = joint_covariance(fits)
        sd = np.sqrt(np.maximum(np.diag(covariance), 0.0))
        root = linalg.root(ratio(covariance, np.outer(sd, sd)) + np.diag(sd == 0))
        normal = self._rng("draws").standard_normal((self.chains * self.draws, len(sd)))
        return np.asarray(special.ndtr(normal @ root.T))

    def _as_draws(self, means: FloatArray) -> Draws:
        posterior = {"population_mean": means.reshape(self.chains, self.draws, -1)}
        return Draws(
            posterior, {"population_mean": ["outcome"]}, {"outcome": self._table.index}, design_based=True
        )

    def _draws(self) -> Draws:
        """Draws from the distributions whose central ranges are the intervals."""
        data = self._data()
        method = self._method(data, self._everyone(), False)
        fits = [(question, fit) for question in self._questions(data) for fit in method.fits(question, False)]
        ranks, columns = self._ranks([fit for _, fit in fits]), []
        for question, fit in fits:
            own, ranks = np.split(ranks, [fit.value.shape[1]], axis=1)
            drawn = limits_at(fit, fit.spread(), Request(indicator=bool(question.levels)), own[:, None])[:, 0]
            columns.append(drawn[:, -1:] if question.binary else drawn)
        return self._as_draws(np.hstack(columns))


def _quantile_levels(statistic: str, quantiles: Any) -> FloatArray | None:
    if statistic != "quantile":
        if quantiles is not None:
            raise ValueError(f"statistic={statistic!r} would ignore quantiles. Use statistic='quantile'.")
        return None
    levels = np.ravel(0.5 if quantiles is None else quantiles)
    if levels.dtype.kind != "f" or not len(levels) or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"quantiles must lie between 0 and 1, such as [0.25, 0.5], not {quantiles!r}.")
    return levels


def _pairs(subgroups: Subgroups, differences: bool, versus: Any) -> Pairs | None:
    if not isinstance(differences, bool):
        raise ValueError("differences must be True or False. To compare with one subgroup, use versus=.")
    if not differences and versus is None:
        return None
    size = subgroups.size
    if size < 2:
        raise ValueError("Differences need by= and two or more subgroups.")
    if versus is not None:
        baseline = subgroups.position(versus)
        return np.delete(np.arange(size), baseline), np.full(size - 1, baseline)
    if size * (size - 1) // 2 > MAX_DIFFERENCES:
        raise DataError(
            f"{size:,} subgroups give over {MAX_DIFFERENCES:,} differences, the limit. Use versus=."
        )
    first, second = np.tril_indices(size, -1)
    return first, second
