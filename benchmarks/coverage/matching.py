"""Coverage of the 95% intervals of statistical matching: the estimators' own, and those pooled over files."""

import sys

import numpy as np
import pandas as pd

import surveyblend as sb

FORMULA = "y + z ~ x"
ADULTS = sb.datasets.load_nhanes(complete=True)
POPULATIONS = {
    "normal": np.array([[1, 0.6, 0.5], [0.6, 1, 0.6], [0.5, 0.6, 1]]),
    "cholesterol": ADULTS[["bmi", "hdl", "cholesterol"]].to_numpy(float),
    "hba1c": ADULTS[["bmi", "hdl", "hba1c"]].to_numpy(float),
}
SCENARIOS = {  # population, and the rows with y, with z and with both
    "Normal, 60 + 40": ("normal", 60, 40, 0),
    "Normal, 60 + 40 + 20 with both": ("normal", 60, 40, 20),
    "Normal, 600 + 400, weighted, 20 PSUs with z": ("normal", 600, 400, 0),
    "Cholesterol, 60 + 40": ("cholesterol", 60, 40, 0),
    "HbA1c, 60 + 40": ("hba1c", 60, 40, 0),
    "HbA1c, 600 + 400": ("hba1c", 600, 400, 0),
}
POOLED = ["Normal, 60 + 40", "Normal, 60 + 40 + 20 with both", "Cholesterol, 60 + 40", "HbA1c, 600 + 400"]


def generate(rng, scenario):
    name, a, b, both = SCENARIOS[scenario]
    population, n = POPULATIONS[name], a + b + both
    rows = (
        rng.multivariate_normal(np.zeros(3), population, n) if name == "normal" else rng.choice(population, n)
    )
    psu = np.arange(n)
    if "PSUs" in scenario:  # a fifth of the variance lies between PSUs
        psu[a:] = np.arange(b) % 20
        rows[a:] = (
            0.8**0.5 * rows[a:] + 0.2**0.5 * rng.multivariate_normal(np.zeros(3), population, 20)[psu[a:]]
        )
    full = pd.DataFrame(rows, columns=["x", "y", "z"]).assign(psu=psu, weight=rng.uniform(1, 5, n))
    files = {"a": full[:a].drop(columns="z"), "b": full[a : a + b].drop(columns="y"), "c": full[a + b :]}
    return sb.stack(**{label: file for label, file in files.items() if len(file)})


def truth(scenario):
    name = SCENARIOS[scenario][0]
    population = POPULATIONS[name]
    mean, cov = (
        (0.0, population) if name == "normal" else (population[:, 2].mean(), np.cov(population.T, ddof=0))
    )
    correlation = cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
    return {
        "mean of z": mean,
        "sd of z": np.sqrt(cov[2, 2]),
        "corr(x, z)": correlation[0, 2],
        "corr(y, z)": correlation[1, 2],
        "z on x": cov[0, 2] / cov[0, 0],
        "z on y": cov[1, 2] / cov[1, 1],
    }


def settings(scenario):
    design = sb.Design(weights="weight", psu="psu") if "PSUs" in scenario else None
    return {"design": design, "draws": 1000, "chains": 1}


def own(model, data):
    names = {"z": "mean of z", "mu[z]": "mean of z", "sigma[z]": "sd of z"}
    return model.summary().rename(names | {"correlation[x, z]": "corr(x, z)", "correlation": "corr(y, z)"})


def analysis(file):
    """The mean of z and its two simple regressions, with the textbook standard errors."""
    z, n = file["z"].to_numpy(), len(file)
    others = np.array([file["x"].to_numpy(), file["y"].to_numpy()])
    slopes = (others - others.mean(axis=1, keepdims=True)) @ z / n / others.var(axis=1)
    errors = np.sqrt((z.var() / others.var(axis=1) - slopes**2) / (n - 2))
    return np.append(z.mean(), slopes), np.append(z.std(ddof=1) / np.sqrt(n), errors)


def pooled(**method):
    def report(model, data):
        table = sb.pool(model.impute(20, **method), analysis)
        return table.set_axis(["mean of z", "z on x", "z on y"])

    return report


def show(estimators, scenarios, report, terms, replications=500):
    records = sb.studies.simulate(
        estimators,
        generate,
        lambda scenario: {term: truth(scenario)[term] for term in terms},
        scenarios={"scenario": scenarios},
        replications=replications,
        report=report,
        random_state=0,
        progress=False,
    )
    print("| Method | Interval for |", " | ".join(scenarios), "|\n|---|---|" + "--:|" * len(scenarios))
    for (name, term), cells in records.groupby(["estimator", "term"], sort=False):
        print(f"| {name} | {term} |", " | ".join(f"{100 * c:.1f}" for c in cells["coverage"]), "|")
    print(f"Failed fits: {records['failed'].max()}\n", flush=True)


def bayesian(scenario):
    return {
        "Bayesian": sb.BayesianMatching(FORMULA, **settings(scenario)),
        "Bayesian, shrinkage": sb.BayesianMatching(FORMULA, prior="shrinkage", **settings(scenario)),
    }


def others(scenario):
    return {
        "Regression": sb.RegressionMatching("z ~ x", **settings(scenario)),
        "Hot deck": sb.HotDeck("z ~ x", **settings(scenario)),
        "Hot deck, random": sb.HotDeck("z ~ x", method="random", **settings(scenario)),
        "Hot deck, rank": sb.HotDeck("z ~ x", method="rank", **settings(scenario)),
    }


def imputers(scenario):
    model = sb.BayesianMatching(FORMULA, **settings(scenario))
    return {"Model draws": model, "Predictive mean matching": model, "Hot deck": sb.HotDeck(FORMULA)}


def own_intervals():
    show(bayesian, list(SCENARIOS), own, ["mean of z", "sd of z", "corr(x, z)", "corr(y, z)"])
    show(others, list(SCENARIOS), own, ["mean of z"])


def pooled_intervals():
    reports = {
        "Model draws": pooled(),
        "Predictive mean matching": pooled(method="pmm"),
        "Hot deck": pooled(),
    }
    show(imputers, POOLED, reports, ["mean of z", "z on x", "z on y"], replications=300)


if __name__ == "__main__":
    parts = {"own": own_intervals, "pooled": pooled_intervals}
    for part in sys.argv[1:] or parts:
        parts[part]()
