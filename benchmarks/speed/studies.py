"""Studies and plans. No other tool offers either, so the one comparison is between numbers of workers."""

from functools import partial

from joblib.externals.loky import get_reusable_executor

import surveyblend as sb
from benchmarks.blended_priors import generate, truth
from surveyblend.core.blending.published import PUBLISHED_PRIORS

from . import Local, Speed
from .workloads import FACTORS, panel_and_reference

PRICES = {"budget": 100_000, "probability_cost": 100, "panel_cost": 5}
A_MINUTE = 6000  # replications that take one worker about that long


def with_new_workers(run):
    """Every timed call pays for starting its workers."""

    def call():
        run(random_state=0, progress=False)
        get_reusable_executor().shutdown()

    return call


def study(n_jobs):
    estimators = {"survey": sb.SurveyRegression("y ~ x1 + x2"), "blend": sb.BlendedRegression("y ~ x1 + x2")}
    return with_new_workers(
        partial(sb.studies.simulate, estimators, generate, truth(), replications=A_MINUTE, n_jobs=n_jobs)
    )


def reproduction(*priors):
    return with_new_workers(partial(sb.studies.reproduce_blended_priors, priors, n_jobs=2))


def plan_from_guess():
    return lambda: sb.studies.plan(sd=0.5, bias=0.01, **PRICES)


def plan_from_pilot(panel, reference):
    pilot = sb.BlendedRegression(f"score ~ {FACTORS}", design=sb.Design(weights="weight"))
    pilot.fit(sb.stack(probability=reference, panel=panel))
    return lambda: sb.studies.plan(pilot, **PRICES)


CASES = [
    Speed(
        "Blended-priors simulation: 1.2 million pairs of samples, five priors, two workers (limit: 300 s)",
        dict,
        partial(reproduction, *PUBLISHED_PRIORS),
    ),
    Speed("The same with the adaptive prior too", dict, partial(reproduction, *PUBLISHED_PRIORS, "adaptive")),
    Speed(
        f"A study of {A_MINUTE:,} replications on two workers",
        dict,
        partial(study, 2),
        [Local("one worker", partial(study, 1))],
        target=1.7,
    ),
    Speed("Budget plan from a guess", dict, plan_from_guess),
    Speed("Budget plan from a pilot regression on five factors", panel_and_reference, plan_from_pilot),
]
