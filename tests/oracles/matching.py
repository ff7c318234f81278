"""Slow, plain references for statistical matching."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import surveyblend as sb
from surveyblend.core.matching.points import Points


def random_points(rng, n, axes, factors, classes, digits, power):
    numeric = rng.normal(size=(n, axes)).round(digits)
    return Points(numeric, rng.integers(0, 3, (n, factors)), np.arange(n) % classes, power)


def all_distances(a, b):
    total = (np.abs(a.numeric[:, None] - b.numeric) ** a.power).sum(axis=2)
    total = total + (a.factors[:, None] != b.factors).sum(axis=2)
    return np.where(a.classes[:, None] == b.classes, total ** (1 / a.power), np.inf)


def _grid_draw(rng, log_density, lower, upper):
    """Choose one of 100 intervals by the density at its middle, then a point in it, for each chain."""
    width = (upper - lower) / 100
    heights = log_density(lower + width * (np.arange(100)[:, None] + 0.5))
    mass = np.exp(heights - heights.max(axis=0)).cumsum(axis=0)
    chosen = (mass < rng.random(mass.shape[1]) * mass[-1]).sum(axis=0)
    return lower + width * (chosen + rng.random(mass.shape[1]))


def grid_gibbs(data, rng, sweeps, chains=1, burn=0):
    """Bae and Kim's sampler for rows of (x, y, z) with gaps, on standardised data.

    Returns means, standard deviations (both in the data's units) and the correlations yz, xz and xy, each of
    shape (chain, draw, 3). A variance v is gridded as v / (1 + v), in which its prior is uniform.
    """
    centre, unit = np.nanmean(data, axis=0), np.nanstd(data, axis=0, ddof=1)
    gaps, n = np.isnan(data), len(data)
    full = np.tile(np.nan_to_num((data - centre) / unit), (chains, 1, 1))
    mu, sd, rho = np.zeros((chains, 3)), np.ones((3, chains)), np.zeros((3, chains))
    rho[0] = rng.uniform(-0.9, 0.9, chains)
    others, kept = [(1, 2), (0, 2), (0, 1)], []

    def log_likelihood(sd, rho):
        determinant = 1 + 2 * rho[0] * rho[1] * rho[2] - rho[0] ** 2 - rho[1] ** 2 - rho[2] ** 2
        form = sum(
            (1 - rho[i] ** 2) * scatter[:, i, i] / sd[i] ** 2
            + 2 * (rho[j] * rho[k] - rho[i]) * scatter[:, j, k] / (sd[j] * sd[k])
            for i, (j, k) in enumerate(others)
        )
        return -n * np.log(sd[0] * sd[1] * sd[2]) - n / 2 * np.log(determinant) - form / (2 * determinant)

    def swap(values, i, value):
        return [value if j == i else values[j] for j in range(3)]

    for _ in range(sweeps):
        correlation = np.tile(np.eye(3), (chains, 1, 1))
        for i, (j, k) in enumerate(others):
            correlation[:, j, k] = correlation[:, k, j] = rho[i]
        covariance = correlation * sd.T[:, :, None] * sd.T[:, None]
        precision = np.linalg.inv(covariance)
        for i in (1, 2):
            rows, own = full[:, gaps[:, i]], precision[:, i, i, None]
            mean = rows[..., i] - ((rows - mu[:, None]) @ precision[:, i, :, None])[..., 0] / own
            full[:, gaps[:, i], i] = mean + rng.normal(size=mean.shape) / np.sqrt(own)
        mu = (
            full.mean(axis=1) + (np.linalg.cholesky(covariance / n) @ rng.normal(size=(chains, 3, 1)))[..., 0]
        )
        scatter = (full - mu[:, None]).mT @ (full - mu[:, None])
        for i in range(3):
            t = _grid_draw(rng, lambda t, i=i: log_likelihood(swap(sd, i, np.sqrt(t / (1 - t))), rho), 0, 1)
            sd[i] = np.sqrt(t / (1 - t))
        for i, (j, k) in enumerate(others):
            middle, reach = rho[j] * rho[k], np.sqrt((1 - rho[j] ** 2) * (1 - rho[k] ** 2))
            rho[i] = _grid_draw(
                rng, lambda r, i=i: log_likelihood(sd, swap(rho, i, r)), middle - reach, middle + reach
            )
        kept.append([centre + unit * mu, unit * sd.T, rho.T.copy()])
    return np.array(kept[burn:]).transpose(1, 2, 0, 3)


def reference():
    """R's results, and the NHANES rows that they were computed on."""
    people = sb.datasets.load_nhanes(complete=True)
    order = ["Below high school", "High school", "Some college", "College degree"]
    people["education"] = pd.Categorical(people["education"].astype(str), order, ordered=True)
    results = json.loads((Path(__file__).parents[1] / "reference" / "matching.json").read_text())
    return results, people.assign(w=1 + people["id"] % 5)


def normal_files(rng, a=60, b=40, both=0, partial=0.3):
    """Stacked files with gaps, and the full rows. x correlates 0.6 with y and 0.5 with z."""
    n = a + b + both
    x, e, f = rng.normal(size=(3, n))
    z = 0.5 * x + np.sqrt(0.75) * (partial * e + np.sqrt(1 - partial**2) * f)
    full = pd.DataFrame({"x": 25 + 4 * x, "y": 50 + 12 * (0.6 * x + 0.8 * e), "z": 150 + 90 * z})
    full["g"] = np.array(["north", "south", "west"])[rng.permutation(n) % 3]
    files = {"a": full[:a].drop(columns="z"), "b": full[a : a + b].drop(columns="y"), "c": full[a + b :]}
    return sb.stack(**{name: file for name, file in files.items() if len(file)}), full
