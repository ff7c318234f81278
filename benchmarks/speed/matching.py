"""HotDeck against StatMatch, and BayesianMatching against Bae and Kim's grid Gibbs sampler."""

from functools import partial

import numpy as np

import surveyblend as sb
from surveyblend.core.diagnostics import bulk_ess
from tests.oracles.matching import grid_gibbs, normal_files

from . import Local, Memory, R, Speed
from .workloads import FACTORS, respondents

NUMERIC = "income + score"


def files(recipients, donors):
    return {
        "a": respondents(recipients, seed=2).drop(columns="yes"),
        "b": respondents(donors, seed=1, lean=0.4),
    }


def hot_deck(a, b, common=NUMERIC, distance="euclidean", **settings):
    data, deck = sb.stack(a=a, b=b), sb.HotDeck(f"yes ~ {common}", distance=distance, **settings)
    return lambda: deck.fit(data)


def statmatch(function, options, common=NUMERIC):
    names = ", ".join(f'"{name}"' for name in common.split(" + "))
    call, warmup = (f"{function}({rows}, c({names}), {options})" for rows in ("a, b", "a[1:20, ], b[1:30, ]"))
    return [R(f"StatMatch {function}", call, packages=("StatMatch",), warmup=warmup)]


def hundred_people():
    return {"data": normal_files(np.random.default_rng(0))[0]}


def direct(data):
    model = sb.BayesianMatching("y + z ~ x", prior="shrinkage")
    return lambda: model.fit(data)


def gibbs(data):
    """One chain of the published length: 20,000 sweeps, of which the first 5,000 are dropped."""
    rows = data[["x", "y", "z"]].to_numpy()
    return lambda: np.concatenate(grid_gibbs(rows, np.random.default_rng(0), 20_000, burn=5000), axis=-1)


def least_ess(result):
    if isinstance(result, sb.BayesianMatching):
        return result.summary()["ess"].min()
    return min(bulk_ess(draws) for draws in np.moveaxis(result, -1, 0))


MIXED = f"{FACTORS} + {NUMERIC}"
CASES = [
    Speed(
        "Nearest donor, 10,000 from 20,000",
        partial(files, 10_000, 20_000),
        hot_deck,
        statmatch("NND.hotdeck", 'dist.fun = "Euclidean"'),
        target=200,
    ),
    Speed(
        "Nearest donor on a tree, 10,000 from 75,000",
        partial(files, 10_000, 75_000),
        hot_deck,
        statmatch("RANDwNND.hotdeck", 'dist.fun = "ANN", cut.don = "exact", k = 1'),
        target=2,
    ),
    Speed(
        "Each donor once, 1,000 from 1,500",
        partial(files, 1000, 1500),
        partial(hot_deck, max_uses=1),
        statmatch("NND.hotdeck", 'dist.fun = "Euclidean", constrained = TRUE'),
        target=50,
    ),
    Speed(
        "Gower distance on five factors and two numbers, 2,000 from 5,000",
        partial(files, 2000, 5000),
        partial(hot_deck, common=MIXED, distance="gower"),
        statmatch("NND.hotdeck", 'dist.fun = "Gower"', MIXED),
    ),
    Speed(
        "Bayesian matching, 100 people",
        hundred_people,
        direct,
        [Local("grid Gibbs sampler in NumPy", gibbs, ess=least_ess)],
        target=100,
        ess=least_ess,
    ),
    Memory(
        "Gower distance, a million recipients from a million donors: memory",
        partial(files, 1_000_000, 1_000_000),
        partial(hot_deck, common=MIXED, distance="gower"),
        limit=2,
    ),
]
