"""Coverage of the intervals at the true phi: ``python -m benchmarks.coverage.pattern_mixture``.

Give names from ``SECTIONS`` as arguments to run only those.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special

import surveyblend as sb
from tests.oracles.pattern_mixture import World

DRAWS = {"draws": 1000, "chains": 1}
PHI = [0.0, 0.5, 1.0]
HARD = {
    "n = 100": (100, {"rho": 0.6}),
    "n = 200, 15 covariates": (200, {"covariates": 15}),
    "n = 2,000, rho = 0.15": (2000, {"rho": 0.15}),
    "n = 2,000, 1.4% events": (2000, {"threshold": 2.2}),
}


def both_outcomes(world, population=None, design=None):
    formula = f"u + y ~ {world.right}"
    return sb.ProxyPatternMixture(formula, phi=world.phi, population=population, design=design, **DRAWS)


class Census(sb.ProxyPatternMixture):
    """Takes a frame of the whole population, so that each replication can have a new one."""

    def fit(self, X, y=None):
        self.population = sb.Population.from_frame(X)
        return super().fit(X[X["selected"]])


def model_estimators(known, phi):
    world = World(phi)
    if known == "census of 3,000":
        return {"fit": Census(**both_outcomes(world).get_params())}
    if known == "moments":
        return {"fit": both_outcomes(world, sb.Population.from_moments(*world.moments()))}
    return {"fit": both_outcomes(world, design=sb.Design(weights="weight"))}


def model_data(rng, known, phi):
    """2,000 selected rows of a population that follows the model exactly."""
    world = World(phi)
    sample = world.people(rng, 2000)
    if known == "moments":
        return sample, world.truth()
    if known == "census of 3,000":
        everyone = pd.concat([sample, world.people(rng, 1000, selected=False)], ignore_index=True)
        return everyone.assign(selected=everyone.index < 2000), everyone[["u", "y"]].mean()
    pool = world.people(rng, 667, selected=False)[world.names]
    weight = np.where(pool["z0"] > world.on_z * world.shift, 2.0, 1.0)  # 500 rows on average
    survey = pool.assign(weight=weight)[rng.random(len(pool)) < 1 / weight]
    return sb.stack(probability=survey, panel=sample), world.truth()


def hard_estimators(case, phi):
    world = World(phi, **HARD[case][1])
    model = both_outcomes(world, sb.Population.from_moments(*world.moments()))
    return {
        name: type(model)(**{**model.get_params(), "formula": f"{name} ~ {world.right}"}) for name in "uy"
    }


def hard_data(rng, case, phi):
    world = World(phi, **HARD[case][1])
    return world.people(rng, HARD[case][0]), world.truth()


def selection_data(rng, covariates, phi):
    """People opt in by a logistic rule, so the model holds only roughly. About 2,000 of 20,000 do."""
    shape = (20_000, 3)
    z = rng.standard_normal(shape) if covariates == "normal" else (rng.random(shape) < 0.3) / 0.21**0.5
    x = (z - z.mean(axis=0)).sum(axis=1) / 3**0.5
    u = 0.5 * x + 0.75**0.5 * rng.standard_normal(len(x))
    index = (1 - phi) * x + phi * u
    selected = rng.random(len(x)) < special.expit(-2.3 + 0.5 * index / index.std())
    everyone = pd.DataFrame(z, columns=World(phi).names).assign(u=u, y=1 * (u > 0.3), selected=selected)
    return everyone, everyone[["u", "y"]].mean()


def coefficient_estimators(known, phi):
    mean, covariance = coefficient_world(phi)[1:3]
    population = sb.Population.from_moments(mean, covariance) if known == "moments" else None
    model = sb.PatternMixtureRegression(
        "y ~ t", auxiliary="z0 + z1 + z2", phi=phi, population=population, **DRAWS
    )
    return {"fit": model}


def coefficient_world(phi):
    """Among the non-selected the index also rises by 0.3 with a standard normal term t."""
    world = World(phi)
    mean, covariance = world.moments()
    slopes = pd.Series({**dict.fromkeys(world.names, 0.3 * world.on_z), "t": 1.0})
    covariance = covariance.reindex(index=slopes.index, columns=slopes.index, fill_value=0.0)
    truth = {"Intercept": world.on_u * world.shift, "t": 1 + 0.3 * world.on_u}
    return world, {**mean, "t": 0.0}, covariance + np.outer(slopes, slopes), truth


def coefficient_data(rng, known, phi):
    world, _, _, truth = coefficient_world(phi)
    t = rng.standard_normal(2500)
    sample = world.people(rng, 2000).assign(t=t[500:], y=lambda frame: frame.t + frame.u)
    if known == "moments":
        return sample, truth
    survey = world.people(rng, 500, selected=False)[world.names] + 0.3 * world.on_z * t[:500, None]
    return sb.stack(probability=survey.assign(t=t[:500]), panel=sample), truth


SECTIONS = {
    "model": (model_estimators, model_data, {"known": ["moments", "survey of 500", "census of 3,000"]}, 1000),
    "coefficients": (coefficient_estimators, coefficient_data, {"known": ["moments", "survey of 500"]}, 1000),
    "hard": (hard_estimators, hard_data, {"case": list(HARD)}, 400),
    "selection": (
        lambda covariates, phi: {"fit": Census(**both_outcomes(World(phi)).get_params())},
        selection_data,
        {"covariates": ["normal", "dummies"]},
        400,
    ),
}
# Two cells that came out low, again with more replications and another seed.
SECTIONS["recheck-census"] = (
    model_estimators,
    model_data,
    {"known": ["census of 3,000"], "phi": [0.0]},
    4000,
)
SECTIONS["recheck-selection"] = (*SECTIONS["selection"][:2], {"covariates": ["normal"], "phi": [1.0]}, 2000)


def main(names):
    warnings.filterwarnings("ignore", "Failed fits")  # the table counts them
    for name in names or SECTIONS:
        estimators, generate, scenarios, replications = SECTIONS[name]
        table = sb.studies.simulate(
            estimators,
            generate,
            scenarios={**scenarios, "phi": scenarios.get("phi", PHI)},
            replications=replications,
            random_state=int(name.startswith("recheck")),
            progress=False,
        )
        table = table[table["fits"] > 0].droplevel("estimator")
        print(f"\n{name}: {replications} replications", flush=True)
        print(table[["coverage", "bias", "width", "failed"]].round(3).to_string())
        for reason in table["reasons"][table["failed"] > 0].str[:90].unique():
            print(reason)


if __name__ == "__main__":
    main(sys.argv[1:])
