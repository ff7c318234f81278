"""A regression on a probability sample, with a prior built from nonprobability samples."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.blending import predictive
from surveyblend.core.blending.evidence import gather
from surveyblend.core.blending.published import PUBLISHED_PRIORS
from surveyblend.core.blending.sample_fits import Rows
from surveyblend.core.errors import DataError
from surveyblend.core.estimate import StudentPosterior
from surveyblend.core.families import FAMILIES, GAUSSIAN
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import FloatArray
from surveyblend.estimators.base import RandomState, check_choice
from surveyblend.estimators.prediction import (
    Regression,
    linear_predictor,
    on_all_rows,
    predict_interval,
    predict_mean,
)
from surveyblend.results.idata import Draws, Pointwise
from surveyblend.results.tables import check_level, labels, table
from surveyblend.spec.columns import as_span
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.messages import listed
from surveyblend.spec.model import Model, Sample, compile_model, encode_new

PRIORS = ("adaptive", "power", *PUBLISHED_PRIORS)
DEFAULT_POWER = 0.5
RARE_ROWS = 3


class BlendedRegression(Regression):
    """A regression on the probability sample that borrows from panels as far as they agree with it.

    Parameters
    ----------
    formula : str
        ``"y ~ x1 + x2"``. It may hold an ``offset(...)``.
    family : {"gaussian", "binomial", "probit", "poisson"}
        The outcome's distribution. ``"binomial"`` has the logit link.
    prior : str
        ``"adaptive"`` models each panel's bias and lets the data decide its size. ``"power"`` counts
        every panel row as a fixed fraction of an interview. ``"noninformative"``, ``"conjugate"``,
        ``"zellner"``, ``"conjugate_distance"`` and ``"zellner_distance"`` are the published priors, which
        take one panel. Only ``"adaptive"`` is meant to be relied on when a panel may be biased.
    power : float, optional
        The power prior's fraction, from 0 to 1. By default 0.5.
    design, draws, chains, random_state
        As for every estimator. Draws are independent, and `summary` does not use them.

    Attributes
    ----------
    coef_ : Series
        Posterior means, by term.
    covariance_ : DataFrame
        The posterior covariance.
    borrowing_ : DataFrame
        By term: ``interviews``, the further probability interviews that would have given the same
        precision; ``sd_ratio``, the posterior sd over the survey's own; ``conflict``, panel less survey in
        standard errors, with its ``p_value``; and the ``panel`` that conflicts most. With several panels
        the p-value is Bonferroni's.
    hotelling_ : DataFrame
        By panel, the published test that all its coefficients equal the survey's.
    evidence_ : Evidence
        Each sample's estimate and covariance, as arrays.
    """

    def __init__(
        self,
        formula: str,
        *,
        family: str = "gaussian",
        prior: str = "adaptive",
        power: float | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.prior = prior
        self.power = power
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _fit(self, data: Data) -> None:
        self._check_settings()
        self._labels = (data.require_probability(), *data.require_panels())
        model = compile_model(data, self.formula, self.family, offset=True)
        survey, *panels = samples = [model.samples[label] for label in self._labels]
        gaps = any(_has_rare_level(model, sample) for sample in samples)
        if self.prior in PUBLISHED_PRIORS:
            self._check_published(model, survey, panels, gaps)
        self._prior, terms = self.prior, self._remember(model, survey)
        self.evidence_ = gather(
            Rows(survey.X, survey.y, survey.offset),
            [Rows(panel.X, panel.y, panel.offset) for panel in panels],
            self._family,
            survey.design,
            designed=bool(data.design.columns),
            intercept=model.terms[0] == "Intercept",
            gaps=gaps and self.prior not in PUBLISHED_PRIORS,
        )
        self._posterior = self.evidence_.posterior(
            self.prior, DEFAULT_POWER if self.power is None else self.power
        )
        self.coef_ = pd.Series(self._posterior.mean, terms, name="estimate")
        self.covariance_ = pd.DataFrame(self._posterior.covariance, terms, terms)
        self._keep(survey)
        data.notes += self._caveats()

    def _check_settings(self) -> None:
        check_choice("family", self.family, list(FAMILIES))
        check_choice("prior", self.prior, PRIORS)
        if self.power is None:
            return
        if self.prior != "power":
            raise ValueError(f"prior={self.prior!r} would ignore power. Use prior='power', or leave it out.")
        if isinstance(self.power, bool) or not isinstance(self.power, Real) or not 0 <= self.power <= 1:
            raise ValueError(f"power must be a number from 0 to 1, not {self.power!r}.")

    def _check_published(self, model: Model, survey: Sample, panels: list[Sample], gaps: bool) -> None:
        if len(panels) > 1:
            raise DataError(
                f"prior={self.prior!r} takes one panel, and the data hold {listed(self._labels[1:])}. "
                "Use prior='adaptive', or stack the panels under one label."
            )
        if gaps:
            try:
                model.require_levels(panels[0], survey)
                model.require_levels(survey, panels[0])
            except DataError as error:
                raise DataError(f"{error} prior='adaptive' can fit such data.") from None
        if len(survey.y) < 3:
            raise DataError(f"prior={self.prior!r} needs three or more rows of {survey.label!r}.")

    def _keep(self, survey: Sample) -> None:
        """Copy the survey's rows that have weight, so that the fit holds on to nothing of the panels'."""
        survey = survey.where(survey.design.weights > 0)
        offset = None if survey.offset is None else survey.offset.copy()
        self._survey = Rows(Matrix.of(survey.X.dense().copy()), survey.y.copy(), offset)
        self._weights, self._positions = survey.design.weights / survey.design.weights.mean(), survey.rows

    def _caveats(self) -> list[str]:
        notes = []
        for label, fit in zip(self._labels, (self.evidence_.survey, *self.evidence_.panels), strict=True):
            if fit.missed.any():
                terms = listed(self.coef_.index[fit.missed])
                note = f"{label!r} has too few rows of some level to estimate {terms}."
                unchecked = " Nothing checks the panel there, and the safe interval is unbounded."
                notes.append(note + unchecked * (fit is self.evidence_.survey))
            if fit.separated:
                notes.append(
                    f"The outcome is separated in {label!r}. A weak prior keeps its estimates finite."
                )
        return notes

    def _summary(self, level: float) -> pd.DataFrame:
        posterior, (lower, upper) = self._posterior, self.evidence_.safe_interval(level)
        credible = posterior.interval(level)
        return table(
            self.coef_.index, posterior.mean, posterior.sd, *credible, safe_lower=lower, safe_upper=upper
        )

    @property
    def borrowing_(self) -> pd.DataFrame:
        self._check_fitted()
        evidence = self.evidence_
        ratio = self._posterior.sd / evidence.sd_alone(self._prior)
        z, p_value = np.stack([evidence.conflict(panel) for panel in evidence.panels], axis=1)
        worst = np.nan_to_num(np.abs(z), nan=-1).argmax(axis=0), np.arange(len(ratio))
        columns = {
            "interviews": evidence.survey.rows * np.maximum(ratio**-2 - 1, 0),
            "sd_ratio": ratio,
            "conflict": z[worst],
            "p_value": np.minimum(p_value[worst] * np.isfinite(z).sum(axis=0), 1),
            "panel": [self._labels[1 + k] for k in worst[0]],
        }
        return pd.DataFrame(columns, self.coef_.index)

    @property
    def hotelling_(self) -> pd.DataFrame:
        self._check_fitted()
        tests = [self.evidence_.hotelling(panel)._asdict() for panel in self.evidence_.panels]
        return pd.DataFrame(tests, labels(self._labels[1:], "panel"), dtype=float)

    def by_sample(self, level: float = 0.95) -> pd.DataFrame:
        """What each sample says alone, indexed by sample and term.

        A panel's intervals show its sampling error and not its bias. Its ``conflict`` is its distance
        from the survey in standard errors.

        Parameters
        ----------
        level : float
            The probability of the intervals.
        """
        self._check_fitted()
        check_level(level)
        evidence, tables = self.evidence_, []
        for fit in (evidence.survey, *evidence.panels):
            own = fit.marginal
            columns = np.where(fit.missed, np.nan, [own.value, own.sd, *own.interval(level)])
            conflict = np.nan if fit is evidence.survey else evidence.conflict(fit)[0]
            tables.append(table(self.coef_.index, *columns, conflict=conflict))
        return pd.concat(tables, keys=self._labels, names=["sample"])

    def _parameters(self) -> tuple[FloatArray, FloatArray | None]:
        """Draws of the coefficients and, for a Gaussian outcome, of the error's standard deviation."""
        rng, size, posterior = self._rng("draws"), self.chains * self.draws, self._posterior
        if self._family is not GAUSSIAN:
            return posterior.draw(rng, size), None
        if isinstance(posterior, StudentPosterior) and posterior.dispersion is not None:
            beta, ratio = posterior.draw_jointly(rng, size)
            return beta, np.sqrt(posterior.dispersion * ratio)
        beta = posterior.draw(rng, size)
        return beta, predictive.draw_sigma(rng, self._survey, self._weights, beta)

    def _draws(self) -> Draws:
        flat, sigma = self._parameters()
        beta, name = flat.reshape(self.chains, self.draws, -1), self._outcome.expression.name
        posterior = (
            {"beta": beta} if sigma is None else {"beta": beta, "sigma": sigma.reshape(beta.shape[:2])}
        )
        sd = 1.0 if sigma is None else posterior["sigma"][..., None]

        def log_likelihood() -> dict[str, FloatArray]:
            eta = predictive.predictors(self._survey, beta)
            return {name: self._weights * self._family.log_likelihood(self._survey.y, eta, sd)}

        def replicates() -> dict[str, FloatArray]:
            return {
                name: self._family.sample(
                    self._rng("replicates"), predictive.predictors(self._survey, beta), sd
                )
            }

        observed = (
            self._survey.y if sigma is not None or (self._survey.y % 1).any() else self._survey.y.astype(int)
        )
        return Draws(
            posterior,
            {"beta": ["term"]},
            {"term": self.coef_.index, "row": self._positions.tolist()},
            {"prior": self._prior, "family": self._family.name},
            pointwise=Pointwise(
                {name: observed}, log_likelihood, lambda: {name: replicates()[name].astype(observed.dtype)}
            ),
        )

    def predict(self, X: Any, level: float | None = None, interval: str = "mean") -> pd.Series | pd.DataFrame:
        """The outcome expected of each row at the posterior mean, or NaN where a covariate is missing.

        Parameters
        ----------
        X : pandas or polars DataFrame
            The covariates.
        level : float, optional
            If given, the result is a table with a standard deviation and a credible interval.
        interval : {"mean", "observation"}
            Whether they describe the expected outcome, or the outcome of one new respondent.
        """
        self._check_fitted()
        check_choice("interval", interval, ("mean", "observation"))
        posterior, family = self._posterior, self._family
        if level is None:
            if interval != "mean":
                raise ValueError("interval would be ignored without level. Add level=0.95.")
            return predict_mean(self._encoder, family, posterior.mean, X)
        check_level(level)
        if interval == "mean" and isinstance(posterior, StudentPosterior):
            exact = predict_interval(
                self._encoder, family, posterior.mean, posterior.scale, posterior.df, X, level
            )
            return exact.assign(sd=exact["sd"] / np.sqrt(1 - 2 / posterior.df))
        new, parameters = encode_new(self._encoder, X), self._parameters()
        eta = linear_predictor(new, posterior.mean)
        if interval == "mean":
            limits = predictive.mean_limits(new.X, parameters[0] - posterior.mean, level)
            sd = np.sqrt(new.X.quadratic_forms(posterior.covariance)) * family.slope(eta)
            spread = np.vstack([sd, family.mean(eta + limits)])
        else:
            rng, dispersion = self._rng("predict"), self.evidence_.survey.dispersion
            spread = predictive.outcome_spread(rng, new.X, new.offset, family, parameters, dispersion, level)
        columns = (family.mean(eta), *spread)
        return table(new.data.frame.index, *(on_all_rows(new, column) for column in columns))


def _has_rare_level(model: Model, sample: Sample) -> bool:
    """Whether some level is absent, or has so few rows that a slope within it may be out of reach."""
    span = as_span(sample.rows if sample.design.weights.all() else sample.rows[sample.design.weights > 0])
    return any(factor.counts(span).min() <= RARE_ROWS for factor in model.factors.values())
