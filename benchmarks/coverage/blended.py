"""Accuracy and coverage of BlendedRegression: python -m benchmarks.coverage.blended [STUDY ...].

MSE is the mean over coefficients of the ratio to the survey's own MSE. Coverage is that of the worst
coefficient. The studies `grid` and `single` have many cells, so they fit each survey once, draw the
panels' sufficient statistics, and send them through the estimator's core in batches.
"""

import argparse
import itertools
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import special

import surveyblend as sb
from surveyblend.core.blending.adaptive import adaptive_posterior
from surveyblend.core.blending.power import power_posterior
from surveyblend.core.blending.published import PUBLISHED_PRIORS, published_posterior
from surveyblend.core.blending.safe import safe_interval
from surveyblend.core.estimate import Estimate
from surveyblend.core.studies.sufficient import LinearModel, Surveys
from surveyblend.studies.reproduction import FACTORS, PANEL_SIZES, SCENARIOS, SURVEY_SIZES

SEED = 2020


def surveys_of(model, rng, n, count):
    return Surveys.fit([model.rows(rng, n) for _ in range(count)])


def scores(model, surveys, panel, bias, priors=("adaptive",), terms=slice(None)):
    """One row of measures for each prior. Each survey has one panel."""
    joint, marginal, truth = surveys.joint, surveys.marginal, model.coef
    panel = panel._replace(coef=panel.coef + bias)
    panels = [Estimate(panel.coef, np.linalg.inv(panel.gram) * panel.residual_variance[..., None, None])]
    usual = np.subtract(*marginal.interval()).mean(axis=(0, 1))

    def measure(lower, upper):
        covered = ((lower < truth) & (truth < upper)).mean(axis=(0, 1))
        return covered[terms].min(), ((lower - upper).mean(axis=(0, 1)) / usual)[terms].mean()

    for prior in priors:
        if prior == "adaptive":
            posterior = in_chunks(joint, panels[0])
        elif prior == "power":
            posterior = power_posterior(joint, panels, 0.5)
        else:
            posterior = published_posterior(prior, surveys.classical, panel)
        ratio = np.square(posterior.mean - truth).mean(0) / np.square(joint.value - truth).mean(0)
        row = {"prior": prior, "mse": ratio.mean()}
        row["coverage"], row["width"] = measure(*posterior.interval())
        if prior == "adaptive":
            row["safe_coverage"], row["safe_width"] = measure(*safe_interval(marginal, panels))
        yield row


def in_chunks(survey, panel, size=20):
    """The adaptive posterior's means and intervals, in batches that stay in the processor's cache."""
    parts = []
    for start in range(0, len(survey.value), size):
        own, other = (
            Estimate(e.value[start : start + size], e.covariance[start : start + size])
            for e in (survey, panel)
        )
        posterior = adaptive_posterior(own, [other])
        parts.append([posterior.mean, *posterior.interval()])
    mean, *interval = np.concatenate(parts, axis=1)
    return SimpleNamespace(mean=mean, interval=lambda: interval)


def unbiased(replications):
    """Scenarios A and B with n = 50 and an unbiased panel of 1,000, at ten times the replications."""
    rng, rows, count = np.random.default_rng(SEED), [], 10 * replications
    for name, model in SCENARIOS.items():
        samples = surveys_of(model, rng, 50, count), model.statistics(rng, 1000, (count, 1))
        priors = ("adaptive", "power", *PUBLISHED_PRIORS)
        rows += [{"scenario": name, **row} for row in scores(model, *samples, 0, priors)]
    return pd.DataFrame(rows).set_index(["prior", "scenario"]).sort_index()


def grid(replications):
    """The worst of the published study's 240 cells, for each prior, at twice the replications."""
    rng, rows, count = np.random.default_rng(SEED), [], 2 * replications
    for model, n in itertools.product(SCENARIOS.values(), SURVEY_SIZES):
        surveys = surveys_of(model, rng, n, count)
        for m, factor in itertools.product(PANEL_SIZES, FACTORS):
            panel, bias = model.statistics(rng, m, (count, 1)), model.coef * [0, 0, factor - 1]
            rows += scores(model, surveys, panel, bias, ("adaptive", "power", *PUBLISHED_PRIORS))
    worst = {"mse": ["median", "max"], "coverage": ["median", "min"], "safe_coverage": ["mean", "min"]}
    return pd.DataFrame(rows).groupby("prior", sort=False).agg({**worst, "safe_width": ["min", "max"]})


