"""The contract that every estimator keeps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from surveyblend.results.html import render
from surveyblend.results.idata import Draws, build_idata
from surveyblend.results.tables import check_level
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.messages import listed

RandomState = int | np.random.Generator | np.random.RandomState | None
MAX_DRAWS = 10_000_000


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {listed(choices, 12)}, not {value!r}.")


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    """What all estimators share.

    Parameters
    ----------
    formula : str
        An R-style formula. It runs as code, so never take one from an untrusted source.
    design : Design, optional
        The columns that describe the probability sample, or the only sample.
    draws, chains : int
        The number of draws in each chain, and of chains.
    random_state : int or numpy.random.Generator, optional
        Makes everything random about a fit repeatable.

    Attributes
    ----------
    samples_ : DataFrame
        For each sample, the rows given, used and dropped.
    notes_ : list of str
        Everything that the fit did to the data or assumed about them.
    """

    formula: str
    design: Design | None
    draws: int
    chains: int
    random_state: RandomState

    @abstractmethod
    def _fit(self, data: Data) -> None:
        """Check the settings, compile, call the core and set the fitted attributes."""

    @abstractmethod
    def _summary(self, level: float) -> pd.DataFrame: ...

    @abstractmethod
    def _draws(self) -> Draws: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit one frame.

        Parameters
        ----------
        X : pandas or polars DataFrame
            One sample, or several joined by `stack`. It holds the outcome too, and is left unchanged.
        y : array, optional
            Only for scikit-learn tools that pass one. It must be the formula's own outcome column.
        """
        self._forget()
        check_count("draws", self.draws)
        check_count("chains", self.chains)
        if self.draws * self.chains > MAX_DRAWS:
            raise ValueError(f"draws times chains is limited to {MAX_DRAWS:,}.")
        data = Data(X, self.design)
        if y is not None:
            check_is_outcome(data, self.formula, y)
        self._seed = int(np.random.default_rng(self.random_state).integers(2**63))
        try:
            self._fit(data)
        except BaseException:
            self._forget()
            raise
        self._rows = {k: (np.count_nonzero(data.mask(k)), data.used.get(k, 0)) for k in data.labels}
        unused = [f"The sample {label!r} was not used." for label in data.labels if label not in data.used]
        self.notes_ = list(dict.fromkeys([*data.notes, *unused]))
        return self

    def _forget(self) -> None:
        """Remove all that an earlier fit left. scikit-learn keeps attributes of its own on an estimator."""
        kept = {*self._get_param_names(), "_metadata_request", "_parent_callback_ctx"}
        for name in [name for name in vars(self) if name not in kept and not name.startswith("_sk")]:
            delattr(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return "notes_" in vars(self)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _rng(self, purpose: str = "fit") -> np.random.Generator:
        """A generator that depends on the fit and the purpose alone, not on what was called before."""
        return np.random.default_rng([self._seed, *purpose.encode()])

    @property
    def samples_(self) -> pd.DataFrame:
        self._check_fitted()
        rows = [(size, used, size - used) for size, used in self._rows.values()]
        return pd.DataFrame(rows, pd.Index(list(self._rows), name="sample"), ["rows", "used", "dropped"])

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The main table: ``estimate``, ``sd``, ``lower`` and ``upper``, then the method's own columns.

        Parameters
        ----------
        level : float
            The probability of the intervals.
        """
        self._check_fitted()
        check_level(level)
        return self._summary(level)

    def to_idata(self, pointwise: bool | None = None) -> Any:
        """The draws as ArviZ's result type: ``InferenceData`` under 0.23, ``xarray.DataTree`` under 1.x.

        Parameters
        ----------
        pointwise : bool, optional
            Whether a model with a likelihood adds ``log_likelihood`` and ``posterior_predictive``. By
            default it does where draws times rows are at most 8 million.
        """
        self._check_fitted()
        attrs = {"estimator": type(self).__name__, "formula": self.formula, "design": self.design}
        return build_idata(self._draws(), {**attrs, "notes": "\n".join(self.notes_) or None}, pointwise)

    @property
    def idata_(self) -> Any:
        """`to_idata` with its defaults, built at first use and then kept."""
        if "_idata" not in vars(self):
            self._idata = self.to_idata()
        return self._idata

    def __dir__(self) -> list[str]:
        # scikit-learn's own version reads every attribute, which would build all that is lazy.
        return list(object.__dir__(self))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_idata"}

    def _repr_html_(self) -> str:
        if not self.__sklearn_is_fitted__():
            return render(type(self).__name__, {"Not fitted": self}, [], [])
        facts = {"Formula": self.formula, "Design": self.design or "none"}
        return render(type(self).__name__, facts, [self.samples_, self.summary()], self.notes_)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}


def check_is_outcome(data: Data, formula: str, y: Any) -> None:
    given = pd.Series(np.ravel(y), dtype=object)
    for outcome in data.formula(formula).outcomes:
        own = data.series(outcome.variables[0]).reset_index(drop=True).astype(object)
        if own.isna().equals(given.isna()) and own.dropna().eq(given.dropna()).all():
            return
    raise ValueError(
        "y is not the formula's outcome, and would be ignored. Put the outcome in X and call fit(X)."
    )
