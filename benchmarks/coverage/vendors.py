"""Coverage and accuracy of VendorAverage on simulated vendors.

Run as ``python -m benchmarks.coverage.vendors [alone] [reference] [accuracy]``. By default all three run.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import surveyblend as sb

MEANS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}
INTERCEPTS = {"gaussian": 5.0, "binomial": -0.5, "poisson": 1.5}
SIZES = [300, 1000, 500, 2000, 400, 800, 600, 1200]
COSTS = [8, 1, 2, 1, 3, 4, 2, 5]
# Each shape has mean 0 and variance 1, but for the first and dearest vendor of "unequal".
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.uniform(-(3**0.5), 3**0.5, size),
    "unequal": lambda rng, size: rng.normal(size=size) * np.where(np.arange(size[0]) == 0, 4, 1)[:, None],
    "skewed": lambda rng, size: rng.exponential(size=size) - 1,
}


def coefficients(family, terms=4):
    names = ["Intercept", *(f"x{j}" for j in range(1, terms))]
    return pd.Series([INTERCEPTS[family], *[0.6 / np.sqrt(terms - 1)] * (terms - 1)], names)


def outcomes(rng, family, eta):
    if family == "gaussian":
        return eta + rng.normal(size=len(eta))
    return rng.binomial(1, expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))


def generate(rng, family="gaussian", vendors=8, bias=0.15, shape="normal", shared=0, n=0, psus=0, terms=4):
    """Every coefficient of every vendor is off by `shared`, plus its own draw with sd `bias`."""
    beta = coefficients(family, terms)
    errors = np.vstack([np.zeros(terms), shared + bias * SHAPES[shape](rng, (vendors, terms))])
    source = np.repeat(np.arange(vendors + 1), [n, *SIZES[:vendors]])
    X = np.column_stack([np.ones(len(source)), rng.normal(size=(len(source), terms - 1))])
    eta = np.vecdot(X, beta.to_numpy() + errors[source])
    psu = np.arange(len(source)) % max(psus, 1)
    if psus:
        eta[:n] += 0.3 * rng.normal(size=psus)[psu[:n]]
    labels = pd.Categorical.from_codes(source, ["probability", *(f"v{k}" for k in range(vendors))])
    weight = np.where(source == 0, rng.uniform(1, 3, len(source)), np.nan)
    columns = {"y": outcomes(rng, family, eta), "source": labels, "weight": weight, "psu": psu}
    return pd.DataFrame({**dict(zip(beta.index[1:], X.T[1:], strict=True)), **columns})


def estimator(family="gaussian", vendors=8, n=0, psus=0, terms=4, **settings):
    formula = "y ~ " + " + ".join(coefficients(family, terms).index[1:])
    design = sb.Design(weights="weight", psu="psu" if psus else None) if n else None
    costs = {f"v{k}": cost for k, cost in enumerate(COSTS[:vendors])}
    return sb.VendorAverage(formula, family=family, costs=costs, design=design, **settings)


def estimators(bias, shape, shared, **scenario):
    methods = ["simple", "cost", "lasso", "lasso_select"][: 4 if scenario["n"] else 2]
    return {method: estimator(method=method, **scenario) for method in methods}


def truth(family, n, **_):
    beta = coefficients(family)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    mean = MEANS[family](beta.iloc[0] + 0.6 * nodes) @ weights / weights.sum()
    return {**beta, "average": mean} if n else beta


def report(model, data):
    summary = model.summary()
    return pd.concat([summary, model.means().loc[["average"]]]) if "reference" in summary else summary


def grid(**settings):
    base = {"family": "gaussian", "shape": "normal", "bias": 0.15, "shared": 0.0, "n": 0, "psus": 0}
    return {**{name: [value] for name, value in base.items()}, **settings}


def coverage(scenarios, replications):
    table = sb.studies.simulate(
        estimators,
        generate,
        truth,
        scenarios=scenarios,
        replications=replications,
        report=report,
        random_state=1,
        progress=False,
    )
    cells = table.index.names[:-1]
    is_mean = table.index.get_level_values("term") == "average"
    result = (
        table[~is_mean]
        .groupby(level=cells, sort=False)
        .agg(
            coverage=("coverage", "mean"),
            worst_term=("coverage", "min"),
            width=("width", "mean"),
            failed=("failed", "max"),
        )
    )
    if is_mean.any():
        result["implied_mean"] = table[is_mean].droplevel("term")["coverage"]
    print(f"{replications} replications", result.round(3).to_string(), sep="\n", flush=True)


def alone():
    coverage(
        [
            grid(vendors=[3, 5, 8], bias=[0.0, 0.05, 0.5]),
            grid(vendors=[3, 8], bias=[0.5], shape=["uniform", "unequal", "skewed"]),
            grid(vendors=[3, 8], bias=[0.3], family=["binomial", "poisson"]),
        ],
        600,
    )


def reference():
    coverage(
        [
            grid(vendors=[3, 8], n=[800], family=list(MEANS)),
            grid(vendors=[5], n=[100]),
            grid(vendors=[5], n=[800], psus=[25]),
            grid(vendors=[8], n=[800], bias=[0.05], shared=[0.08, 0.4]),
        ],
        400,
    )


VARIANTS = {"min": {}, "1se": {"penalty": "1se"}, "cp": {"penalty": "cp"}, "response": {"scale": "response"}}


def squared_errors(rng, scenario):
    """One sample's errors: against the truth, as reported, and against new answers from the same people."""
    data, family = generate(rng, **scenario), scenario["family"]
    rows = data[data["source"] == "probability"]
    beta = coefficients(family, scenario["terms"])
    eta = beta.iloc[0] + rows[beta.index[1:]].to_numpy() @ beta.iloc[1:].to_numpy()
    settings = {name: value for name, value in scenario.items() if name != "bias"}
    models = {"simple": estimator(**settings).fit(data)}
    for name, variant in VARIANTS.items():
        models[name] = estimator(method="lasso", **settings, **variant).fit(data)
    models["select"] = estimator(method="lasso_select", **settings).fit(data)
    fitted = {name: model.predict(rows) for name, model in models.items()}
    again = sb.SurveyRegression(models["min"].formula, family=family, design=models["min"].design)
    fresh = again.fit(rows.assign(y=outcomes(rng, family, eta))).predict(rows)
    result = {("true", name): np.mean((values - MEANS[family](eta)) ** 2) for name, values in fitted.items()}
    result["true", "reference"] = np.mean((fresh - MEANS[family](eta)) ** 2)
    for name in ("simple", "min", "select"):
        result[name, "in_sample"] = models[name].rmse_ ** 2
        result[name, "crossfit"] = models[name].crossfit_rmse_ ** 2
        result[name, "fresh"] = np.mean((fitted[name] - fresh) ** 2)
    return result


