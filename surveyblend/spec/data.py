"""A stacked frame read as samples, with a record of what a fit did to them."""

from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.types import BoolArray, IntArray
from surveyblend.core.variance import SampleDesign
from surveyblend.spec.columns import (
    Column,
    Factor,
    as_span,
    check_kinds_agree,
    check_levels_are_labels,
    present,
    read_column,
    read_factor,
    spelling_key,
)
from surveyblend.spec.design import Design
from surveyblend.spec.formula import Formula, parse
from surveyblend.spec.frames import as_frame, series_of
from surveyblend.spec.messages import counted, listed, suggestion
from surveyblend.spec.sampling import compile_design
from surveyblend.spec.stacking import NOTES


class Data:
    """The frame that an estimator was given. Rows are always positions in it.

    ``notes`` and ``used`` (the number of rows of each sample) collect what the fit reports. A frame
    with no source column, or one that is not ``stacked``, is a single sample named ``label``.
    """

    def __init__(
        self, table: Any, design: Design | None = None, label: str = "sample", stacked: bool = True
    ) -> None:
        if not isinstance(design, Design | None):
            raise ValueError(f"design must be a surveyblend.Design, not {type(design).__name__}.")
        self.frame, self.design = as_frame(table), design or Design()
        if not len(self.frame):
            raise DataError("The data are empty.")
        self._stacked = stacked
        self.notes: list[str] = []
        self.used: dict[str, int] = {}
        self._series: dict[str, pd.Series] = {}
        self._columns: dict[str, Column] = {}
        self._designs: dict[str, SampleDesign] = {}
        self.source = Factor(np.zeros(len(self), dtype=np.int8), (label,))
        self.labels: tuple[str, ...] = (label,)
        if stacked and (self.design.source in self.frame or self.design.source != Design.source):
            source = read_factor(self.series(self.design.source), self.notes).used()
            if missing := int((source.codes < 0).sum()):
                raise DataError(
                    f"{self.design.source!r} is missing in {counted(missing)}. Name their sample."
                )
            self.source = source._replace(levels=tuple(map(str, source.levels)))
            self.labels = self.source.levels
        wanted = str(self.design.probability)
        self.probability = wanted if wanted in self.labels else None
        misnamed = wanted != Design.probability or wanted in map(spelling_key, self.labels)
        if self.probability is None and len(self.labels) > 1 and misnamed:
            self.require_probability()  # or it would pass for a panel
        self.panels = tuple(label for label in self.labels if label != wanted)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def name(self) -> str:
        """What a message calls the whole frame."""
        return listed(self.labels) if self._stacked else self.labels[0]

    @property
    def designed(self) -> str | None:
        """The sample that the design describes: the probability sample, or the only one."""
        return self.labels[0] if len(self.labels) == 1 else self.probability

    def require_probability(self, or_only: bool = False) -> str:
        """The probability sample's label; with ``or_only``, a lone sample serves too."""
        label = self.designed if or_only else self.probability
        if label is None:
            raise DataError(
                f"No rows are labelled {self.design.probability!r} in {self.design.source!r}. The samples "
                f"are {listed(self.labels)}. Use stack(probability=..., panel=...), or Design(probability=)."
            )
        return label

    def require_panels(self) -> tuple[str, ...]:
        """The labels of the nonprobability samples, of which there must be one or more."""
        if not self.panels:
            raise DataError("The data hold no nonprobability sample. Use stack(probability=..., panel=...).")
        return self.panels

    def mask(self, *labels: str) -> BoolArray:
        """Which rows belong to some samples."""
        if len(labels) == 1:
            return np.asarray(self.source.codes == self.labels.index(labels[0]))
        return np.asarray(np.array([label in labels for label in self.labels])[self.source.codes])

    def rows(self, label: str) -> IntArray:
        return np.flatnonzero(self.mask(label))

    def describe(self, rows: IntArray) -> str:
        """A count of rows with the samples that they are in, for a message."""
        return f"{counted(len(rows))} of {listed(self.source.used(rows).levels)}"

    def formula(self, text: str) -> Formula:
        if not isinstance(text, str):
            raise FormulaError(f"The formula must be text such as 'y ~ x', not {type(text).__name__}.")
        columns = tuple(name for name in self.frame.columns.tolist() if isinstance(name, str))
        return parse(text, columns, (self.design.source, *self.design.columns))

    def series(self, name: str) -> pd.Series:
        """A column as it was given."""
        if name not in self._series:
            if name not in self.frame:
                raise DataError(
                    f"There is no column {name!r} in {self.name}. {suggestion(name, self.frame.columns)}"
                )
            self._series[name] = series_of(self.frame, name)
        return self._series[name]

    def column(self, name: str, as_labels: bool = False) -> Column:
        """A cleaned column over all rows. Numbers saved as text are refused unless ``as_labels``."""
        if name not in self._columns:
            self.notes += self.frame.attrs.get(NOTES, {}).get(name, [])
            column = self._columns[name] = read_column(self.series(name), self.notes)
            if isinstance(column, Factor):
                check_kinds_agree(name, column, self.source)
        column = self._columns[name]
        if isinstance(column, Factor) and not as_labels:
            check_levels_are_labels(name, column, self.series(name).dtype == "category", self.source)
        return column

    def factor(self, name: str) -> Factor:
        """Any column as groups (for ``by=`` or classes), with only the levels that occur."""
        column = self.column(name, as_labels=True)
        return (column if isinstance(column, Factor) else read_factor(self.series(name))).used()

    def present(self, *names: str) -> BoolArray:
        """Which rows have a value in every one of some columns."""
        complete = np.ones(len(self), dtype=bool)
        for name in names:
            complete &= present(self.column(name, as_labels=True))
        return complete

    def complete_rows(self, label: str, names: tuple[str, ...]) -> IntArray:
        """A sample's rows that have all of some columns. The others are counted and reported as dropped."""
        rows = self.rows(label)
        span = as_span(rows)
        complete, gaps = np.ones(len(rows), dtype=bool), {}
        for name in names:
            column = self.column(name, as_labels=True)
            known = column.codes[span] >= 0 if isinstance(column, Factor) else present(column[span])
            if not known.any():
                raise DataError(f"{label!r} has no values of {name!r}. Add the column, or leave it out.")
            if not known.all():
                gaps[name] = len(known) - int(known.sum())
                complete &= known
        kept = rows[complete] if gaps else rows
        self.used[label] = len(kept)
        if gaps:
            causes = ", ".join(f"{name!r} in {count:,}" for name, count in gaps.items())
            if not len(kept):
                raise DataError(f"Every row of {label!r} has a missing value: {causes}.")
            self.notes.append(
                f"Dropped {counted(len(rows) - len(kept))} of {label!r} with missing values: {causes}."
            )
        return kept

    def sample_design(self, label: str, rows: IntArray | None = None) -> SampleDesign:
        """A sample's design, or that of some of its rows as a domain. Other samples have weights of 1."""
        if self.design.columns and self.designed is None:
            self.require_probability()
        if label != self.designed or not self.design.columns:
            if (
                self.design.weights
                and self.series(self.design.weights).notna().to_numpy()[self.mask(label)].any()
            ):
                self.notes.append(f"{self.design.weights!r} weights {self.designed!r} only, not {label!r}.")
            whole = SampleDesign.independent(np.ones(np.count_nonzero(self.mask(label))))
        elif label in self._designs:
            whole = self._designs[label]
        else:
            span = as_span(self.rows(label))
            columns = {name: self.series(name).iloc[span] for name in self.design.columns}
            whole = self._designs[label] = compile_design(self.design, columns, repr(label), self.notes)
        if rows is None or len(rows) == len(whole.weights):
            return whole
        domain = whole.take(np.searchsorted(self.rows(label), rows))
        if not domain.weights.any():
            raise DataError(f"Every usable row of {label!r} has a weight of zero.")
        return domain
