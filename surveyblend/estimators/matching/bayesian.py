"""Bayesian statistical matching of two numeric outcomes."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.distributions import support
from surveyblend.core.errors import DataError, FormulaError
from surveyblend.core.geweke import geweke
from surveyblend.core.matching import fusion_posterior as fusion
from surveyblend.core.matching.fusion import PartialPrior, Summary
from surveyblend.core.types import FloatArray
from surveyblend.estimators.base import RandomState, check_choice, check_count
from surveyblend.estimators.matching.base import Matcher, regress, with_numbers
from surveyblend.estimators.matching.files import numeric_outcomes
from surveyblend.results.idata import Draws, Pointwise
from surveyblend.results.tables import draws_table, labels
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.model import encode_new

MOST_LINKED_TERMS = 150
MOST_COEFFICIENTS = 50_000_000  # draws times terms
SPARE_ROWS = 3  # the posterior has no variance with fewer residual degrees of freedom
STRAY_MASS = 0.01


def _read_prior(value: Any, notes: list[str]) -> PartialPrior:
    if isinstance(value, str) and value == "uniform":
        return PartialPrior()
    if isinstance(value, Real) and not isinstance(value, bool) and -1 <= float(value) <= 1:
        return PartialPrior(float(value), float(value))
    if not (ends := support(value)):
        raise ValueError(
            "partial_correlation must be 'uniform', a number from -1 to 1, or a continuous SciPy "
            f"distribution such as scipy.stats.uniform(0, 0.5), not {value!r}."
        )
    stray = float(value.cdf(-1) + 1 - value.cdf(1))
    if not stray <= STRAY_MASS:
        raise ValueError(
            f"partial_correlation puts {stray:.1%} of its mass outside -1 to 1. Use a distribution within "
            "that range, such as scipy.stats.truncnorm or scipy.stats.beta(a, b, loc=-1, scale=2)."
        )
    if stray > 1e-9:
        notes.append(
            f"The prior of the partial correlation was cut at -1 and 1, which removed {stray:.2g} of it."
        )
    lower, upper = np.clip(ends, -1, 1).tolist()
    return PartialPrior(lower, upper, value)


class BayesianMatching(Matcher):
    """Fuse two files under a normal model, and carry what they cannot tell into every result.

    The files identify how each outcome depends on the common variables, but not the outcomes' partial
    correlation given those. It keeps its prior, unless some rows have both outcomes. `transform` fills gaps
    with posterior means, and `impute` gives completed files for `pool`.

    Parameters
    ----------
    formula : str
        ``"y + z ~ x1 + x2"``: two numeric columns, and the common variables.
    prior : {"noninformative", "shrinkage"}
        The default is flat in the coefficients and the log residual standard deviations, whose posterior it
        widens if the residuals have heavy tails. ``"shrinkage"`` is Bae and Kim's, for one numeric common
        variable: 1 / (1 + σ²)² for each standardised variance, and uniform correlations.
    partial_correlation : "uniform", float or SciPy distribution
        The prior of the partial correlation. 0 is conditional independence.
    design : Design, optional
        Its columns describe every file that has them. Each file counts as its effective sample size.
    draws, chains, random_state
        As for every estimator.

    Attributes
    ----------
    bounds_ : (lower, upper)
        The correlations of the two outcomes that the common variables allow, at the least-squares estimates.
    coef_ : DataFrame
        The posterior mean coefficients, by term and outcome.
    """

    def __init__(
        self,
        formula: str,
        *,
        prior: str = "noninformative",
        partial_correlation: Any = "uniform",
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.prior = prior
        self.partial_correlation = partial_correlation
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _fit(self, data: Data) -> None:
        check_choice("prior", self.prior, ("noninformative", "shrinkage"))
        self._prior = _read_prior(self.partial_correlation, data.notes)
        formula, rows, files = self._read(data, outcomes=2)
        counts = files.weights.copy()
        if data.design.columns:
            effects = files.design_effects(numeric_outcomes(data, self._outcomes)[rows])
            for label, at, effect in zip(data.labels, files.positions, effects, strict=True):
                counts[at] /= effect
                data.notes.append(f"Under its design, {label!r} counts as {counts[at].sum():,.0f} rows.")
        self._encoder, X, outcomes, coef = regress(data, formula, rows, counts, SPARE_ROWS)
        self._X, self._observed, self._counts = X, outcomes, counts
        summary = Summary.of(X, outcomes, counts, coef)
        self._linked = summary.linked
        self._check(summary, data.notes)
        units = summary.standard_deviations(outcomes, counts) if self.prior == "shrinkage" else None
        self._posterior = fusion.sample_posterior(
            self._rng(), summary, self._prior, self.chains, self.draws, units
        )
        self._predictor = fusion.mean_predictor(self._posterior, summary, self._prior, units is not None)
        self.bounds_ = fusion.identified_bounds(summary)
        self.coef_ = pd.DataFrame(self._predictor.alone, labels(X.names), labels(self._outcomes, "outcome"))

    def _check(self, summary: Summary, notes: list[str]) -> None:
        terms, (y, z) = self._X.shape[1], self._outcomes
        if self.prior == "shrinkage" and (terms != 2 or self._encoder.levels):
            raise FormulaError(
                f"prior='shrinkage' is a model of one numeric common variable, and {self.formula!r} is not. "
                "Use the default prior."
            )
        if terms * self.draws * self.chains > MOST_COEFFICIENTS:
            raise DataError(f"Terms times draws times chains is limited to {MOST_COEFFICIENTS:,}. Use fewer.")
        for name, df, rss, spread in zip(
            self._outcomes, summary.df, summary.rss, np.nanvar(self._observed, axis=0), strict=True
        ):
            if df < SPARE_ROWS - 1e-6:
                raise DataError(
                    f"Under the design, the rows with {name!r} count as {df + terms:.1f}, and {terms} terms "
                    f"need {terms + SPARE_ROWS}. Use a simpler formula, or trim the weights."
                )
            if rss < 1e-20 * df * spread:
                raise DataError(
                    f"The common variables determine {name!r} exactly. Compute it from them instead."
                )
        for name, factor in zip(self._outcomes, summary.tail_factor, strict=True):
            if factor > 1:
                effect = "is too narrow" if self.prior == "shrinkage" else f"was widened {factor:.1f} times"
                notes.append(
                    f"{name!r} has heavy tails, so its residual sd's posterior {effect}. "
                    "Consider its logarithm, or impute(method='pmm')."
                )
        if not summary.linked:
            notes.append(f"No row has both {y!r} and {z!r}: their partial correlation comes from the prior.")
            return
        both = int((~np.isnan(self._observed)).all(axis=1).sum())
        notes.append(f"Rows with both {y!r} and {z!r}, which inform their partial correlation: {both:,}.")
        if terms > MOST_LINKED_TERMS:
            raise DataError(
                f"With rows that have both outcomes the limit is {MOST_LINKED_TERMS} terms, not {terms}."
            )
        if summary.redundant:
            raise DataError(
                f"In the rows with both, {z!r} is an exact function of {y!r} and the common variables."
            )
        if self._prior.fixed and abs(self._prior.lower) == 1:
            raise ValueError("A partial correlation of 1 or -1 contradicts the rows that have both outcomes.")

    def _reported(self) -> tuple[pd.Index, FloatArray]:
        draws, outcomes = self._posterior, self._outcomes
        names = ["correlation", "partial_correlation", "lower_bound", "upper_bound"]
        names += [f"{moment}[{name}]" for moment in ("mu", "sigma") for name in outcomes]
        names += [f"correlation[{term}, {name}]" for term in self._X.names[1:] for name in outcomes]
        scalars = np.stack([draws.correlation, draws.partial, draws.lower, draws.upper], axis=-1)
        common = draws.common_correlation.reshape(*draws.partial.shape, -1)
        return labels(names), np.concatenate(
            [scalars, draws.mu[..., -2:], draws.sigma[..., -2:], common], axis=-1
        )

    def _summary(self, level: float) -> pd.DataFrame:
        index, draws = self._reported()
        table = draws_table(index, draws, level)
        table["geweke"] = geweke(np.moveaxis(draws, -1, 0)).sum(axis=1) / np.sqrt(len(draws))
        if self._prior.fixed or not self._linked:
            ends = self._prior.quantile(np.array([1 - level, 1 + level]) / 2)
            table.loc["partial_correlation", ["estimate", "sd", "lower", "upper"]] = (
                *self._prior.moments(),
                *ends,
            )
        return table

    def geweke(self) -> pd.DataFrame:
        """Each chain's Geweke score: the mean of its first tenth against that of its last half.

        Scores are standard normal once a chain has converged. `summary` gives their sum over the square root
        of the number of chains, which is too.
        """
        self._check_fitted()
        index, draws = self._reported()
        return pd.DataFrame(geweke(np.moveaxis(draws, -1, 0)), index).rename_axis(columns="chain")

    def _draws(self) -> Draws:
        draws, terms, outcomes = self._posterior, self._X.names, self._outcomes
        posterior = {
            "correlation": draws.correlation,
            "partial_correlation": draws.partial,
            "lower_bound": draws.lower,
            "upper_bound": draws.upper,
            "mu": draws.mu,
            "sigma": draws.sigma,
            "common_correlation": draws.common_correlation,
            "beta": draws.coef,
            "residual_sd": draws.residual_sd,
        }
        dims = {"mu": ["column"], "sigma": ["column"], "common_correlation": ["common", "outcome"]}
        dims |= {"beta": ["term", "outcome"], "residual_sd": ["outcome"]}
        coords = {
            "term": terms,
            "outcome": outcomes,
            "common": terms[1:],
            "column": (*terms[1:], *outcomes),
        }
        rows = np.flatnonzero(~np.isnan(self._observed).all(axis=1))
        X, observed = self._X.take(rows), self._observed[rows]
        pointwise = Pointwise(
            dict(zip(outcomes, observed.T, strict=True)),
            lambda: {"outcomes": fusion.log_likelihood(draws, X, observed)},
            lambda: dict(
                zip(outcomes, fusion.replicate(self._rng("predictive"), draws, X, observed), strict=True)
            ),
        )
        return Draws(posterior, dims, coords, {"prior": self.prior}, pointwise=pointwise)

    def _fill(self, data: Data) -> pd.DataFrame:
        new = encode_new(self._encoder, data)
        means = self._predictor(new.X, numeric_outcomes(data, self._outcomes)[new.rows])
        return with_numbers(data, self._outcomes, new.rows, means)

    def impute(
        self, m: int = 20, X: Any = None, *, method: str = "model", k: int | None = None
    ) -> list[pd.DataFrame]:
        """Completed files, each under another posterior draw. Analyse them with `pool`.

        Parameters
        ----------
        m : int
            The number of files.
        X : pandas or polars DataFrame, optional
            The frame to complete. By default, the fitted one.
        method : {"model", "pmm"}
            Values drawn from the normal model, or real donors' values by predictive mean matching.
        k : int, optional
            For ``"pmm"``, the number of nearest donors among which one is drawn. By default 5.
        """
        data = self._data(X)
        check_count("m", m)
        check_choice("method", method, ("model", "pmm"))
        if k is not None:
            check_count("k", k)
            if method != "pmm":
                raise ValueError("k would be ignored. It belongs to method='pmm'.")
        size = self._posterior.partial.size
        if m > size:
            raise ValueError(f"m is {m:,}, but there are only {size:,} draws. Raise draws.")
        self._warn_of_unfilled(data)
        new, rng, files = encode_new(self._encoder, data), self._rng("impute"), []
        known = numeric_outcomes(data, self._outcomes)[new.rows]
        for fit in self._posterior.spread(rng, m):
            if method == "model":
                values = fusion.draw_missing(rng, fit, new.X, known)
            else:
                donors = (self._X, self._observed)
                values = fusion.match_missing(rng, fit, (new.X, known), donors, self._counts, k or 5)
            files.append(with_numbers(data, self._outcomes, new.rows, values))
        return files
