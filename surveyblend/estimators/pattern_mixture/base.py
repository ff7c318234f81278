"""What the pattern-mixture estimators share: one fit for each group and outcome, and their tables."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from surveyblend.core.distributions import quantile, support
from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.families import GAUSSIAN, PROBIT, Binary
from surveyblend.core.matrix import Matrix
from surveyblend.core.pattern_mixture.model import LEAST_INSIDE, Mixture, Parameters
from surveyblend.core.pattern_mixture.proxy import fit_linear, fit_probit
from surveyblend.core.types import FloatArray
from surveyblend.estimators.base import Estimator
from surveyblend.results.idata import Draws, Pointwise
from surveyblend.results.tables import check_level, draws_table
from surveyblend.results.tipping import TippingPoint
from surveyblend.spec.data import Data
from surveyblend.spec.formula import Formula
from surveyblend.spec.outcome import Outcome, read_outcome
from surveyblend.spec.pattern_groups import Group, Selected
from surveyblend.spec.population import Population

Populations = Population | Mapping[Any, Population] | None
Prior = Callable[[FloatArray], FloatArray]
Measure = Callable[[Mixture, Parameters, float], FloatArray]
SHOWN_FAILURES = 5


class Fit(NamedTuple):
    """One outcome in one group. The draws are those of the posterior, with chains end to end."""

    mixture: Mixture
    parameters: Parameters
    phi: FloatArray
    coef: FloatArray
    sigma: FloatArray
    X: Matrix
    y: FloatArray

    @property
    def population(self) -> FloatArray:
        return self.mixture.population(self.parameters, self.phi)

    def pointwise(self, rng: np.random.Generator | None) -> FloatArray:
        """Each row's log likelihood at each draw, or with ``rng`` a simulated outcome."""
        family, eta = PROBIT if self.mixture.binary else GAUSSIAN, (self.X @ self.coef.T).T
        sd = self.sigma[:, None]
        return family.log_likelihood(self.y, eta, sd) if rng is None else family.sample(rng, eta, sd)