def single(replications):
    """One of ten coefficients off, at twice the replications. Intervals are that coefficient's."""
    rng, rows, count = np.random.default_rng(SEED), [], 2 * replications
    for n, m, correlation in ((50, 1000, 0.0), (200, 10_000, 0.0), (200, 1000, 0.3)):
        model = LinearModel(
            np.linspace(1, -0.3, 10), np.zeros(9), correlation + (1 - correlation) * np.eye(9), 1
        )
        surveys, panel = surveys_of(model, rng, n, count), model.statistics(rng, m, (count, 1))
        error = surveys.joint.value[..., 5].std()
        for off in (0, 1, 1.5, 2, 2.5, 3, 4, 6, 10):
            (row,) = scores(model, surveys, panel, np.eye(10)[5] * off * error, terms=[5])
            rows.append({"n": n, "panel": m, "correlation": correlation, "off": off, **row})
    return pd.DataFrame(rows).drop(columns="prior").set_index(["n", "panel", "correlation", "off"])


def study(estimators, generate, scenarios, replications):
    """Whole fits, with a row of measures for each scenario."""

    def report(model, data):
        own = model.evidence_.survey.marginal
        return model.summary().assign(alone=own.value, usual=np.diff(own.interval(), axis=0)[0])

    records = sb.studies.replicate(
        estimators, generate, scenarios=scenarios, replications=replications, report=report,
        random_state=SEED, progress=False,
    )  # fmt: skip
    terms = sb.studies.summarize(records)
    levels = list(terms.index.names)
    alone = (
        records.assign(error=(records["alone"] - records["truth"]) ** 2)
        .groupby(levels)
        .mean(numeric_only=True)
    )
    terms["mse"] /= alone["error"]
    terms["width"] /= alone["usual"]
    terms["safe_width"] /= alone["usual"]
    how = {"mse": "mean", "coverage": "min", "width": "mean", "safe_coverage": "min", "safe_width": "mean"}
    return terms.groupby(levels[:-2], sort=False).agg({**how, "failed": "max"})


def hard(replications):
    """Skewed or unequal errors, few PSUs, and other families. The level and x1 are each `off` errors off."""
    sizes = {"skewed": 50, "lognormal": 50, "unequal": 50, "clustered": 150, "logit": 100, "poisson": 100}
    errors = {"clustered": 0.2, "logit": 0.23, "poisson": 0.13, "lognormal": 0.3}

    def sample(rng, case, n, beta):
        x1, x2, noise = rng.standard_normal((3, n))
        psu, weight = np.arange(n) // 10, rng.lognormal(0, 0.4, n)
        if case == "clustered":
            x1, noise = 0.7 * (x1 + x1[psu * 10]), noise + 0.6 * rng.standard_normal(n)[psu]
        elif case == "skewed":
            noise = rng.exponential(size=n) - 1
        elif case == "lognormal":
            noise = np.exp(noise) - np.exp(0.5)
        elif case == "unequal":
            noise *= np.exp(x1 / 2) / 1.3
        eta = beta[0] + beta[1] * x1 + beta[2] * x2
        y = eta + noise
        if case == "logit":
            y = rng.binomial(1, special.expit(eta))
        elif case == "poisson":  # Overdispersed.
            y = rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, n))
        return pd.DataFrame({"y": y, "x1": x1, "x2": x2, "psu": psu, "weight": weight})

    def generate(rng, case, off):
        beta = np.array([-0.3, 0.5, -0.4])
        survey = sample(rng, case, sizes[case], beta)
        panel = sample(rng, case, 1000, beta + off * errors.get(case, 0.145) * np.array([1, 1, 0]))
        truth = dict(zip(["Intercept", "x1", "x2"], beta, strict=True))
        return sb.stack(probability=survey, panel=panel[["y", "x1", "x2"]]), truth

    def estimators(case, off):
        family = {"logit": "binomial", "poisson": "poisson"}.get(case, "gaussian")
        design = sb.Design(weights="weight", psu="psu") if case == "clustered" else None
        return {"blend": sb.BlendedRegression("y ~ x1 + x2", family=family, design=design)}

    return study(estimators, generate, {"case": list(sizes), "off": [0, -2, 2]}, replications)


