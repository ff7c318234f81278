"""BlendedRegression against bambi's plain regression on the probability rows alone."""

from functools import partial

import surveyblend as sb

from . import Memory, Python, Speed
from .workloads import FACTORS, continuous, panel_and_reference, terms


def samples(panel_rows=1000, covariates=14):
    return {"reference": continuous(200, covariates, 1), "panel": continuous(panel_rows, covariates, 2)}


def fit(reference, panel, right=None, outcome="score", draws=False, **settings):
    data = sb.stack(probability=reference, panel=panel)
    model = sb.BlendedRegression(f"{outcome} ~ {right or terms(panel.shape[1] - 2)}", **settings)

    def run():
        model.fit(data).summary()
        return model.to_idata(pointwise=False) if draws else model

    return run


def least_ess(idata):
    import arviz as az

    return float(az.ess(idata, var_names=["beta"])["beta"].min())


BAMBI = [
    Python(
        "bambi",
        call=f'bambi.Model("score ~ {terms(14)}", reference).fit(chains=4, draws=1000, progressbar=False)',
        packages=("bambi",),
        setup="import bambi",
    )
]
SURVEY = {"right": f"{FACTORS} + income", "design": sb.Design(weights="weight")}

CASES = [
    Speed(
        "Blended regression, published prior, 200 + 1,000 rows, 15 terms",
        samples,
        partial(fit, prior="conjugate_distance"),
        BAMBI,
        target=100,
    ),
    Speed(
        "Blended regression, adaptive prior with 4,000 draws, same rows",
        samples,
        partial(fit, draws=True),
        BAMBI,
        target=10,
        ess=least_ess,
    ),
    Speed(
        "Blended logit, 10,000 + 75,000 rows, 15 terms",
        panel_and_reference,
        partial(fit, outcome="yes", family="binomial", **SURVEY),
    ),
    Memory(
        "Blended regression, 5 million rows, 40 terms: memory", partial(samples, 5_000_000, 39), fit, limit=1
    ),
    Memory(
        "Blended logit, 5 million rows of factors: memory",
        partial(panel_and_reference, 5_000_000),
        partial(fit, outcome="yes", family="binomial", **SURVEY),
        limit=1,
    ),
]
