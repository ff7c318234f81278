"""WeightedBivariate against PyMC on the same likelihood, and its ABC against pyABC.

All sides use the same priors. pyABC gets the same summaries and twice our simulations, and its script
stops with an error if it comes closer to the exact posterior than we do: the ratio is a lower bound.
"""

from functools import cache, partial

import numpy as np
from scipy import stats

import surveyblend as sb

from . import Memory, Python, Speed

FORMULA = "x + y ~ 1"
PRIORS = {
    "mu_x": stats.norm(76.5, 4.167),
    "mu_y": stats.norm(30, 4),
    "var_x": stats.invgamma(2, scale=4.167**2),
    "var_y": stats.invgamma(2, scale=16),
    "rho": stats.beta(25, 30, loc=-1, scale=2),
    **dict.fromkeys(["gamma_x", "gamma_y"], stats.truncnorm(-(10**-0.5), np.inf, loc=1, scale=10**0.5)),
}
ABC = {"sampler": "abc", "simulations": 10_000, "progress": False}

PYMC = """
import arviz as az, numpy as np, pymc as pm, pytensor.tensor as pt

nodes, masses = np.polynomial.hermite_e.hermegauss(32)
masses = masses / masses.sum()

def log_percentile(z):
    return pm.logcdf(pm.Normal.dist(), z)

with pm.Model() as model:
    mu = pm.Normal("mu", [76.5, 30], [4.167, 4])
    sigma = pt.sqrt(pm.InverseGamma("variance", 2, [4.167**2, 16]))
    rho = 2 * pm.Beta("half_rho", 25, 30) - 1
    gamma = pm.TruncatedNormal("gamma", 1, 10**0.5, lower=0, shape=2)
    zx, zy = (sample["x"].to_numpy() - mu[0]) / sigma[0], (sample["y"].to_numpy() - mu[1]) / sigma[1]
    rest = pt.sqrt(1 - rho**2)
    parent = -(zx**2 + ((zy - rho * zx) / rest) ** 2) / 2 - pt.log(sigma[0] * sigma[1] * rest)
    a, b = pt.exp(gamma[0] * log_percentile(zx)), pt.exp(gamma[1] * log_percentile(zy))
    inner = pt.exp(gamma[1] * log_percentile(rho * nodes[:, None] + rest * nodes)) @ masses
    share = (1 / (1 + gamma)).sum() - (pt.exp(gamma[0] * log_percentile(nodes)) * inner) @ masses
    pm.Potential("likelihood", (parent + pt.log(a + b - a * b)).sum() - len(sample) * pt.log(share))

def fit(draws):
    return pm.sample(
        draws, tune=draws, chains=4, model=model, random_seed=0, progressbar=False,
        compute_convergence_checks=False,
    )
"""

PYABC = """
import numpy as np, pyabc
from scipy import special, stats

rng = np.random.default_rng(0)
np.random.seed(0)
exponent = pyabc.RV("truncnorm", -(10**-0.5), np.inf, 1, 10**0.5)
prior = pyabc.Distribution(
    mu_x=pyabc.RV("norm", 76.5, 4.167), mu_y=pyabc.RV("norm", 30, 4),
    var_x=pyabc.RV("invgamma", 2, scale=4.167**2), var_y=pyabc.RV("invgamma", 2, scale=16),
    rho=pyabc.RV("beta", 25, 30, -1, 2), gamma_x=exponent, gamma_y=exponent,
)
orders = [(1, 1)] + [(total - j, j) for total in (3, 4) for j in range(total + 1)]

def summaries(pair):
    mean, sd = pair.mean(axis=1), pair.std(axis=1)
    x, y = (pair - mean[:, None]) / sd[:, None]
    return {"all": np.r_[mean, np.log(sd), [x**i @ y**j / len(x) for i, j in orders]]}

def simulate(p):
    kept = np.empty((2, 0))
    while kept.shape[1] < len(sample):
        z = rng.standard_normal((2, 3 * len(sample)))
        z[1] = p["rho"] * z[0] + np.sqrt(1 - p["rho"] ** 2) * z[1]
        a, b = special.ndtr(z) ** [[p["gamma_x"]], [p["gamma_y"]]]
        kept = np.hstack([kept, z[:, rng.random(len(a)) < a + b - a * b]])
    scaled = kept[:, : len(sample)] * np.sqrt([[p["var_x"]], [p["var_y"]]])
    return summaries(scaled + [[p["mu_x"]], [p["mu_y"]]])

def distance(draws):
    return stats.ks_2samp(draws, exact, method="asymp").statistic.mean()

def fit(simulations, population):
    run = pyabc.ABCSMC(
        simulate, prior, pyabc.AdaptivePNormDistance(), population, sampler=pyabc.SingleCoreSampler()
    )
    run.new("sqlite://", summaries(sample.to_numpy().T))
    draws, weights = run.run(max_total_nr_simulations=simulations).get_distribution()
    draws = draws[["mu_x", "mu_y", "var_x", "var_y", "rho", "gamma_x", "gamma_y"]].to_numpy(copy=True)
    draws[:, 2:4] **= 0.5
    theirs = distance(rng.choice(draws, 4000, p=weights))
    assert theirs >= distance(ours), f"pyABC is the more accurate, at {theirs:.3f}"
    return theirs, distance(ours)
"""


def draft(rows=1500):
    parent = {"mu": (77, 33), "sigma": (3.1, 3.8), "rho": -0.2}
    return {"sample": sb.simulate_selection(rows, **parent, gamma=(4, 1), random_state=0)}


def fit(sample, **settings):
    model = sb.WeightedBivariate(FORMULA, priors=PRIORS, random_state=0, **settings)
    return lambda: model.fit(sample)


@cache
def draft_and_posteriors():
    sample = draft(200)["sample"]
    return {"sample": sample, "exact": fit(sample)().posterior_, "ours": fit(sample, **ABC)().posterior_}


def fit_abc(sample, exact, ours):
    return fit(sample, **ABC)


def rank(sample):
    return lambda: sb.rank_selections(FORMULA, sample, random_state=0)


def least_ess(model):
    return model.summary()["ess"].min()


CASES = [
    Speed(
        "Weighted bivariate normal, 1,500 rows, 4 × 1,000 draws",
        draft,
        fit,
        [
            Python(
                "PyMC",
                "fit(1000)",
                packages=("pymc",),
                setup=PYMC,
                warmup="fit(10)",
                ess="min(float(each.min()) for each in az.ess(result).data_vars.values())",
            )
        ],
        target=10,
        ess=least_ess,
    ),
    Speed("Weighted bivariate normal, 50,000 rows", partial(draft, 50_000), fit, ess=least_ess),
    Speed(
        "ABC, 200 rows, at least as close to the exact posterior",
        draft_and_posteriors,
        fit_abc,
        [Python("pyABC", "fit(20_000, 300)", packages=("pyabc",), setup=PYABC, warmup="fit(100, 50)")],
        target=5,
    ),
    Speed("Nine selection models ranked by DIC and LOO, 1,500 rows", draft, rank),
    Memory("Weighted bivariate normal, 1 million rows: memory", partial(draft, 1_000_000), fit, limit=1),
]
