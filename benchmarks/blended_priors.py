"""The simulation of Wiśniowski and others (2020), in full. Run ``python -m benchmarks.blended_priors``."""

import pandas as pd

import surveyblend as sb
from surveyblend.studies.reproduction import SCENARIOS, TERMS


def generate(rng, scenario="A", n=100, n_panel=1000, factor=1.5):
    """One cell's samples as rows."""
    model, frames = SCENARIOS[scenario], {}
    biased = model._replace(coef=model.coef * [1, 1, factor])
    for label, (X, y) in {"probability": model.rows(rng, n), "panel": biased.rows(rng, n_panel)}.items():
        frames[label] = pd.DataFrame({"x1": X[:, 1], "x2": X[:, 2], "y": y})
    return sb.stack(**frames)


def truth(scenario="A"):
    return pd.Series(SCENARIOS[scenario].coef, TERMS)


def overview(table):
    """For each prior, over all 720 cells and terms. Errors are relative to the noninformative prior's."""
    columns = {}
    for measure in ("posterior_mse", "mse"):
        wide = table[measure].unstack("estimator")
        relative = wide.div(wide["noninformative"], axis=0)
        columns[measure, "no bias"] = relative.xs(1.0, level="factor").mean()
        columns[measure, "bias"] = relative.drop(1.0, level="factor").mean()
        columns[measure, "worst"] = relative.max()
    for measure in ("coverage", "safe_coverage"):
        wide = table[measure].unstack("estimator")
        columns[measure, "mean"], columns[measure, "worst"] = wide.mean(), wide.min()
    return pd.DataFrame(columns)


if __name__ == "__main__":
    table = sb.studies.reproduce_blended_priors(adaptive_intervals=5, n_jobs=-1, random_state=2020)
    print(overview(table).round(2).to_string())
    print("Median Monte Carlo error of a coverage:", table["coverage_mcse"].median().round(3))
