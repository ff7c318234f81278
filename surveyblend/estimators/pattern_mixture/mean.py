"""The proxy pattern-mixture model for a mean or a proportion."""

from collections.abc import Sequence
from typing import Any, ClassVar

from surveyblend.core.errors import FormulaError
from surveyblend.core.pattern_mixture.model import Mixture
from surveyblend.estimators.base import RandomState, check_choice
from surveyblend.estimators.pattern_mixture.base import Measure, PatternMixture, Populations
from surveyblend.spec.data import Data
from surveyblend.spec.design import Design
from surveyblend.spec.formula import Formula


class ProxyPatternMixture(PatternMixture):
    """A population's mean or proportion, allowing for selection on the outcome itself.

    The covariates are reduced to one proxy for the outcome. How far the sample's proxy lies from the
    population's, and ``phi``, decide how far its outcome does.

    `summary` gives the posterior median and interval, the sample's ``observed`` value and its ``bias``,
    the proxy's strength ``rho``, and ``max_phi``, the largest phi that the data allow. The posterior in
    ``idata_`` holds ``population_mean``, ``bias``, ``rho`` and ``phi``.

    Parameters
    ----------
    formula : str
        ``"y ~ z1 + z2"``, or ``"y1 + y2 ~ z1 + z2"`` for a fit of each outcome.
    family : {"auto", "gaussian", "binomial", "probit"}
        ``"auto"`` takes an outcome with two values as binary. A binary outcome always has a probit model.
    phi : "uniform", float or SciPy distribution
        How far selection depends on the outcome (1) rather than on the proxy (0). By default it is
        uniform between the two.
    population : Population or dict of Population, optional
        The covariates' distribution in the whole population, or in that of each group of ``by``. Without
        it, the frame needs stacked reference rows, whose sampling error then enters the posterior.
    by : str or list of str, optional
        Columns of waves or groups, each fitted on its own. Where the population or the reference has such
        a column too, a group stands for its own part of it; otherwise for the whole.
    design, draws, chains, random_state
        As for every estimator. The design describes the reference rows.

    Examples
    --------
    >>> import surveyblend as sb
    >>> schools = sb.datasets.load_schools()
    >>> population = sb.Population.from_frame(schools)
    >>> model = sb.ProxyPatternMixture("api00 ~ stype + ell", population=population, random_state=0)
    >>> model.fit(schools[schools["awards"] == 1]).tipping_point(700)  # doctest: +ELLIPSIS
    No phi from 0 to 1 takes the estimate to 700: it stays between ...
    """

    _estimand = "population_mean"
    _measures: ClassVar[dict[str, Measure]] = {
        "bias": Mixture.bias,
        "smub": Mixture.smub,
        "smab": Mixture.smab,
    }

    def __init__(
        self,
        formula: str,
        *,
        family: str = "auto",
        phi: Any = "uniform",
        population: Populations = None,
        by: str | Sequence[str] | None = None,
        design: Design | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.phi = phi
        self.population = population
        self.by = by
        self.design = design
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def _compile(self, data: Data) -> tuple[Formula, None, str]:
        check_choice("family", self.family, ("auto", "gaussian", "binomial", "probit"))
        formula = data.formula(self.formula)
        if not formula.covariates:
            raise FormulaError(f"{self.formula!r} has no covariates to make a proxy from.")
        return formula, None, self.family
