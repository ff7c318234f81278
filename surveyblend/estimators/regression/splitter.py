"""Cross-validation that scores a model on probability rows only."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from surveyblend.core.errors import DataError
from surveyblend.core.types import IntArray
from surveyblend.estimators.base import RandomState, check_count
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design


class ProbabilityKFold(BaseCrossValidator):  # type: ignore[misc]
    """K folds of the probability rows. The panels are in every training set and in no test set.

    Parameters
    ----------
    n_splits : int
        The number of folds.
    design : Design, optional
        Names the source column and the probability label. With ``psu`` whole PSUs are held out, and with
        ``strata`` each stratum is spread evenly over the folds.
    random_state : int or numpy.random.Generator, optional
        Seeds the shuffle. The default gives the same folds at every call.
    """

    def __init__(
        self, n_splits: int = 5, *, design: Design | None = None, random_state: RandomState = 0
    ) -> None:
        check_count("n_splits", n_splits, 2)
        self.n_splits = n_splits
        self.design = design
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the positions of each fold's training and test rows in the stacked frame X."""
        if groups is not None:
            raise ValueError("groups would be ignored. Name the clusters with design=Design(psu=...).")
        data = Data(X, self.design)
        label = data.require_probability(or_only=data.design.source not in data.frame)
        rows = data.rows(label)
        design = data.sample_design(label)
        unit = np.arange(len(rows)) if design.psu is None else pd.factorize(design.psu)[0]
        count = int(unit.max()) + 1
        if count < self.n_splits:
            kind = "rows" if design.psu is None else "PSUs"
            raise DataError(f"{label!r} has {count} {kind}, too few for {self.n_splits} folds.")
        stratum, fold = np.empty((2, count), dtype=np.intp)
        stratum[unit] = design.stratum
        shuffle = np.random.default_rng(self.random_state).permutation(count)
        fold[np.lexsort((shuffle, stratum))] = np.arange(count) % self.n_splits
        for k in range(self.n_splits):
            test = rows[fold[unit] == k]
            yield np.delete(np.arange(len(data)), test), test
