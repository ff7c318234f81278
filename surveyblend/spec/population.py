"""What is known of a whole population, in place of reference rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from surveyblend.core import linalg
from surveyblend.core.errors import DataError
from surveyblend.core.types import FloatArray
from surveyblend.spec.columns import is_number
from surveyblend.spec.frames import as_frame, series_of
from surveyblend.spec.messages import listed, suggestion
from surveyblend.spec.sampling import LEAST_MEAN_WEIGHT, read_weights

MARGIN_SLACK = 0.02  # how far rounding may take a margin's sum from 1, or from 100


class Cells(NamedTuple):
    """Rows of a population table, each with its weight."""

    frame: pd.DataFrame
    weights: FloatArray
    is_margin: bool


@dataclass(frozen=True, eq=False, repr=False)
class Population:
    """What is known of the whole population. Make one with a ``from_`` method.

    The figures are taken as exact. For figures that come from a survey, stack its rows as the
    probability sample instead, and their sampling error enters the result.

    Attributes
    ----------
    size : float or None
        The number of people or units, where known.
    """

    size: float | None = None
    tables: tuple[Cells, ...] = ()
    means: Mapping[str, float] = field(default_factory=dict)
    totals: Mapping[str, float] = field(default_factory=dict)
    covariance: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        if self.size is not None and not (is_number(self.size) and 0 < self.size < np.inf):
            raise DataError(f"The population's size must be a positive number, not {self.size!r}.")

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and `clone` would otherwise copy the microdata

    def __repr__(self) -> str:
        known = [*(name for table in self.tables for name in table.frame), *self.means, *self.totals]
        return f"Population({listed(known)}, size={'None' if self.size is None else f'{self.size:.10g}'})"

    @classmethod
    def from_margins(cls, margins: Mapping[Any, Any], size: float | None = None) -> Self:
        """Each variable's distribution, as in ``{"sex": {"f": 0.51, "m": 0.49}}``.

        Parameters
        ----------
        margins : dict
            For each column, a dict or Series by level. It sums to 1 or to 100, give or take 2% for
            rounding, or it holds counts that sum to ``size``. A tuple of columns takes a joint margin by
            tuples of levels. A numeric column may take its mean instead.
        size : float, optional
            Needed for totals, and for a sample that is a large part of the population. By default the
            sum of the counts, where several margins agree on it.
        """
        if not len(margins):
            raise DataError("from_margins needs at least one margin.")
        tables, sums = [], {}
        means: dict[str, float] = {}
        for key, shares in margins.items():
            if is_number(shares):
                means |= _numbers({key: shares}, "mean")
                continue
            given = _numbers(shares, f"share of {key!r}")
            weights = np.array(list(given.values()))
            total = weights.sum()
            if (weights < 0).any():
                raise DataError(f"The margin of {key!r} has a negative share.")
            sums[key] = total
            joint = isinstance(key, tuple)
            if joint and not all(isinstance(level, tuple) and len(level) == len(key) for level in given):
                raise DataError(
                    f"Each level of the joint margin {key!r} must be a tuple of {len(key)} values."
                )
            frame = (
                pd.DataFrame(list(given), columns=list(key)) if joint else pd.DataFrame({key: list(given)})
            )
            tables.append(Cells(frame, weights / (total or 1), is_margin=True))
        return cls(_margins_size(sums, size), tuple(tables), means)

    @classmethod
    def from_totals(cls, totals: Mapping[str, float], size: float | None = None) -> Self:
        """Totals by model-matrix column, as in ``{"Intercept": 6194, "stype[T.H]": 755}``.

        Parameters
        ----------
        totals : dict or Series
            The total of ``"Intercept"`` is the population's size.
        size : float, optional
            Another way to give that.
        """
        given = _numbers(totals, "total")
        if size is not None and given.setdefault("Intercept", size) != size:
            raise DataError(f"size={size!r} contradicts the total of 'Intercept', {given['Intercept']!r}.")
        return cls(given.get("Intercept"), totals=given)

    @classmethod
    def from_moments(cls, mean: Mapping[str, float], cov: Any = None, size: float | None = None) -> Self:
        """Means, and perhaps covariances, by model-matrix column.

        Parameters
        ----------
        mean : dict or Series
        cov : DataFrame or array, optional
            An array is in the order of ``mean``.
        size : float, optional
        """
        means = _numbers(mean, "mean")
        if cov is None:
            return cls(size, means=means)
        names = list(means)
        if isinstance(cov, pd.DataFrame | Mapping):
            cov = pd.DataFrame(cov).reindex(index=names, columns=names)
        matrix = np.atleast_2d(np.array(cov, dtype=float))
        if matrix.shape != (len(names),) * 2 or not np.isfinite(matrix).all():
            raise DataError(f"cov needs a finite row and column for each of {listed(names)}.")
        root, sd = linalg.root(matrix), np.sqrt(np.abs(np.diag(matrix)))
        if (np.abs(root @ root.T - matrix) > 0.01 * np.outer(sd, sd)).any():  # allows for rounded figures
            raise DataError(
                "cov is not a covariance matrix: it must be symmetric and positive semi-definite."
            )
        return cls(size, means=means, covariance=pd.DataFrame(root @ root.T, names, names))

    @classmethod
    def from_frame(cls, frame: Any, weights: str | None = None, size: float | None = None) -> Self:
        """Microdata, or a table of cells.

        Parameters
        ----------
        frame : pandas or polars DataFrame
            The whole population, the sample included.
        weights : str, optional
            The column of weights, or of each cell's count.
        size : float, optional
            By default the sum of the weights, or the number of rows. Weights that sum to 1 or 100, and
            fractional ones that average under 1.5, are relative and leave the size unknown.
        """
        table = as_frame(frame, "The population")
        if not len(table):
            raise DataError("The population is empty.")
        if weights is not None and weights not in table:
            raise DataError(f"The population has no column {weights!r}. {suggestion(weights, table.columns)}")
        counts = (
            np.ones(len(table))
            if weights is None
            else read_weights(series_of(table, weights), "the population")
        )
        total = counts.sum()
        percent = weights is not None and abs(total - 100) <= 100 * MARGIN_SLACK
        normalised = (counts % 1).any() and total < LEAST_MEAN_WEIGHT * np.count_nonzero(counts)
        if size is None and not (percent or normalised or total == 1):
            size = float(total)
        return cls(size, (Cells(table, counts, is_margin=False),))


def _margins_size(sums: dict[Any, float], size: float | None) -> float | None:
    """Check each margin's sum. Several margins of counts that agree give the size."""
    totals = np.array(list(sums.values()))
    if size is None and len(totals) > 1 and totals.min() > 200 and np.allclose(totals, totals[0], rtol=1e-3):
        return float(totals[0])
    for key, total in sums.items():
        if not any(whole and abs(total / whole - 1) <= MARGIN_SLACK + 1e-12 for whole in (1, 100, size)):
            raise DataError(
                f"The margin of {key!r} sums to {total:.10g}, not to 1 or 100. Is a level missing? "
                "If these are counts, give their sum as size=."
            )
    return size


def _numbers(values: Any, what: str) -> dict[Any, float]:
    if not isinstance(values, Mapping | pd.Series):
        raise DataError(f"Give each {what} in a dict or a Series, not in a {type(values).__name__}.")
    for key, value in values.items():
        if not is_number(value) or not np.isfinite(float(value)):
            raise DataError(f"The {what} for {key!r} must be a finite number, not {value!r}.")
    numbers = {key: float(value) for key, value in values.items()}
    if len(numbers) < len(values):
        raise DataError(f"A {what} is given twice for the same label.")
    return numbers
