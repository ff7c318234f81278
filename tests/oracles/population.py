"""The stacked sandwich by brute force: dense equations, a generic root finder and a numerical Jacobian."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import surveyblend as sb

DESIGN = sb.Design(weights="weight", strata="stratum", psu="psu")
LINKS = {
    "logit": (special.expit, stats.logistic.pdf),
    "probit": (special.ndtr, stats.norm.pdf),
    "cloglog": (stats.gumbel_l.cdf, stats.gumbel_l.pdf),
}


def samples(seed=0, n_reference=240, n_panel=400):
    """A clustered reference and a panel that leans to high ``x``. Some answers are missing."""
    rng = np.random.default_rng(seed)

    def people(n, lean):
        x, sex = rng.normal(lean, 1, n), rng.choice(["f", "m"], n, p=[0.5 + lean / 3, 0.5 - lean / 3])
        frame = pd.DataFrame({"x": x, "sex": sex, "region": rng.choice(["east", "north", "west"], n)})
        frame["y"] = 5 + x + (sex == "m") + (frame["region"] == "west") + rng.exponential(size=n)
        frame["yes"] = (rng.random(n) < special.expit(x)).astype(float)
        frame["party"] = np.array(["blue", "green", "red"])[np.digitize(x + rng.normal(size=n), [-0.5, 0.7])]
        for name in ("y", "yes", "party"):
            frame[name] = frame[name].mask(rng.random(n) < 0.1)
        return frame

    psu = np.arange(n_reference) % 24
    reference = people(n_reference, 0).assign(
        weight=rng.uniform(10, 40, n_reference), psu=psu, stratum=psu % 3
    )
    return reference, people(n_panel, 0.5)


def columns(frame, region=False):
    extra = [frame["region"] == "north", frame["region"] == "west"] if region else []
    return np.column_stack([np.ones(len(frame)), frame["x"], frame["sex"] == "m", *extra]).astype(float)


def sandwich(reference, panel, y, method, link="logit", binary=False, total=False, clustered=True):
    """Estimates for the three regions, and their covariance.

    ``method`` is "raking", "mle", "calibrated", "imputation" or "robust". The parameters are the selection
    model (3), its scale (1), the outcome model (5), the mean residuals (3), the sizes (3) and the estimates.
    """
    d, answered, y = reference["weight"].to_numpy(), ~np.isnan(y), np.nan_to_num(y)
    (Xp, Xr), (Zp, Zr) = ([columns(f, region) for f in (panel, reference)] for region in (False, True))
    Gp, Gr = (pd.get_dummies(f["region"]).to_numpy(float) for f in (panel, reference))
    Gp, (chance, density) = Gp * answered[:, None], LINKS[link]
    mean, none = special.expit if binary else np.positive, np.zeros

    def rows(theta):
        alpha, scale, beta, shift, size, mu = np.split(theta, [3, 4, 9, 12, 15])
        pp, pr = chance(Xp @ alpha), chance(Xr @ alpha)
        w = np.exp(-Xp @ alpha) if method == "raking" else 1 / pp
        if method in ("raking", "calibrated"):
            own, other = [w[:, None] * Xp], [-d[:, None] * Xr]
        else:
            own = [(density(Xp @ alpha) / (pp * (1 - pp)))[:, None] * Xp]
            other = [-(d * density(Xr @ alpha) / (1 - pr))[:, None] * Xr]
        w, residual = (w * scale)[:, None], (y - mean(Zp @ beta))[:, None]
        own += [w, answered[:, None] * residual * Zp, w * Gp * (residual - shift)]
        other += [-d[:, None], none(Zr.shape), none(Gr.shape)]
        if method in ("imputation", "robust"):
            predicted = mean(Zr @ beta)[:, None] + shift * (method == "robust")
            own += [none(Gp.shape)] * 2
            other += [d[:, None] * Gr - size / len(d), d[:, None] * Gr * (predicted - mu)]
        else:
            own += [w * Gp - size / len(w), w * Gp * (y[:, None] - mu)]
            other += [none(Gr.shape)] * 2
        return np.hstack(own), np.hstack(other)

    def sums(theta):
        return sum(part.sum(axis=0) for part in rows(theta))

    start = np.r_[-2, 0, 0, 1, none(8), [d.sum() / 3] * 3, [y.mean()] * 3]
    theta = optimize.root(sums, start, tol=1e-12).x
    assert np.abs(sums(theta)).max() < 1e-5
    steps = np.diag(1e-5 * np.maximum(np.abs(theta), 1))
    jacobian = np.array([(sums(theta + step) - sums(theta - step)) / (2 * step.sum()) for step in steps]).T
    own, other = rows(theta)
    meat = len(own) * np.cov(own.T)
    units = [reference["stratum"], reference["psu"] if clustered else reference.index]
    for _, stratum in pd.DataFrame(other).groupby(units).sum().groupby(level=0):
        meat += len(stratum) * np.cov(stratum.T)
    size, mu = theta[12:15], theta[15:]
    gradient = np.hstack([none((3, 12)), np.diag(mu * total), np.diag(size if total else np.ones(3))])
    bread = gradient @ np.linalg.inv(jacobian)
    return mu * (size if total else 1), bread @ meat @ bread.T
