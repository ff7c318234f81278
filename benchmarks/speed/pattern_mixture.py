"""The pattern-mixture estimators against the authors' R sampler, which makes 2,000 draws to our 4,000."""

from functools import partial

import numpy as np

import surveyblend as sb

from . import Memory, R, Speed
from .workloads import FACTORS, continuous, panel_and_reference, terms

MIXED = f"{FACTORS} + income"
MATRICES = "Z <- model.matrix(f, panel)[, -1]; Z0 <- model.matrix(f, reference)[, -1]"
SIZE = 2.5e8
LARGE = 5_000_000


def normal_covariates(rows=75_000):
    reference = continuous(10_000, 13, seed=1)
    return {"panel": continuous(rows, 13), "reference": (reference - 0.05).assign(weight=1.0)}


def waves():
    frames = panel_and_reference(6 * 75_000)
    return {**frames, "panel": frames["panel"].assign(wave=np.arange(6 * 75_000) % 6)}


def fit(panel, reference, formula=f"yes ~ {FACTORS}", estimator="ProxyPatternMixture", **settings):
    population = sb.Population.from_frame(reference, weights="weight", size=SIZE)
    model = getattr(sb, estimator)(formula, population=population, random_state=0, **settings)
    return lambda: model.fit(panel)


def stacked(panel, reference):
    data = sb.stack(probability=reference, panel=panel)
    model = sb.ProxyPatternMixture(f"yes ~ {MIXED}", design=sb.Design(weights="weight"), random_state=0)
    return lambda: model.fit(data)


def tables(panel, reference):
    model = fit(panel, reference)()
    return lambda: (model.summary(), model.sensitivity(np.linspace(0, 1, 11)), model.tipping_point(0.4))


def sampler(right):
    call = f"proxyDrawsMSB(panel$yes, Z, nrow(Z), colMeans(Z0), var(Z0), {SIZE}, drawphi = TRUE, nreps = %d)"
    return [
        R(
            "authors' sampler",
            call=call % 2000,
            warmup=call % 5,
            setup=f"library(MCMCpack); library(mvtnorm); f <- ~ {right}; {MATRICES}",
            scripts=("proxyDrawsMUBP_sumstats.R",),
        )
    ]


fit_normal = partial(fit, formula=f"yes ~ {terms(13)}")
regress = partial(
    fit, formula="score ~ sex + income", estimator="PatternMixtureRegression", auxiliary="educ + race + age"
)

CASES = [
    Speed(
        "Binary pattern-mixture, 75,000 rows, 13 dummies",
        panel_and_reference,
        fit,
        sampler(FACTORS),
        target=300,
    ),
    Speed(
        "Binary pattern-mixture, 75,000 rows, 13 continuous covariates",
        normal_covariates,
        fit_normal,
        sampler(terms(13)),
        target=50,
    ),
    Speed(
        "Binary pattern-mixture, 75,000 rows and a reference survey of 10,000", panel_and_reference, stacked
    ),
    Speed(
        "Continuous pattern-mixture, 75,000 rows",
        panel_and_reference,
        partial(fit, formula=f"score ~ {MIXED}"),
    ),
    Speed("Pattern-mixture regression, 75,000 rows", panel_and_reference, regress),
    Speed("Binary pattern-mixture, six waves of 75,000 rows", waves, partial(fit, by="wave")),
    Speed("Pattern-mixture summary, sensitivity at 11 values and tipping point", panel_and_reference, tables),
    Memory(
        "Binary pattern-mixture, 5 million rows, 13 dummies: memory",
        partial(panel_and_reference, LARGE),
        fit,
        limit=1,
    ),
    Memory(
        "Binary pattern-mixture, 5 million rows, 13 continuous covariates: memory",
        partial(normal_covariates, LARGE),
        fit_normal,
        limit=1,
    ),
    Memory(
        "Pattern-mixture regression, 5 million rows: memory",
        partial(panel_and_reference, LARGE),
        regress,
        limit=1,
    ),
]
