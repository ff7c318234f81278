"""Coverage of the population estimators' 95% intervals, on a simulated population.

python -m benchmarks.coverage.population [--replications 1000] [--only TEXT]

The population has 200,000 people in 2,000 clusters. The reference draws 50 clusters in 5 strata, and about
1,000 people with unequal chances. The panel is about 1,000 volunteers. Each of ten subgroups has about 100
rows in each sample.
"""

import argparse
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

import surveyblend as sb

CLUSTERS, MEMBERS, STRATA, DRAWN, GROUPS = 2000, 100, 5, 10, 10
RIGHT, WRONG = "age + female + educ", "female + educ"
DESIGN = sb.Design(weights="weight", strata="stratum", psu="psu")
STATISTICS = ["mean", "total", "median", "share", "group mean", "group share", "difference"]


@cache
def population():
    rng, size = np.random.default_rng(2027), CLUSTERS * MEMBERS
    psu = np.repeat(np.arange(CLUSTERS), MEMBERS)

    def clustered(correlation):
        shared = np.sqrt(correlation) * rng.normal(size=CLUSTERS)[psu]
        return shared + np.sqrt(1 - correlation) * rng.normal(size=size)

    age, female = ndtr(clustered(0.15)), rng.integers(2, size=size)
    educ, group = np.digitize(clustered(0.15), [-0.4, 0.6]), rng.integers(GROUPS, size=size)
    expected = 10 + 20 * age - 2 * female + 4 * educ + 0.5 * group
    chance = expit(-2.2 + 2 * age + 0.4 * female + 0.3 * educ + 0.05 * group)
    joining = expit(-5.4 - 1.6 * age + 0.3 * female + 0.6 * educ)
    people = pd.DataFrame(
        {
            "spend": expected * np.exp(0.75 * clustered(0.03) - 0.75**2 / 2),
            "agrees": (rng.random(size) < chance).astype(float),
            "age": age,
            "female": female,
            "educ": pd.Categorical.from_codes(educ, ["low", "middle", "high"]),
            "group": group,
            "psu": psu,
            "stratum": psu % STRATA,
        }
    )
    return people, joining * 1000 / joining.sum()