def several(replications):
    """Three panels, whose biases in x1 are given in survey standard errors."""
    biases = {"none": (0, 0, 0), "one bad": (0, 0, 8), "shared": (2, 2, 2), "scattered": (-2, 1, 4)}

    def sample(rng, n, bias):
        x1, x2, noise = rng.standard_normal((3, n))
        return pd.DataFrame({"y": 1 + (0.5 + bias / 10) * x1 + 0.2 * x2 + noise, "x1": x1, "x2": x2})

    def generate(rng, case):
        panels = {f"panel{k}": sample(rng, 1000, bias) for k, bias in enumerate(biases[case])}
        return sb.stack(probability=sample(rng, 100, 0), **panels), {"Intercept": 1, "x1": 0.5, "x2": 0.2}

    return study(
        {"blend": sb.BlendedRegression("y ~ x1 + x2")}, generate, {"case": list(biases)}, replications
    )


# Real populations with simulated selection. None of these was used to choose the prior's constants.
# Each has its population, formula, family, and the log odds of joining the panel.
REAL = {
    "Blood pressure: young, educated": (
        "nhanes", "systolic ~ age + female + race", "gaussian",
        lambda d: -0.04 * (d.age - 50) + 1.5 * (d.education == "College degree") - 2,
    ),
    "HDL: healthy volunteers": (
        "nhanes", "hdl ~ age + female + smoker + education", "gaussian",
        lambda d: 2.0 * d.health.isin(["Very good", "Excellent"]) - 0.1 * (d.bmi - 29) - 2,
    ),
    "Diabetes: the sick stay away": (
        "nhanes", "diabetes ~ age + bmi + female", "binomial",
        lambda d: -1.5 * (d.hba1c > 7) * (d.age > 55) + 0.3 * d.income_ratio - 2,
    ),
    "Meals out: the busy stay away": (
        "nhanes", "meals_out ~ age + female + income_ratio", "poisson",
        lambda d: -0.15 * d.meals_out - 1,
    ),
    "Schools: high scorers only": (
        "schools", "api00 ~ meals + ell + stype", "gaussian",
        lambda d: 20.0 * (d.api00 > 600) - 20,
    ),
    "30 districts by size: improvers": (
        "districts", "api00 ~ meals + ell + stype", "gaussian",
        lambda d: 0.03 * (d.api00 - d.api99) - 2,
    ),
    "15 whole districts: improvers": (
        "whole districts", "api00 ~ meals + ell + stype", "gaussian",
        lambda d: 0.03 * (d.api00 - d.api99) - 2,
    ),
}  # fmt: skip


def real(replications):
    """A survey of 200 rows, or of districts, and a self-selected panel of 2,000."""

    def estimators(case):
        name, formula, family, _ = REAL[case]
        design = sb.Design(psu="psu") if "districts" in name else None
        return {"blend": sb.BlendedRegression(formula, family=family, design=design)}

    @cache
    def population(case):
        name, formula, family, odds = REAL[case]
        frame = sb.datasets.load_nhanes(complete=True) if name == "nhanes" else sb.datasets.load_schools()
        truth = sb.SurveyRegression(formula, family=family).fit(frame).coef_
        chance = special.expit(odds(frame).to_numpy(float))
        peers = None
        if name == "districts":
            members = frame.groupby("dnum").indices
            peers = [members[district] for district in frame["dnum"]]
        elif name == "whole districts":
            peers = list(frame.groupby("dnum").indices.values())
        return frame[[c for c in frame if c in formula.split()]], truth, chance / chance.sum(), peers

    def generate(rng, case):
        frame, truth, chance, peers = population(case)
        if REAL[case][0] == "whole districts":  # Equal chances, and sizes from 1 to 552.
            drawn = [frame.iloc[peers[k]].assign(psu=psu) for psu, k in enumerate(rng.choice(len(peers), 15))]
            survey = pd.concat(drawn)
        elif peers:  # Six schools from each district, so that every school has the same chance.
            rows = np.concatenate([rng.choice(peers[k], 6) for k in rng.choice(len(frame), 30)])
            survey = frame.iloc[rows].assign(psu=np.arange(180) // 6)
        else:
            survey = frame.iloc[rng.choice(len(frame), 200)]
        return sb.stack(probability=survey, panel=frame.iloc[rng.choice(len(frame), 2000, p=chance)]), truth

    return study(estimators, generate, {"case": list(REAL)}, replications)


STUDIES = {function.__name__: function for function in (unbiased, grid, single, hard, several, real)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--replications", type=int, default=1000)
    arguments = parser.parse_args()
    for name in arguments.studies or STUDIES:
        table = STUDIES[name](arguments.replications)
        print(
            f"\n{name}: {STUDIES[name].__doc__}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True
        )
