"""Coverage of SurveyRegression's 95% intervals, over samples drawn from the real California schools."""

import numpy as np
import pandas as pd

import surveyblend as sb

SCHOOLS = sb.datasets.load_schools().dropna(subset=["enroll"], ignore_index=True)
DISTRICTS = SCHOOLS["dnum"].unique()
MODELS = {
    "gaussian": "api00 ~ meals + ell",
    "binomial": "awards ~ meals + ell",
    "probit": "awards ~ meals + ell",
    "poisson": "enroll ~ meals + ell",
}


def simple(rng, n):
    return SCHOOLS.sample(n, random_state=rng).assign(weight=len(SCHOOLS) / n, fpc=len(SCHOOLS))


def stratified(rng, sizes):
    strata = [(SCHOOLS[SCHOOLS["stype"] == name], n) for name, n in sizes.items()]
    return pd.concat(s.sample(n, random_state=rng).assign(weight=len(s) / n, fpc=len(s)) for s, n in strata)


def clustered(rng, districts):
    drawn = SCHOOLS[SCHOOLS["dnum"].isin(rng.choice(DISTRICTS, districts, replace=False))]
    return drawn.assign(weight=len(DISTRICTS) / districts, fpc=len(DISTRICTS))


def jackknife(rng, districts):
    drawn = clustered(rng, districts)
    kept = ~pd.get_dummies(pd.Series(pd.factorize(drawn["dnum"])[0], drawn.index), prefix="rep")
    return drawn.join(kept.mul(drawn["weight"] * districts / (districts - 1), axis=0))


def proportional(rng, districts):
    """Districts drawn with replacement in proportion to their schools, then up to five schools in each."""
    members = SCHOOLS.groupby("dnum").indices
    rows = [rng.permutation(members[d])[:5] for d in rng.choice(SCHOOLS["dnum"], districts)]
    sizes = np.array([len(part) for part in rows])
    draw = np.repeat(np.arange(districts), sizes)
    return SCHOOLS.take(np.concatenate(rows)).assign(draw=draw, weight=len(SCHOOLS) / districts / sizes[draw])


def jk1(count):
    return {"replicates": [f"rep_{r}" for r in range(count)], "replicate_type": "jk1"}


DESIGNS = {
    "Simple, 50 schools": (simple, 50, {"fpc": "fpc"}),
    "Simple, 3,000 schools": (simple, 3000, {"fpc": "fpc"}),
    "Stratified, 200 schools": (stratified, {"E": 100, "M": 50, "H": 50}, {"strata": "stype", "fpc": "fpc"}),
    "40 districts drawn by size, up to 5 schools each": (proportional, 40, {"psu": "draw"}),
    "15 whole districts": (clustered, 15, {"psu": "dnum", "fpc": "fpc"}),
    "15 whole districts, jackknife": (jackknife, 15, jk1(15)),
    "100 whole districts": (clustered, 100, {"psu": "dnum", "fpc": "fpc"}),
}


def generate(rng, design):
    draw, size, _ = DESIGNS[design]
    return draw(rng, size)


def study(family):
    census = sb.SurveyRegression(MODELS[family], family=family)

    def estimators(design):
        described = sb.Design(weights="weight", **DESIGNS[design][2])
        return {family: sb.SurveyRegression(MODELS[family], family=family, design=described)}

    truth = census.fit(SCHOOLS).coef_
    return sb.studies.simulate(
        estimators, generate, truth, scenarios={"design": list(DESIGNS)}, random_state=0
    )


if __name__ == "__main__":
    cells = pd.concat(map(study, MODELS)).groupby(["design", "estimator"])
    low, high, failed = 100 * cells["coverage"].min(), 100 * cells["coverage"].max(), cells["failed"].max()
    print("| Design |", " | ".join(MODELS), "| Failed fits |\n|---|" + "--:|" * (len(MODELS) + 1))
    for design in DESIGNS:
        ranges = [f"{low[design, family]:.1f} to {high[design, family]:.1f}" for family in MODELS]
        print("|", " | ".join([design, *ranges, str(failed[design].sum())]), "|")
