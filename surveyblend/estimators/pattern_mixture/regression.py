"""The proxy pattern-mixture model for the coefficients of a linear regression."""

from collections.abc import Sequence
from typing import Any, ClassVar

import pandas as pd

from surveyblend.core.errors import FormulaError
from surveyblend.core.pattern_mixture.model import Mixture
from surveyblend.estimators.base import RandomState
from surveyblend.estimators.pattern_mixture.base import Measure, PatternMixture, Populations
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.formula import Formula


class PatternMixtureRegression(PatternMixture):
    """A population's least-squares coefficients, allowing for selection on the outcome itself.

    Auxiliary variables, which are not in the regression, make a proxy for the outcome. How its
    coefficients differ between sample and population, and ``phi``, decide how the outcome's do.

    `summary` has the columns of `ProxyPatternMixture`, with a row for each term; ``rho`` is the partial
    correlation of proxy and outcome. The posterior in ``idata_`` holds ``beta``, ``bias``, ``rho`` and
    ``phi``.

    Parameters
    ----------
    formula : str
        The regression of interest, ``"y ~ z1 + z2"``. Several outcomes are fitted one by one.
    auxiliary : str
        Further predictors of the outcome, as ``"a1 + a2"``.
    phi, by
        As for `ProxyPatternMixture`.
    population : Population or dict of Population, optional
        As for `ProxyPatternMixture`. It must say how the terms and the auxiliary variables vary together:
        microdata, a table of cells, or moments with covariances.
    design, draws, chains, random_state
        As for every estimator. The design describes the reference rows.

    Attributes
    ----------
    coef_ : Series
        The posterior medians of the population's coefficients.
    """

    _estimand = "beta"
    _measures: ClassVar[dict[str, Measure]] = {"bias": Mixture.bias, "difference": Mixture.difference}

    def __init__(
        self,
        formula: str,
        *,
        auxiliary: str | None = None,
        phi: Any = "uniform",
        population: Populations = None,
        by: str | Sequence[str] | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.auxiliary = auxiliary
        self.phi = phi
        self.population = population
        self.by = by
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _compile(self, data: Data) -> tuple[Formula, Formula, str]:
        if not isinstance(self.auxiliary, str) or not (auxiliary := self.auxiliary.strip().removeprefix("~")):
            raise ValueError(f"auxiliary must name further predictors, as 'a1 + a2', not {self.auxiliary!r}.")
        own, both = data.formula(self.formula), data.formula(f"{self.formula} + {auxiliary}")
        extra = tuple(term for term in both.terms if term not in own.terms)
        if not extra or not all(extra) or not set(own.terms) <= set(both.terms):
            raise FormulaError(
                f"auxiliary={self.auxiliary!r} must add terms to {self.formula!r}, and take none away."
            )
        return both._replace(terms=own.terms + extra), own, "gaussian"

    @property
    def coef_(self) -> pd.Series:
        return self.summary()["estimate"]
