"""Weights and population estimates against svy, balance, survey and nonprobsvy, and a table's cost."""

from functools import partial

import numpy as np
import pandas as pd

import surveyblend as sb

from . import Local, Memory, Python, R, Speed
from .workloads import FACTORS, SHARES, panel_and_reference

RIGHT = f"{FACTORS} + income"
DESIGN = sb.Design(weights="weight")
QUESTIONS = [f"q{k}" for k in range(60)]
MARGINS = {name: {f"{name}{k}": share for k, share in enumerate(shares)} for name, shares in SHARES.items()}
MILLIONS = partial(panel_and_reference, 5_000_000)


def with_questions():
    """The panel gains ten subgroups and 60 questions with gaps: five-point, yes/no and numeric."""
    frames, rng = panel_and_reference(), np.random.default_rng(6)
    rows, answers = len(frames["panel"]), {}
    for k, name in enumerate(QUESTIONS):
        skipped = rng.random(rows) < 0.05
        if k < 40:
            answers[name] = pd.Categorical.from_codes(
                np.where(skipped, -1, rng.integers(5, size=rows)), list("abcde")
            )
        else:
            values = rng.integers(2, size=rows) if k < 50 else rng.lognormal(size=rows)
            answers[name] = np.where(skipped, np.nan, values)
    frames["panel"] = frames["panel"].assign(**answers)
    return {name: frame.assign(group=rng.integers(10, size=len(frame))) for name, frame in frames.items()}


def rake(panel, reference):
    model = sb.Calibration(f"~ {FACTORS}", population=sb.Population.from_margins(MARGINS))
    return lambda: model.fit(panel).weights_


def fit(panel, reference, estimator, right=RIGHT):
    data, model = sb.stack(probability=reference, panel=panel), estimator(f"yes ~ {right}", design=DESIGN)
    return lambda: model.fit(data).summary()


def table(panel, reference, estimator, right):
    model = estimator(f"yes ~ {right}", design=DESIGN).fit(sb.stack(probability=reference, panel=panel))
    return lambda: model.estimate(QUESTIONS, by="group")


def table_case(name, estimator, right):
    settings = {"estimator": estimator, "right": right}
    return Speed(
        f"60 questions by 10 subgroups, {name}",
        with_questions,
        partial(table, **settings),
        [Local("one fit", partial(fit, **settings))],
        target=0.2,
    )


def nonprobsvy(arguments):
    setup = "design <- svydesign(~1, weights = ~weight, data = reference)"
    call = f"nonprob(data = panel, svydesign = design, selection = ~{RIGHT}, {arguments})"
    return [R("nonprobsvy", call, packages=("nonprobsvy", "survey"), setup=setup)]


R_MARGINS = ", ".join(
    f"data.frame({name} = levels(panel${name}), Freq = c{tuple(shares)})" for name, shares in SHARES.items()
)
RAKERS = [
    Python(
        "svy",
        f"sample.weighting.rake(shares={MARGINS})",
        packages=("svy",),
        setup="""
            import polars, svy
            sample = svy.Sample(polars.from_pandas(panel.assign(one=1.0)), svy.Design(wgt="one"))
        """,
    ),
    *(
        Python(
            name,
            f"rake(panel[names], ones, reference[names], reference['weight']{setting})",
            packages=("balance",),
            setup=f"""
                from balance.weighting_methods.rake import rake
                names, ones = {list(SHARES)}, panel["score"] * 0 + 1
            """,
        )
        for name, setting in (("balance", ""), ("balance, no transformations", ", transformations=None"))
    ),
    R(
        "survey",
        f"rake(design, list(~{', ~'.join(SHARES)}), margins, list(maxit = 100, epsilon = 1e-8))",
        packages=("survey",),
        setup=f"design <- svydesign(~1, weights = ~1, data = panel); margins <- list({R_MARGINS})",
    ),
]

CASES = [
    Speed("Raking, 75,000 rows, five margins", panel_and_reference, rake, RAKERS, target=5),
    Speed(
        "Propensity weights with a standard error, 75,000 + 10,000 rows",
        panel_and_reference,
        partial(fit, estimator=sb.PropensityWeighting),
        nonprobsvy("target = ~yes"),
        target=5,
    ),
    Speed(
        "Doubly robust with a standard error, same rows",
        panel_and_reference,
        partial(fit, estimator=sb.DoublyRobust),
        nonprobsvy(f'outcome = yes ~ {RIGHT}, family_outcome = "binomial"'),
        target=5,
    ),
    table_case("raking", sb.Calibration, FACTORS),
    table_case("propensity weights", sb.PropensityWeighting, RIGHT),
    table_case("doubly robust", sb.DoublyRobust, RIGHT),
    Memory(
        "Raking, 5 million rows: memory",
        MILLIONS,
        partial(fit, estimator=sb.Calibration, right=FACTORS),
        limit=2,
    ),
    Memory(
        "Propensity, 5 million rows: memory",
        MILLIONS,
        partial(fit, estimator=sb.PropensityWeighting),
        limit=2,
    ),
    Memory(
        "Doubly robust, 5 million rows: memory", MILLIONS, partial(fit, estimator=sb.DoublyRobust), limit=2
    ),
]
