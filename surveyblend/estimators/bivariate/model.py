"""A bivariate normal parent, seen only through a sample that was selected on its two variables."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from surveyblend.core.bivariate import abc, assessment, exact
from surveyblend.core.bivariate.family import MAX_EXPONENT, Family
from surveyblend.core.bivariate.likelihood import Likelihood, log_density
from surveyblend.core.bivariate.parent import sample_moments
from surveyblend.core.bivariate.priors import Priors
from surveyblend.core.bivariate.selection import Selection, draw_values
from surveyblend.core.errors import DataError
from surveyblend.core.types import FloatArray
from surveyblend.estimators.base import Estimator, RandomState, check_choice, check_count
from surveyblend.estimators.bivariate.simulation import simulated_frame
from surveyblend.results.idata import Draws, Pointwise
from surveyblend.results.loo import pointwise_loo
from surveyblend.results.tables import draws_table, labels
from surveyblend.spec.bivariate import Favours, prior_names, read_pair, read_priors, read_selection
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.messages import listed

SIMULATIONS, MAX_SIMULATIONS, MAX_DRAWS = 40_000, 5_000_000, 200_000
SURFACE_DRAWS = 400


class WeightedBivariate(Estimator):
    """Recover a bivariate normal parent from a sample that was selected on its two variables.

    A unit is selected with the chance ``1 - (1 - a) * (1 - b)``, where ``a`` and ``b`` are its percentiles
    in the parent, raised to the powers ``gamma_x`` and ``gamma_y``. Standing out on either variable is
    enough. Selection is identified only through the parent's normality and the priors.

    Parameters
    ----------
    formula : str
        ``"x + y ~ 1"``.
    favours : pair of {"high", "low", None}
        The end of each variable that selection favours. None leaves that variable out of the weight.
    weight : callable, optional
        Your own chance of selection, from 0 to 1, in place of ``favours``. It is called on arrays. Its
        arguments are read by name: ``x`` and ``y`` get the values, ``u`` and ``v`` their percentiles in
        the parent, and any other is a parameter with an entry in ``priors``.
    priors : dict, optional
        SciPy distributions for any of ``mu_x``, ``mu_y``, ``var_x``, ``var_y``, ``rho``, ``gamma_x`` and
        ``gamma_y``. The defaults are weak and do not depend on units.
    sampler : {"exact", "abc"}
        Metropolis on the true likelihood, or approximate Bayesian computation.
    abc_method : {"smc", "rejection"}, optional
        For ABC: sequential Monte Carlo (the default), or rejection from the prior.
    simulations : int, optional
        For ABC: how many samples to simulate. The default is 40,000.
    tolerance : float, optional
        For ABC: the largest distance accepted, in standard errors of the summaries. By default the
        closest ``5 * sqrt(simulations)`` are accepted.
    progress : bool, optional
        For ABC: whether a run that lasts over a second shows a progress bar. By default it does.
    design, draws, chains, random_state
        As for every estimator. The design may name the source column only.

    Attributes
    ----------
    posterior_ : DataFrame
        The draws of all chains, with a column for each row of `summary`.
    data_ : DataFrame
        The two variables, in the rows that were used.
    priors_ : dict
        The priors, with the defaults filled in.
    converged_ : bool
        Whether the sampler can be trusted. If not, `fit` warns and ``notes_`` says why.
    diagnostics_ : Series
        For the exact sampler: ``ess``, ``r_hat``, ``acceptance``, ``thin`` and ``likelihood_error``.
        For ABC: ``ess``, ``tolerance``, ``accepted``, ``simulations`` and ``generations``.
    log_evidence_ : float
        For the exact sampler: the log marginal likelihood.
    tolerances_ : ndarray
        For ABC: the tolerance of each generation.
    abc_summaries_ : DataFrame
        For ABC: each summary statistic as observed, and over the accepted simulations.
    """

    def __init__(
        self,
        formula: str,
        *,
        favours: Favours = ("high", "high"),
        weight: Callable[..., Any] | None = None,
        priors: Mapping[str, Any] | None = None,
        sampler: str = "exact",
        abc_method: str | None = None,
        simulations: int | None = None,
        tolerance: float | None = None,
        progress: bool | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.favours = favours
        self.weight = weight
        self.priors = priors
        self.sampler = sampler
        self.abc_method = abc_method
        self.simulations = simulations
        self.tolerance = tolerance
        self.progress = progress
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _check_settings(self) -> None:
        check_choice("sampler", self.sampler, ("exact", "abc"))
        for name in ("abc_method", "simulations", "tolerance", "progress"):
            if self.sampler == "exact" and getattr(self, name) is not None:
                raise ValueError(
                    f"The exact sampler would ignore {name}. Leave it out, or set sampler='abc'."
                )
        check_choice("abc_method", self.abc_method, ("smc", "rejection", None))
        if self.simulations is not None:
            check_count("simulations", self.simulations, 2000)
        if (self.simulations or 0) > MAX_SIMULATIONS or self.draws * self.chains > MAX_DRAWS:
            raise ValueError(
                f"simulations is limited to {MAX_SIMULATIONS:,}, and draws times chains to {MAX_DRAWS:,}."
            )
        if self.tolerance is not None and not (isinstance(self.tolerance, Real) and self.tolerance > 0):
            raise ValueError(f"tolerance must be a number above 0, not {self.tolerance!r}.")

    def _fit(self, data: Data) -> None:
        self._check_settings()
        self._names, values = read_pair(data, self.formula)
        moments = sample_moments(values)
        selection = read_selection(self.favours, self.weight, prior_names(self.priors), moments)
        priors = read_priors(self.priors, selection, moments)
        self.data_, self.priors_ = pd.DataFrame(values, columns=list(self._names)), dict(priors.distributions)

        self._likelihood = Likelihood.of(selection, values)
        problem = (
            self._sample_exactly(priors) if self.sampler == "exact" else self._sample_abc(priors, data.notes)
        )
        self.converged_ = problem is None
        if problem:
            data.notes.append(problem)
            warnings.warn(problem, ConvergenceWarning, stacklevel=3)
        if overruled := listed(priors.overruled(self._pooled)):
            data.notes.append(
                f"The data conflict with the prior of {overruled}. Check its units and the model."
            )

        if isinstance(selection, Family):
            self._own = [self._names[axis] for axis in selection.axes]
            own_terms = [f"gamma[{name}]" for name in self._own]
            if (self._pooled[:, 5:] > MAX_EXPONENT / 2).any():
                data.notes.append(
                    f"An exponent is held at its limit of {MAX_EXPONENT:,.0f}: this model fits badly."
                )
        else:
            self._own = own_terms = list(selection.names)
        terms = [f"{kind}[{name}]" for kind in ("mu", "sigma") for name in self._names]
        self.posterior_ = pd.DataFrame(self._pooled, columns=labels([*terms, "rho", *own_terms]))

    def _sample_exactly(self, priors: Priors) -> str | None:
        fit = exact.sample(self._rng(), self._likelihood, priors, chains=self.chains, draws=self.draws)
        self._params, self._likelihood, self.log_evidence_ = fit.params, fit.likelihood, fit.log_evidence
        self._log_likelihood = fit.log_likelihood.ravel()
        shown = ("ess", "r_hat", "acceptance", "thin", "likelihood_error")
        self.diagnostics_ = pd.Series({name: getattr(fit, name) for name in shown}, dtype=float)
        rough = (
            f"Quadrature errs by {fit.likelihood_error:.2g} in the log likelihood, as when the weight "
            "jumps. Smooth the jump, or use sampler='abc'."
        )
        if not fit.mixed:
            return (
                f"The sampler has not mixed: the least effective sample size is {fit.ess:.0f} of "
                f"{len(self._pooled):,} draws, and the worst R-hat {fit.r_hat:.3f}. Do not rely on these "
                "results. Try more draws, or more informative priors."
            )
        if not fit.likelihood_error < 0.5:
            raise DataError(rough)
        return rough if fit.likelihood_error > 0.1 else None

    def _sample_abc(self, priors: Priors, notes: list[str]) -> str | None:
        total, quiet = self.simulations or SIMULATIONS, self.progress is not None and not self.progress
        with tqdm(total=total, unit="sample", desc="ABC", delay=1, disable=quiet) as bar:
            fit = abc.sample(
                self._rng(),
                self._selection,
                priors,
                self._likelihood.data,
                sequential=self.abc_method != "rejection",
                simulations=total,
                tolerance=self.tolerance,
                shape=(self.chains, self.draws),
                advance=bar.update,
            )
        self._params, self.tolerances_, tolerance = fit.params, fit.tolerances, fit.tolerances[-1]
        with np.errstate(all="ignore"):  # a draw of ABC can have no likelihood at all
            self._likelihood = self._likelihood.refined(self._pooled[:12])
        counts = {"accepted": fit.accepted, "simulations": total, "generations": len(fit.tolerances)}
        self.diagnostics_ = pd.Series({"ess": fit.ess, "tolerance": tolerance, **counts}, dtype=float)
        higher = [
            f"moment[{' '.join(f'{name}^{k}' for name, k in zip(self._names, order, strict=True) if k)}]"
            for order in abc.ORDERS
        ]
        columns = {
            "observed": fit.observed,
            "accepted_mean": fit.simulated[0],
            "accepted_sd": fit.simulated[1],
        }
        self.abc_summaries_ = pd.DataFrame(columns, labels([*self._moment_names, *higher], "summary"))
        notes.append(
            f"ABC accepted {fit.accepted:,} of {total:,} simulated samples, within a tolerance of "
            f"{tolerance:.2g} standard errors on the moments up to the fourth. The posterior is approximate."
        )
        if fit.abandoned:
            notes.append(f"{fit.abandoned:,} simulations selected too few units or fell outside the priors.")
        if fit.ess < 50 or (tolerance > (1.5 if fit.matched else 2) and self.tolerance is None):
            return (
                f"ABC has not converged: its tolerance is {tolerance:.2g} standard errors, and its draws are "
                f"worth {fit.ess:.0f}. Use more simulations, abc_method='smc' or sampler='exact'. If the "
                "tolerance does not fall, the model cannot reproduce the sample."
            )
        return None

    @property
    def _selection(self) -> Selection:
        return self._likelihood.selection

    @property
    def _pooled(self) -> FloatArray:
        return self._params.reshape(-1, self._params.shape[2])

    @property
    def _moment_names(self) -> list[str]:
        return [*(f"{kind}[{name}]" for kind in ("mean", "sd") for name in self._names), "correlation"]

    @cached_property
    def _log_likelihood(self) -> FloatArray:
        with np.errstate(all="ignore"):
            values = self._likelihood(self._pooled)
        if not np.isfinite(values).all():
            raise DataError(
                "Some draws of ABC give a row no chance of selection, so DIC and LOO are undefined."
            )
        return values

    def _scores(self, loo: bool) -> tuple[dict[str, float], FloatArray, FloatArray]:
        """The criteria, with LOO's pointwise scores (if asked for) and the rows that each stands for."""
        self._check_fitted()
        fitted = self._log_likelihood
        rows = assessment.Penalised.of(self._selection, self._pooled, self._likelihood.data)
        plug_in = rows.fitted(fitted)
        scores = dict(zip(("dic", "p_dic"), assessment.dic(fitted, plug_in), strict=True))
        with np.errstate(all="ignore"):  # the mean of the draws can be a parameter set with no likelihood
            at_mean = float(self._likelihood(self._pooled.mean(axis=0, keepdims=True))[0])
        scores["dic_at_mean"] = assessment.dic(fitted, at_mean)[0]
        pointwise: FloatArray = np.zeros(0)
        if loo:
            if len(fitted) < 100:
                raise ValueError("LOO needs at least 100 draws in all.")
            efficiency = min(self.diagnostics_["ess"] / len(fitted), 1.0)
            pointwise, k = pointwise_loo(rows.log_density.reshape(*self._params.shape[:2], -1), efficiency)
            elpd = rows.total(pointwise, fitted)
            scores |= {"elpd_loo": elpd, "p_loo": plug_in - elpd, "pareto_k": float(k.max())}
        return scores, pointwise, rows.counts

    @cached_property
    def dic_(self) -> float:
        """The deviance information criterion, with the posterior mean of the density plugged in."""
        return self._scores(loo=False)[0]["dic"]

    def criteria(self) -> pd.Series:
        """Measures of fit, for comparing models of the same rows.

        Returns
        -------
        pandas.Series
            ``dic`` and its effective number of parameters ``p_dic``; ``dic_at_mean``, the textbook DIC,
            which fails when the posterior is curved; and ArviZ's ``elpd_loo``, ``p_loo`` and largest
            ``pareto_k``.
        """
        return pd.Series(self._scores(loo=True)[0])

    def _summary(self, level: float) -> pd.DataFrame:
        table = draws_table(
            self.posterior_.columns, self._params, level, diagnostics="r_hat" in self.diagnostics_
        )
        return table if "ess" in table else table.assign(ess=self.diagnostics_["ess"])

    def bias(self, level: float = 0.95) -> pd.DataFrame:
        """What selection did to the means, standard deviations and correlation.

        Parameters
        ----------
        level : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            The ``estimate`` is selected minus parent. ``parent`` and ``selected`` give the two sides.
        """
        self._check_fitted()
        parent, selected = self._pooled[:, :5], assessment.selected_moments(self._selection, self._pooled)
        table = draws_table(labels(self._moment_names), (selected - parent)[None], level, diagnostics=False)
        return table.assign(parent=parent.mean(axis=0), selected=selected.mean(axis=0))

    def contributions(self, level: float = 0.95) -> pd.DataFrame:
        """Each variable's contribution to the bias.

        Parameters
        ----------
        level : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each variable. The ``estimate`` is its share of the pull of selection, and ``leads``
            the probability that it pulls harder than the other. The columns ``bias[...]`` hold its part
            in the bias of each mean, directly or through the correlation. Each sums to that bias.
        """
        self._check_fitted()
        shares, parts = assessment.contributions(self._selection, self._pooled)
        table = draws_table(labels(self._names, "variable"), shares[None], level, diagnostics=False)
        columns = {f"bias[{name}]": parts[:, :, k].mean(axis=0) for k, name in enumerate(self._names)}
        return table.assign(leads=(shares > 0.5).mean(axis=0), **columns)

    def density(self, x: ArrayLike, y: ArrayLike) -> pd.DataFrame:
        """The posterior means of the ``parent`` density, the ``selected`` density and the ``weight``.

        Parameters
        ----------
        x, y : array
            Values of the two variables, which broadcast together. The result has a row for each pair.
        """
        self._check_fitted()
        points = np.column_stack([np.ravel(values) for values in np.broadcast_arrays(x, y)]).astype(float)
        if not (points.size and np.isfinite(points).all()):
            raise DataError("x and y must hold finite numbers.")
        params = self._pooled[:: -(-len(self._pooled) // SURFACE_DRAWS)]
        values = assessment.surfaces(self._selection, params, points)
        return pd.DataFrame(values, columns=["parent", "selected", "weight"])

    def simulate(self, n: int, *, selected: bool = True, random_state: RandomState = None) -> pd.DataFrame:
        """A new sample, under one random draw from the posterior.

        Parameters
        ----------
        n : int
            The number of rows.
        selected : bool
            Whether to draw selected units, or units of the parent.
        random_state : int or numpy.random.Generator, optional
            Makes the sample repeatable.
        """
        self._check_fitted()
        rng = np.random.default_rng(random_state)
        params = rng.choice(self._pooled)
        if selected:
            return simulated_frame(self._selection, params, n, self._names, rng)
        return simulated_frame(Family((0, 0)), params[:5], n, self._names, rng)

    def _draws(self) -> Draws:
        shape, values = (*self._params.shape[:2], -1), self._likelihood.data

        def named(params: FloatArray) -> dict[str, FloatArray]:
            parent = {"mu": params[..., :2], "sigma": params[..., 2:4], "rho": params[..., 4]}
            return parent | {"gamma": params[..., 5:]} if self._own else parent

        def log_likelihood() -> dict[str, FloatArray]:
            return {"pair": log_density(self._selection, self._pooled, values).reshape(shape)}

        def predictive() -> dict[str, FloatArray]:
            new = draw_values(self._rng("predictive"), self._selection, self._pooled, len(values))
            return {name: new[..., k].reshape(shape) for k, name in enumerate(self._names)}

        prior = Priors(self.priors_).draw(self._rng("prior"), len(self._pooled))
        return Draws(
            named(self._params),
            {"mu": ["trait"], "sigma": ["trait"], "gamma": ["selector"]},
            {"trait": self._names, "selector": self._own},
            {"sampler": "exact" if "r_hat" in self.diagnostics_ else "abc", **self.diagnostics_.to_dict()},
            pointwise=Pointwise(dict(zip(self._names, values.T, strict=True)), log_likelihood, predictive),
            prior=named(prior.reshape(shape)),
        )
