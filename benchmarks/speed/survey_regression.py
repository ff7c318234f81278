"""SurveyRegression against R's svyglm. Each side describes the design and fits, with standard errors."""

from functools import partial

import numpy as np
import pandas as pd

import surveyblend as sb

from . import Memory, R, Speed
from .workloads import FACTORS, respondents, with_design

RIGHT = f"{FACTORS} + income"
CLUSTERED = {"strata": "stratum", "psu": "psu"}
REPLICATES = [f"rep{r}" for r in range(80)]


def clustered(rows=75_000):
    return {"sample": with_design(respondents(rows), strata=100, psus=4)}


def replicated():
    sample = clustered(10_000)["sample"]
    factors = np.random.default_rng(5).choice([0.5, 1.5], (len(sample), len(REPLICATES)))
    columns = pd.DataFrame(factors, columns=REPLICATES).mul(sample["weight"], axis=0)
    return {"sample": sample.join(columns)}


def fit(sample, outcome="yes", family="binomial", design=CLUSTERED):
    model = sb.SurveyRegression(
        f"{outcome} ~ {RIGHT}", family=family, design=sb.Design(weights="weight", **design)
    )
    return lambda: model.fit(sample).summary()


def svyglm(outcome, family, design="svydesign(~psu, strata = ~stratum, weights = ~weight, data = sample)"):
    return [R("survey", f"svyglm({outcome} ~ {RIGHT}, {design}, family = {family}())", packages=("survey",))]


CASES = [
    Speed(
        "Linear survey regression, 75,000 rows, 400 PSUs",
        clustered,
        partial(fit, outcome="score", family="gaussian"),
        svyglm("score", "gaussian"),
    ),
    Speed("Logistic survey regression, same rows", clustered, fit, svyglm("yes", "quasibinomial")),
    Speed(
        "Logistic survey regression, 10,000 rows, 80 replicate weights",
        replicated,
        partial(fit, design={"replicates": REPLICATES, "replicate_type": "sdr"}),
        svyglm(
            "yes",
            "quasibinomial",
            'svrepdesign(data = sample, weights = ~weight, repweights = "^rep", '
            'type = "successive-difference")',
        ),
    ),
    Memory("Logistic survey regression, 5 million rows: memory", partial(clustered, 5_000_000), fit, limit=1),
]