class PatternMixture(Estimator):
    """The base of `ProxyPatternMixture` and `PatternMixtureRegression`."""

    phi: Any
    population: Populations
    by: str | Sequence[str] | None
    _estimand: ClassVar[str]
    _measures: ClassVar[dict[str, Measure]]

    @abstractmethod
    def _compile(self, data: Data) -> tuple[Formula, Formula | None, str]:
        """The outcome's regression on everything, the regression of interest if any, and the family."""

    def _fit(self, data: Data) -> None:
        prior = _quantile_function(self.phi)
        formula, regression, family = self._compile(data)
        if not formula.outcomes:
            raise FormulaError(f"{self.formula!r} needs an outcome on its left side.")
        selected = Selected(data, formula, regression, self.population, self.by)
        outcomes = [read_outcome(data, expression, family, selected.rows) for expression in formula.outcomes]
        self._by, self._terms = selected.by, selected.terms
        self._outcomes = [outcome.name for outcome in outcomes]
        self._keys: list[tuple[Any, ...]] = []
        self._fits: list[Fit] = []
        failures: list[tuple[str, DataError]] = []
        for group in selected.groups():
            self._keys.append(group.key)
            for outcome in outcomes:
                try:
                    self._fits.append(self._fit_one(data, selected, group, outcome, prior))
                except DataError as error:
                    failures.append((outcome.name, error))
        if failures:
            reasons = list({str(error): f"For {name!r}: {error}" for name, error in failures[::-1]}.values())[
                ::-1
            ]
            more = [f"{len(reasons) - SHOWN_FAILURES:,} more fits failed."] * (len(reasons) > SHOWN_FAILURES)
            raise type(failures[0][1])("\n".join(reasons[:SHOWN_FAILURES] + more))
        answered = selected.rows[np.any([~np.isnan(o.values)[selected.rows] for o in outcomes], axis=0)]
        counts = dict(zip(data.labels, data.source.counts(answered).tolist(), strict=True))
        data.used.update({label: counts[label] for label in selected.labels})

    def _fit_one(self, data: Data, selected: Selected, group: Group, outcome: Outcome, prior: Prior) -> Fit:
        sample = selected.answered(group, outcome.name, outcome.values)
        target, rng = selected.target(group.key, sample), self._rng(f"fit {len(self._fits)}")
        X = replace(sample.X)  # what the fit expands and keeps is freed with this copy
        if isinstance(outcome.family, Binary):
            mixture, coef, sigma = fit_probit(rng, X, sample.y, target, (self.chains, self.draws))
        else:
            q, size = max(len(self._terms), 1), self.chains * self.draws
            mixture, coef, sigma = fit_linear(rng, X, sample.y, target, q, size)
        chosen, phi = mixture.posterior(rng, lambda size: prior(rng.random(size)), X.label)
        if mixture.max_phi < 1:
            data.notes.append(
                f"For {outcome.name!r} in {X.label}, phi above {mixture.max_phi:.2f} implies a negative "
                "variance among the non-selected. The posterior leaves out such draws."
            )
        parameters = mixture.draws.take(chosen)
        return Fit(mixture, parameters, phi, coef[chosen], sigma[chosen], replace(X), sample.y)

    def _index(self, phi: FloatArray | None = None) -> pd.Index:
        """The labels of a table's rows. A lone outcome is named only where nothing else would be."""
        parts: list[tuple[Sequence[str], Sequence[tuple[Any, ...]]]] = [(self._by, self._keys)]
        if phi is not None:
            parts.insert(0, (["phi"], [(value,) for value in phi.tolist()]))
        if len(self._outcomes) > 1 or (phi is None and not self._terms):
            parts.append((["outcome"], [(name,) for name in self._outcomes]))
        if self._terms:
            parts.append((["term"], [(name,) for name in self._terms]))
        rows: list[tuple[Any, ...]] = [()]
        for _, labels in parts:
            rows = [row + label for row in rows for label in labels]
        names = [name for level_names, _ in parts for name in level_names]
        if len(names) == 1:
            return pd.Index([row[0] for row in rows], name=names[0])
        codes, levels = zip(
            *(pd.factorize(pd.Index(list(level))) for level in zip(*rows, strict=True)), strict=True
        )
        return pd.MultiIndex(levels, codes, names=names)  # levels in the order given, for unstack and plots

    def _summary(self, level: float) -> pd.DataFrame:
        draws = np.hstack([fit.population for fit in self._fits]).reshape(self._shape(-1))
        table = draws_table(self._index(), draws, level, median=True)
        table["observed"] = np.concatenate([fit.mixture.observed for fit in self._fits])
        table["bias"] = table["observed"] - table["estimate"]
        tails = [0.5, (1 - level) / 2, (1 + level) / 2]
        own = [[*np.quantile(fit.parameters.rho, tails), fit.mixture.max_phi] for fit in self._fits]
        each = len(table) // len(self._fits)
        table[["rho", "rho_lower", "rho_upper", "max_phi"]] = np.repeat(own, each, axis=0)
        return table.assign(n=np.repeat([len(fit.y) for fit in self._fits], each))

    def _shape(self, *rest: int) -> tuple[int, ...]:
        return (self.chains, self.draws, *rest)

    def sensitivity(self, phi: Any = (0.0, 0.5, 1.0), level: float = 0.95) -> pd.DataFrame:
        """The estimate and its bias at fixed values of phi, whatever the fit's own ``phi`` was.

        Parameters
        ----------
        phi : float or list of float
            From 0 (selection depends on the covariates alone) to 1 (on the outcome alone).
        level : float
            The probability of the intervals.

        Returns
        -------
        DataFrame
            Indexed by phi, then by group, outcome and term where they vary. ``estimate`` is the
            maximum-likelihood estimate for the population, and ``sd``, ``lower`` and ``upper`` come from
            the posterior at that phi. ``bias`` is the sample's value less the population's: MUBP for a
            proportion. A mean also has ``smub`` and ``smab``, and a coefficient has ``difference``
            (selected less non-selected). Each has an interval, as ``bias_lower`` and ``bias_upper``.
            ``outside`` is the share of draws left out because they imply a negative variance. Where the
            estimate itself does, it is NaN and a warning says so. Intervals need 5% of the draws.
        """
        self._check_fitted()
        check_level(level)
        grid = np.atleast_1d(phi)
        if (
            grid.ndim > 1
            or not grid.size
            or grid.dtype.kind not in "iuf"
            or not ((grid >= 0) & (grid <= 1)).all()
        ):
            raise ValueError(f"phi must be one or more numbers from 0 to 1, not {phi!r}.")
        grid = grid.astype(float)
        rows = [self._at(fit.mixture, value, level) for value in grid for fit in self._fits]
        table = pd.DataFrame(
            {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}, self._index(grid)
        )
        if table["estimate"].isna().any():
            limit = min(fit.mixture.max_phi for fit in self._fits)
            warnings.warn(
                f"phi above {limit:.3f} implies a negative variance among the non-selected, so there is no "
                "estimate for it. The summary's max_phi gives each row's limit.",
                stacklevel=2,
            )
        return table

    def _at(self, mixture: Mixture, phi: float, level: float) -> dict[str, FloatArray]:
        columns = {}
        for name, measure in {"estimate": Mixture.population, **self._measures}.items():
            estimate, draws = measure(mixture, mixture.estimate, phi)[0], measure(mixture, mixture.draws, phi)
            draws = draws[~np.isnan(draws[:, 0])]
            if len(draws) < LEAST_INSIDE * self.chains * self.draws:
                draws = np.full((1, len(estimate)), np.nan)
            columns[name], prefix = estimate, "" if name == "estimate" else f"{name}_"
            if not prefix:
                columns["sd"] = draws.std(axis=0)
            tails = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
            columns[f"{prefix}lower"], columns[f"{prefix}upper"] = tails
        return {**columns, "outside": np.full(len(estimate), mixture.outside(phi))}

    def tipping_point(self, value: float) -> TippingPoint | pd.DataFrame:
        """The least phi at which the maximum-likelihood estimate equals a value.

        Parameters
        ----------
        value : float
            Such as 0.5 for a majority, or 0 for the sign of a coefficient.

        Returns
        -------
        TippingPoint or DataFrame
            For a single estimate, a float that prints as a sentence, and is NaN if no phi gets there. For
            several, the columns ``phi`` and ``statement`` on the rows of `summary`.
        """
        self._check_fitted()
        if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ValueError(f"value must be a finite number, not {value!r}.")
        if all(fit.mixture.binary for fit in self._fits) and not 0 <= float(value) <= 1:
            raise ValueError(f"value is a proportion, such as 0.5, and cannot be {value!r}.")
        points = [
            TippingPoint.of(mixture.crossing(term, value), value, path, mixture.max_phi)
            for mixture in (fit.mixture for fit in self._fits)
            for term, path in enumerate(mixture.population(mixture.estimate, mixture.reach()).T)
        ]
        if len(points) == 1:
            return points[0]
        columns = {"phi": list(map(float, points)), "statement": [point.statement for point in points]}
        return pd.DataFrame(columns, self._index())

    def _draws(self) -> Draws:
        coords: dict[str, Sequence[Any]] = {}
        if self._by:
            coords["group"] = [key[0] if len(key) == 1 else ", ".join(map(str, key)) for key in self._keys]
        if len(self._outcomes) > 1:
            coords["outcome"] = self._outcomes
        dims = dict.fromkeys(["rho", "phi"], tuple(coords))
        if self._terms:
            coords["term"] = self._terms
        dims |= dict.fromkeys([self._estimand, "bias"], tuple(coords))
        values: dict[str, list[Any]] = {
            self._estimand: [fit.population for fit in self._fits],
            "bias": [fit.mixture.observed - fit.population for fit in self._fits],
            "rho": [fit.parameters.rho for fit in self._fits],
            "phi": [fit.phi for fit in self._fits],
        }
        posterior = {
            name: np.stack(arrays, axis=1).reshape(self._shape(*(len(coords[dim]) for dim in dims[name])))
            for name, arrays in values.items()
        }
        return Draws(posterior, dims, coords, pointwise=self._pointwise())

    def _pointwise(self) -> Pointwise | None:
        """The regression among the selected, group after group, if all outcomes have the same rows."""
        fits = {name: self._fits[k :: len(self._outcomes)] for k, name in enumerate(self._outcomes)}
        first = fits[self._outcomes[0]]
        if not all(
            np.array_equal(a.X.rows, b.X.rows)
            for own in fits.values()
            for a, b in zip(own, first, strict=True)
            if own is not first
        ):
            return None

        def draw(rng: np.random.Generator | None) -> dict[str, FloatArray]:
            return {
                name: np.hstack([fit.pointwise(rng) for fit in own]).reshape(self._shape(-1))
                for name, own in fits.items()
            }

        observed = {name: np.concatenate([fit.y for fit in own]) for name, own in fits.items()}
        return Pointwise(observed, lambda: draw(None), lambda: draw(self._rng("predictive")))


def _quantile_function(phi: Any) -> Prior:
    """The prior of phi, as a function of uniform draws."""
    if isinstance(phi, str) and phi == "uniform":
        return lambda uniform: uniform
    if isinstance(phi, Real) and not isinstance(phi, bool) and 0 <= float(phi) <= 1:
        return lambda uniform: np.full(len(uniform), float(phi))
    if (ends := support(phi, continuous=False)) and 0 <= ends[0] <= ends[1] <= 1:
        return lambda uniform: quantile(phi, uniform)
    raise ValueError(
        "phi must be 'uniform', a number from 0 to 1, or a SciPy distribution within that range, "
        f"such as scipy.stats.beta(2, 2), not {phi!r}. For several fixed values, call sensitivity."
    )
