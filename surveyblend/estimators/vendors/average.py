"""Averages of the regressions that several vendors' samples give."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.errors import DataError
from surveyblend.core.types import FloatArray
from surveyblend.core.vendors.fits import Reference
from surveyblend.core.vendors.intervals import Average
from surveyblend.core.vendors.weights import VendorLasso, equal_weights
from surveyblend.estimators.base import RandomState, check_count
from surveyblend.estimators.prediction import Regression, interval_table, predict_mean
from surveyblend.estimators.vendors import fitting
from surveyblend.estimators.vendors.fitting import LASSO_METHODS, METHODS
from surveyblend.estimators.vendors.subsets import SubsetTables
from surveyblend.results.idata import Draws
from surveyblend.results.tables import check_level, critical_value, labels, t_table, table
from surveyblend.spec.costs import read_costs
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.messages import listed
from surveyblend.spec.model import compile_model, encode_new
from surveyblend.spec.population import Population

MAX_REPLICATES = 100_000


class VendorAverage(Regression):
    """Fit one regression to each vendor's sample, and average the coefficients.

    Every sample but the probability sample is a vendor. The intervals carry sampling error and the
    vendors' biases. `summary` adds ``df``; ``sampling_sd``, the part of ``sd`` that sampling alone
    explains; ``vendor_sd``, the standard deviation of the vendors' coefficients; and, with a
    probability sample, its own estimate as ``reference``.

    Parameters
    ----------
    formula : str
        ``"y ~ x1 + x2"``. It may hold an ``offset(...)``.
    family : {"gaussian", "binomial", "poisson"}
        The outcome's distribution, with the identity, logit or log link.
    method : {"simple", "cost", "lasso", "lasso_select"}
        Equal weights; weights in proportion to cost; the LASSO's weights; or equal weights on the
        vendors that the LASSO selects. The last two need a probability sample.
    costs : dict or Series, optional
        Each vendor's price. One that is left out, missing or zero gets the mean of the others.
    penalty : {"min", "1se", "cp"} or float
        The LASSO's penalty: the best in cross-validation, the largest within one standard error of that,
        the best by Mallows' Cp (which allows for the reference's noise), or twice glmnet's ``lambda``.
    folds : int or str
        The number of folds of the probability sample, or a column that names them. PSUs are kept whole.
    scale : {"link", "response"}
        Where the LASSO compares binomial and Poisson models. ``"link"`` is the scale on which its weights
        are applied. ``"response"`` is the published choice, and can be worse than no weighting.
    population : Population, optional
        The covariates over which `means` averages, in place of the probability sample's.
    design, draws, chains, random_state
        As for every estimator. Without a ``random_state`` the folds are the same in every fit.

    Attributes
    ----------
    coef_ : Series
        The averaged coefficients, by term.
    vendor_coef_ : DataFrame
        Each vendor's coefficients, with a row for each vendor.
    vendor_weights_, costs_ : Series
        By vendor. Costs are NaN if none were given.
    rrmse_, rmse_, crossfit_rrmse_, crossfit_rmse_ : float
        The average's errors, as in `errors`. NaN without a probability sample.
    penalty_ : float
        The penalty used by a LASSO method.
    cross_validation_ : DataFrame
        Where cross-validation chose it, the held-out ``mse`` and its ``se`` at each penalty.
    """

    def __init__(
        self,
        formula: str,
        *,
        family: str = "gaussian",
        method: str = "simple",
        costs: Mapping[str, float | None] | pd.Series | None = None,
        penalty: str | float = "min",
        folds: int | str = 10,
        scale: str = "link",
        population: Population | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.method = method
        self.costs = costs
        self.penalty = penalty
        self.folds = folds
        self.scale = scale
        self.population = population
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _fit(self, data: Data) -> None:
        fitting.check_settings(self.get_params(deep=False))
        names = fitting.vendor_names(data)
        self._method, self._learned = self.method, self.method in LASSO_METHODS
        if self._learned:
            data.require_probability()
        costs = np.nan if self.costs is None else read_costs(self.costs, names, data.notes)
        self.costs_ = pd.Series(costs, labels(names, "vendor"), name="cost")
        model = compile_model(data, self.formula, self.family, offset=True)
        terms = self._remember(model, model.samples[data.probability or min(names)])

        # The core sees the vendors sorted by name, so their order cannot affect even the last digit.
        ordered = sorted(names)
        self._shown = np.array([ordered.index(name) for name in names])
        vendors, reference = fitting.fit_vendors(model, ordered, data.notes), None
        if data.probability:
            sample = model.samples[data.probability]
            sample = sample.where(sample.design.weights > 0)
            reference = fitting.fit_reference(sample, model, data.notes)
            self._probability = sample.label
            seed = 0 if self.random_state is None else self._seed
            folds = fitting.read_folds(data, self.folds, sample, reference, seed)
            penalty = self.penalty if isinstance(self.penalty, str) else float(self.penalty)
            self._lasso = VendorLasso(vendors, reference, folds, penalty, self.scale == "link")
        else:
            data.notes.append(
                "With no probability sample there is no RRMSE, and a bias shared by all vendors goes unseen."
            )
        fitting.check_enough_vendors(vendors, reference, ordered)
        self._population = None
        if self.population is not None:
            self._population = fitting.population_rows(self.population, model, data)
        if self._learned:
            self._report_lasso()

        self._average = Average(vendors, reference, self._weights(self.method), self._learned)
        self.coef_ = pd.Series(self._average.coef, terms, name="estimate")
        self.vendor_coef_ = pd.DataFrame(vendors.coef[self._shown], self.costs_.index, terms)
        self.vendor_weights_ = pd.Series(self._average.weights[self._shown], self.costs_.index, name="weight")
        self._unit = abs(reference.mean_fitted) if reference and not reference.near_zero else np.nan
        self.rmse_ = float(np.sqrt(reference.errors(self._average.coef[None])[0])) if reference else np.nan
        self.rrmse_ = self.rmse_ / self._unit
        self._terms = self._average.terms()
        if (contradicted := self._terms.contradicted).any():
            data.notes.append(
                f"The probability sample contradicts the average on {listed(terms[contradicted])}. The "
                "vendors may share a bias, which the intervals allow for and the estimates do not."
            )

    def _report_lasso(self) -> None:
        weights, penalty, largest, validation = self._lasso.solution
        if not weights.any():
            advice = f"Set a penalty below {largest[0]:.6g}, or use" if largest[0] > 0 else "Use"
            raise DataError(
                f"The LASSO selected no vendor, so has nothing to average. {advice} method='simple'."
            )
        self.penalty_ = float(penalty[0])
        if validation:
            columns = {"mse": validation.error[0], "se": validation.standard_error[0]}
            self.cross_validation_ = pd.DataFrame(columns, pd.Index(validation.penalties[0], name="penalty"))

    def _weights(self, method: str) -> FloatArray:
        if method in LASSO_METHODS:
            weights = self._lasso.solution.weights[0]
            return weights if method == "lasso" else equal_weights(weights)
        shares = (
            self.costs_.to_numpy()[self._shown.argsort()] if method == "cost" else np.ones(len(self._shown))
        )
        return np.asarray(shares / shares.sum())

    def _summary(self, level: float) -> pd.DataFrame:
        terms = self._terms
        own = {"df": terms.df, "sampling_sd": terms.sampling_sd, "vendor_sd": terms.vendor_sd}
        if self._average.reference:
            own["reference"] = terms.reference
        return t_table(self.coef_.index, terms.estimate, terms.sd, level, terms.df, **own)

    def _draws(self) -> Draws:
        beta = self._average.draw(self._rng("draws"), (self.chains, self.draws))
        attrs = {"draws_are": "sampling distribution, widened by the vendors' biases", "method": self._method}
        return Draws({"beta": beta}, {"beta": ["term"]}, {"term": self.coef_.index}, attrs, design_based=True)

    def predict(self, X: Any, level: float | None = None) -> pd.Series | pd.DataFrame:
        """The expected outcome of each row, or NaN where a covariate is missing.

        Parameters
        ----------
        X : pandas or polars DataFrame
            The covariates.
        level : float, optional
            If given, the result is a table with a standard error and an interval at that level.
        """
        self._check_fitted()
        family = self._family
        if level is None:
            return predict_mean(self._encoder, family, self._average.coef, X)
        new = encode_new(self._encoder, X)
        linear = self._average.linear(new.X)
        eta = linear.estimate if new.offset is None else linear.estimate + new.offset
        return interval_table(new, family, eta, linear.sd, critical_value(level, linear.df))

    def _require_reference(self, purpose: str) -> Reference:
        self._check_fitted()
        if self._average.reference is None:
            raise DataError(
                f"{purpose} needs a probability sample. Add one with stack(probability=..., ...)."
            )
        return self._average.reference

    @cached_property
    def crossfit_rmse_(self) -> float:
        self._check_fitted()
        if not self._learned:
            return self.rmse_
        return float(np.sqrt(self._lasso.crossfit_error(equal=self._method == "lasso_select")))

    @property
    def crossfit_rrmse_(self) -> float:
        return self.crossfit_rmse_ / self._unit

    def _errors(self, rmse: FloatArray, crossfit: FloatArray) -> dict[str, FloatArray]:
        relative = {"rrmse": rmse / self._unit, "crossfit_rrmse": crossfit / self._unit}
        return {**relative, "rmse": rmse, "crossfit_rmse": crossfit}

    def errors(self) -> pd.DataFrame:
        """How far each vendor's fitted values, and the average's, lie from the probability sample's.

        Returns
        -------
        DataFrame
            A row for each vendor and one for ``"average"``, with ``weight``, ``cost``, ``rrmse``,
            ``crossfit_rrmse``, ``rmse`` and ``crossfit_rmse``. The RRMSE is the RMSE over the mean fitted
            value, and NaN where that is near zero. Cross-fitting scores weights on rows that did not
            choose them, so it changes only the figures of a LASSO average.
        """
        each = np.sqrt(self._require_reference("An error").errors(self.vendor_coef_.to_numpy()))
        weights, costs = self.vendor_weights_.to_numpy(), self.costs_.to_numpy()
        columns = {
            "weight": np.append(weights, weights.sum()),
            "cost": np.append(costs, costs[weights != 0].sum()),
            **self._errors(np.append(each, self.rmse_), np.append(each, self.crossfit_rmse_)),
        }
        return pd.DataFrame(columns, labels([*self.costs_.index, "average"], "vendor"))

    def compare(self) -> pd.DataFrame:
        """The errors of all four methods on these data, whichever was fitted.

        Returns
        -------
        DataFrame
            A row for each method (``"cost"`` only with costs): its number of ``vendors``, the errors of
            `errors`, and ``ratio`` and ``crossfit_ratio``, its error over the simple average's. A LASSO
            that selects nobody has no errors.
        """
        reference = self._require_reference("A comparison of the methods")
        methods = [method for method in METHODS if method != "cost" or self.costs_.notna().all()]
        weights = np.array([self._weights(method) for method in methods])
        mse = reference.errors(weights @ self._average.vendors.coef)
        crossfit = np.append(mse[:-2], [self._lasso.crossfit_error(equal) for equal in (False, True)])
        used = np.count_nonzero(weights, axis=1)
        rmse, crossfit = np.sqrt(np.where(used > 0, [mse, crossfit], np.nan))
        result = pd.DataFrame({"vendors": used, **self._errors(rmse, crossfit)}, labels(methods, "method"))
        return result.assign(ratio=result["rmse"] / rmse[0], crossfit_ratio=result["crossfit_rmse"] / rmse[0])

    @cached_property
    def _subset_tables(self) -> SubsetTables:
        scorer = self._require_reference("The error of a subset").scorer(self.vendor_coef_.to_numpy())
        return SubsetTables(scorer, tuple(self.costs_.index), self.costs_.to_numpy(), self._unit)

    @cached_property
    def _scored(self) -> pd.DataFrame:
        return self._subset_tables.score(self._rng("subsets"), None)

    def _subsets(self, samples: int | None) -> pd.DataFrame:
        return self._scored if samples is None else self._subset_tables.score(self._rng("subsets"), samples)

    def subsets(self, budget: float | None = None, samples: int | None = None) -> pd.DataFrame:
        """The error and cost of the simple average of every combination of vendors, the best first.

        Parameters
        ----------
        budget : float, optional
            Keep only the subsets that cost no more than this.
        samples : int, optional
            Score this many random subsets, spread over the sizes. By default all are scored for up to 20
            vendors, and 100,000 beyond that.

        Returns
        -------
        DataFrame
            ``vendors`` (a tuple of names), ``size``, ``cost``, ``rrmse`` and ``rmse``. ``worst`` marks the
            worst subset of each size, affordable or not. ``represents`` is the number of subsets that a
            row stands for, which is 1 unless its size was sampled.
        """
        scored = self._subsets(samples)
        return scored.copy() if budget is None else self._subset_tables.affordable(scored, budget)

    def worst_case(self, samples: int | None = None) -> pd.DataFrame:
        """The worst row of `subsets` at each size: the risk of buying that many vendors blind.

        Parameters
        ----------
        samples : int, optional
            As in `subsets`. Where ``represents`` exceeds 1, a subset that was not drawn may be worse.
        """
        scored = self._subsets(samples)
        return scored[scored["worst"]].drop(columns="worst").set_index("size").sort_index()

    def best_subset(self, budget: float | None = None, samples: int | None = None) -> pd.Series:
        """The subset with the least error: its ``vendors``, ``size``, ``cost``, ``rrmse`` and ``rmse``.

        Parameters
        ----------
        budget, samples
            As in `subsets`. The best of a sample is improved by a local search, but may not be optimal.
        """
        return self._subset_tables.best(self._subsets(samples), budget)

    @cached_property
    def _bootstraps(self) -> dict[int, FloatArray]:
        return {}

    def bootstrap(self, replicates: int = 500, level: float = 0.95) -> pd.DataFrame:
        """How often the LASSO selects each vendor, and how its weight varies, when every sample is redrawn.

        Parameters
        ----------
        replicates : int
            The number of times that every model is refitted and the penalty chosen again.
        level : float
            The share of the replicates between ``lower`` and ``upper``.

        Returns
        -------
        DataFrame
            By vendor: the fitted ``weight``, the share of replicates in which it is ``selected``, and the
            ``mean``, ``sd``, ``lower`` and ``upper`` of its weight.
        """
        self._check_fitted()
        if not self._learned:
            raise ValueError(f"The weights of method={self._method!r} are fixed. Bootstrap a LASSO method.")
        check_level(level)
        check_count("replicates", replicates, 2)
        if replicates > MAX_REPLICATES:
            raise ValueError(f"replicates is limited to {MAX_REPLICATES:,}.")
        if replicates not in self._bootstraps:
            self._bootstraps[replicates] = self._lasso.bootstrap(self._rng("bootstrap"), replicates)
        weights = self._bootstraps[replicates][:, self._shown]
        weights = weights if self._method == "lasso" else equal_weights(weights)
        lower, upper = np.quantile(weights, [(1 - level) / 2, (1 + level) / 2], axis=0)
        spread = {
            "mean": weights.mean(axis=0),
            "sd": weights.std(axis=0, ddof=1),
            "lower": lower,
            "upper": upper,
        }
        return self.vendor_weights_.to_frame().assign(selected=(weights != 0).mean(axis=0), **spread)

    def means(self, level: float = 0.95) -> pd.DataFrame:
        """The population mean that each vendor's model implies, and the average's.

        Fitted values are averaged over ``population``, or else over the weighted probability sample.

        Parameters
        ----------
        level : float
            The probability of the intervals. A single vendor's carries sampling error alone.

        Returns
        -------
        DataFrame
            A row for each vendor, for ``"average"`` and for the probability sample if there is one:
            ``estimate``, ``sd``, ``lower``, ``upper``, and a vendor's own ``unadjusted`` mean.
        """
        self._check_fitted()
        check_level(level)
        if self._population is None:
            self._require_reference("Without population=, an implied mean")
        means, reference = self._average.means(self._population), self._average.reference
        names = [*self.costs_.index, "average", *([self._probability] if reference else [])]
        rows = np.append(self._shown, np.arange(len(self._shown), len(names)))
        unadjusted = np.full(len(names), np.nan)
        unadjusted[: len(self._shown)] = [sample.y.mean() for sample in self._average.vendors.samples]
        margin = means.margin(level)
        columns = (means.estimate, means.sd, means.estimate - margin, means.estimate + margin)
        return table(labels(names, "vendor"), *(c[rows] for c in columns), unadjusted=unadjusted[rows])