def generate(rng):
    people, joining = population()
    places = [rng.choice(CLUSTERS // STRATA, DRAWN, replace=False) * STRATA + h for h in range(STRATA)]
    members = people.iloc[(np.concatenate(places)[:, None] * MEMBERS + np.arange(MEMBERS)).ravel()]
    chance = np.where(members["female"] == 1, 0.26, 0.14)
    reference = members.assign(weight=CLUSTERS / (STRATA * DRAWN) / chance)[rng.random(len(chance)) < chance]
    panel = people[rng.random(len(people)) < joining].drop(columns=["psu", "stratum"])
    # A second copy of each outcome, which the panel overstates by about three of the survey's errors.
    reference = reference.assign(spend_off=reference["spend"], agrees_off=reference["agrees"])
    flipped = np.maximum(panel["agrees"], rng.random(len(panel)) < 0.09)
    return sb.stack(
        probability=reference, panel=panel.assign(spend_off=1.12 * panel["spend"], agrees_off=flipped)
    )


def truth():
    people, _ = population()
    groups = people.groupby("group")[["spend", "agrees"]].mean()
    return {
        "mean": people["spend"].mean(),
        "total": people["spend"].sum(),
        "median": people["spend"].median(),
        "share": people["agrees"].mean(),
        **{f"group mean/{g}": value for g, value in groups["spend"].items()},
        **{f"group share/{g}": value for g, value in groups["agrees"].items()},
        **{f"difference/{g}": value - groups["spend"][0] for g, value in groups["spend"][1:].items()},
    }


def report(model, data, wanted):
    """The tables that are ``wanted``, under the labels of `truth`."""
    numbers, shares = model.summary().index
    calls = {
        "mean": lambda: model.summary().iloc[:1],
        "share": lambda: model.summary().iloc[1:],
        "total": lambda: model.estimate(numbers, statistic="total"),
        "median": lambda: model.estimate(numbers, statistic="quantile"),
        "group mean": lambda: model.estimate(numbers, by="group"),
        "group share": lambda: model.estimate(shares, by="group"),
        "difference": lambda: model.estimate(numbers, by="group", versus=0),
        "wald": lambda: model.estimate(numbers, by="group", interval="wald"),
    }
    tables = []
    for name in wanted:
        table, label = calls[name](), "group mean" if name == "wald" else name
        groups = table.index.get_level_values("group") if len(table) > 1 else None
        tables.append(table.set_axis([label] if groups is None else [f"{label}/{g}" for g in groups]))
    return pd.concat(tables)


def methods():
    """Each estimator with its statistics. Those that fit many models for one row do fewer."""
    right, wrong = (f"spend + agrees ~ {side}" for side in (RIGHT, WRONG))
    main = ["mean", "share", "group mean", "group share"]
    learners = {
        "outcome_model": make_pipeline(StandardScaler(), KNeighborsRegressor(30)),
        "selection_model": make_pipeline(SplineTransformer(3, 2), LogisticRegression()),
        "folds": 2,
    }
    table = {
        "SurveyMean": (sb.SurveyMean("spend + agrees ~ 1"), STATISTICS),
        "Raking": (sb.Calibration(right), STATISTICS),
        "Raking, Wald interval": (sb.Calibration(right), ["wald"]),
        "Bounded raking": (sb.Calibration(right, bounds=(0.3, 3)), STATISTICS),
        "Propensity": (sb.PropensityWeighting(right), STATISTICS),
        "Calibrated propensity": (sb.PropensityWeighting(right, method="calibrated"), STATISTICS),
        "Imputation, GLM": (sb.MassImputation(right), STATISTICS),
        "Imputation, nearest": (sb.MassImputation(right, method="nearest"), main),
        "Imputation, PMM": (sb.MassImputation(right, method="pmm"), main),
        "Doubly robust": (sb.DoublyRobust(right), STATISTICS),
        "Doubly robust, outcome wrong": (sb.DoublyRobust(wrong, selection=RIGHT), STATISTICS),
        "Doubly robust, selection wrong": (sb.DoublyRobust(right, selection=WRONG), STATISTICS),
        "Doubly robust, both wrong": (sb.DoublyRobust(wrong), main),
        "Doubly robust, learners": (sb.DoublyRobust(right, **learners), ["mean", "share"]),
        "Blend, sound panel": (sb.BlendedMean(right), main),
        "Blend, biased panel": (sb.BlendedMean(f"spend_off + agrees_off ~ {RIGHT}"), main),
    }
    return {name: (model.set_params(design=DESIGN), wanted) for name, (model, wanted) in table.items()}


def percentages(scores, column):
    """Coverage by statistic: the mean over subgroups, with their least and greatest."""

    def cell(values):
        spread = f" ({values.min():.1f}-{values.max():.1f})" if len(values) > 1 else ""
        return f"{values.mean():.1f}{spread}"

    values = 100 * scores[column].dropna()
    keys = [
        values.index.get_level_values("estimator"),
        values.index.get_level_values("term").str.split("/").str[0],
    ]
    table = values.groupby(keys, sort=False).agg(cell).unstack(sort=False)
    return table.reindex(columns=STATISTICS).astype(object).fillna("")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the methods whose names hold this text")
    options = parser.parse_args()
    chosen = {name: method for name, method in methods().items() if options.only in name}
    true, parts = truth(), []
    for wanted in dict.fromkeys(tuple(wanted) for _, wanted in chosen.values()):
        kinds = {"group mean" if kind == "wald" else kind for kind in wanted}
        scores = sb.studies.simulate(
            {name: model for name, (model, own) in chosen.items() if tuple(own) == wanted},
            generate,
            {term: value for term, value in true.items() if term.split("/")[0] in kinds},
            replications=options.replications,
            report=partial(report, wanted=wanted),
            random_state=1,
            progress=False,
        )
        parts.append(scores)
    scores = pd.concat(parts).reindex(list(chosen), level="estimator")
    print(f"Skewness of the outcome: {population()[0]['spend'].skew():.1f}")
    print(percentages(scores, "coverage").to_string())
    if "safe_coverage" in scores:
        print("\nSafe intervals\n" + percentages(scores, "safe_coverage").to_string())
    print("\nThe overall mean and the first subgroup's")
    shown = scores.query("term in ['mean', 'group mean/0']")
    print(
        shown.filter(regex="^(bias|mse|variance|posterior_variance|width|safe_width)$").round(2).to_string()
    )
    print(f"\nFailed fits: {scores['failed'].groupby(level='estimator').max().sum()}")


if __name__ == "__main__":
    main()