def accuracy(replications=150):
    rng, rows = np.random.default_rng(2), {}
    for family, vendors, terms, bias, n in [
        ("gaussian", 8, 10, 0.15, 800),
        ("gaussian", 8, 10, 0.05, 200),
        ("gaussian", 8, 4, 0.15, 800),
        ("binomial", 8, 4, 0.3, 800),
        ("poisson", 8, 10, 0.1, 800),
        ("poisson", 3, 4, 0.1, 800),
    ]:
        scenario = {"family": family, "vendors": vendors, "terms": terms, "bias": bias, "n": n}
        errors = pd.DataFrame([squared_errors(rng, scenario) for _ in range(replications)])
        rows[tuple(scenario.values())] = np.sqrt(errors.mean())
    table = pd.DataFrame(rows).T.rename_axis(list(scenario))
    table.columns = pd.MultiIndex.from_tuples(table.columns)
    print(f"{replications} replications. True RMSE over that of the simple average:")
    print(table["true"].div(table["true", "simple"], axis=0).round(2).to_string())
    print("Reported RMSE over the RMSE against a fresh reference sample:")
    ratios = {name: table[name].div(table[name, "fresh"], axis=0) for name in ("simple", "min", "select")}
    print(pd.concat(ratios, axis=1).drop(columns="fresh", level=1).round(2).to_string())


if __name__ == "__main__":
    parts = {"alone": alone, "reference": reference, "accuracy": accuracy}
    for part in sys.argv[1:] or parts:
        parts[part]()
