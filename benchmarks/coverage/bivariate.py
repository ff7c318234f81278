"""WeightedBivariate on simulated samples: calibration, coverage, the ranking, and ABC against exact.

Run ``python -m benchmarks.coverage.bivariate [calibration] [coverage] [ranking] [abc]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import surveyblend as sb
from surveyblend.core.bivariate.family import MAX_EXPONENT

FORMULA = "x + y ~ 1"
BOTH, X_ONLY, NEITHER = ("high", "high"), ("high", None), (None, None)
TRUTHS = {
    "no selection": (NEITHER, ()),
    "high x": (X_ONLY, (6,)),
    "high x or high y": (BOTH, (4, 2)),
}
# Calibration needs priors that are fixed before the data. These are the defaults at unit moments.
PRIORS = {
    **dict.fromkeys(["mu_x", "mu_y"], stats.norm(0, 5)),
    **dict.fromkeys(["var_x", "var_y"], stats.lognorm(2)),
    "rho": stats.uniform(-1, 2),
    **dict.fromkeys(["gamma_x", "gamma_y"], stats.fisk(0.4, scale=4)),
}
TERMS = ["mu[x]", "mu[y]", "sigma[x]", "sigma[y]", "rho", "gamma[x]", "gamma[y]"]


def sample(rng, n, truth):
    favours, gamma = TRUTHS[truth]
    return sb.simulate_selection(n, rho=0.3, gamma=gamma, favours=favours, random_state=rng)


def calibration():
    """With the truth drawn from the prior, its rank among the posterior draws must be uniform."""

    def generate(rng, n):
        values = np.full(len(PRIORS), np.inf)
        while values[5:].max() > MAX_EXPONENT:  # the fit cuts the prior there too
            values = np.array([prior.rvs(random_state=rng) for prior in PRIORS.values()])
        values[2:4] **= 0.5
        settings = {"mu": values[:2], "sigma": values[2:4], "rho": values[4], "gamma": values[5:]}
        data = sb.simulate_selection(n, **settings, random_state=rng)
        data.attrs["truth"] = values
        return data, pd.Series(values, TERMS)

    def report(model, data):
        return model.summary().assign(
            rank=(model.posterior_ < data.attrs["truth"]).mean(), mixed=float(model.converged_)
        )

    rows = {}
    for seed, (n, replications) in enumerate([(50, 300), (2000, 200), (50_000, 60)]):
        records = sb.studies.replicate(
            {"exact": sb.WeightedBivariate(FORMULA, priors=PRIORS)},
            generate,
            scenarios={"n": [n]},
            replications=replications,
            report=report,
            random_state=seed,
            progress=False,
        )
        done = records[records["failure"] == ""]
        covered = done["truth"].between(done["lower"], done["upper"]).groupby("term").mean()
        uniform = done["rank"].groupby("term").agg(lambda ranks: stats.kstest(ranks, "uniform").pvalue)
        least = done["ess"].groupby("replication").min()
        rows[n] = {
            "samples": replications,
            "failed": replications - len(least),
            "not mixed": round((1 - done["mixed"]).sum() / len(TERMS)),
            "least coverage": covered.min(),
            "most coverage": covered.max(),
            "least KS p": uniform.min(),
            "median ESS": least.median(),
            "least ESS": least.min(),
        }
    return pd.DataFrame(rows).T.rename_axis("n")


def coverage():
    """Coverage of 95% intervals at fixed truths, by the true and the default family."""
    table = sb.studies.simulate(
        lambda n, truth: {
            str(favours): sb.WeightedBivariate(FORMULA, favours=favours, draws=250)
            for favours in {BOTH, TRUTHS[truth][0]} - {NEITHER}
        },
        sample,
        lambda n, truth: dict(zip(TERMS, [0, 0, 1, 1, 0.3, *TRUTHS[truth][1]], strict=False)),
        scenarios={"truth": list(TRUTHS), "n": [200, 2000]},
        replications=200,
        random_state=0,
        progress=False,
    )
    failed = table["failed"].groupby(["truth", "n", "estimator"]).max()
    return table["coverage"].unstack("term")[TERMS].assign(failed=failed)


def ranking(replications=40):
    """How often each criterion puts the true model first, of nine."""
    rng, rows = np.random.default_rng(0), []
    for truth in TRUTHS:
        for n in (200, 2000):
            for _ in range(replications):
                result = sb.rank_selections(FORMULA, sample(rng, n, truth), draws=250, random_state=rng)
                table = result.table
                at_mean = {
                    name: model._scores(loo=False)[0]["dic_at_mean"] for name, model in result.models.items()
                }
                rows.append(
                    {
                        "truth": truth,
                        "n": n,
                        "DIC": table["dic"].idxmin() == truth,
                        "LOO": table["elpd_loo"].idxmax() == truth,
                        "probability": table["probability"].idxmax() == truth,
                        "DIC at mean": min(at_mean, key=at_mean.get) == truth,
                        "within 4 of best DIC": table.loc[truth, "dic_gap"] < 4,
                        "fits not mixed": 1 - table["converged"].mean(),
                    }
                )
    return pd.DataFrame(rows).groupby(["truth", "n"], sort=False).mean()


def abc(replications=8):
    """The distance of each marginal posterior from the exact one. A second exact run shows the noise."""
    rng, rows = np.random.default_rng(0), []
    samplers = {
        "exact again": {},
        "smc": {"sampler": "abc", "progress": False},
        "rejection": {"sampler": "abc", "abc_method": "rejection", "progress": False},
    }
    for n in (200, 1000):
        for _ in range(replications):
            data = sample(rng, n, "high x or high y")
            exact = sb.WeightedBivariate(FORMULA, random_state=rng).fit(data).posterior_
            for name, settings in samplers.items():
                model = sb.WeightedBivariate(FORMULA, random_state=rng, **settings).fit(data)
                distances = stats.ks_2samp(model.posterior_, exact, method="asymp").statistic
                widths = [
                    np.ptp(draws.quantile([0.025, 0.975]).to_numpy(), axis=0)
                    for draws in (model.posterior_, exact)
                ]
                rows.append(
                    {
                        "n": n,
                        "sampler": name,
                        "mean KS": distances.mean(),
                        "worst KS": distances.max(),
                        "median shift, sd": ((model.posterior_.median() - exact.median()) / exact.std())
                        .abs()
                        .mean(),
                        "width ratio": np.median(widths[0] / widths[1]),
                        "tolerance": model.diagnostics_.get("tolerance"),
                        "warned": not model.converged_,
                    }
                )
    groups = pd.DataFrame(rows).groupby(["n", "sampler"], sort=False)
    return groups.mean().assign(**{"worst KS": groups["worst KS"].max()})


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)  # the tables count these
    parts = {part.__name__: part for part in (calibration, coverage, ranking, abc)}
    for name in sys.argv[1:] or parts:
        print(f"\n{parts[name].__doc__}\n{parts[name]().round(3).to_string()}", flush=True)
