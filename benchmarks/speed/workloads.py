"""Simulated frames for the timings. All are seeded."""

import numpy as np
import pandas as pd

SHARES = {
    "sex": [0.52, 0.48],
    "educ": [0.38, 0.28, 0.21, 0.13],
    "race": [0.72, 0.13, 0.07, 0.08],
    "hisp": [0.83, 0.17],
    "age": [0.20, 0.18, 0.16, 0.16, 0.15, 0.15],
}
EFFECTS = {"sex": -0.1, "educ": 0.2, "race": -0.1, "hisp": -0.1, "age": 0.25}
FACTORS = " + ".join(SHARES)


def respondents(rows: int, seed: int = 0, lean: float = 0.0) -> pd.DataFrame:
    """Five text factors (13 dummies, 384 cells), `income`, a normal outcome `score` and its sign `yes`.

    A positive `lean` favours later levels and higher incomes, as self-selection might.
    """
    rng = np.random.default_rng(seed)
    columns = {}
    income = lean + rng.standard_normal(rows)
    score = 0.3 * income - 0.85 + rng.standard_normal(rows)
    for name, shares in SHARES.items():
        steps = np.arange(len(shares))
        odds = shares * np.exp(2 * lean * steps / steps[-1])
        codes = np.searchsorted(odds.cumsum() / odds.sum(), rng.random(rows))
        columns[name] = pd.Index([f"{name}{step}" for step in steps]).take(codes)
        score += EFFECTS[name] * codes
    return pd.DataFrame(columns).assign(
        income=income.round(5), score=score.round(5), yes=(score > 0).astype(int)
    )


def panel_and_reference(panel_rows: int = 75_000, reference_rows: int = 10_000) -> dict[str, pd.DataFrame]:
    """A self-selected `panel`, and a `reference` whose `weight` adds up to about 27 times the panel."""
    weight = np.random.default_rng(3).uniform(0.5, 1.5, reference_rows) * 27 * panel_rows / reference_rows
    return {
        "panel": respondents(panel_rows, seed=1, lean=0.4),
        "reference": respondents(reference_rows, seed=2).assign(weight=weight.round(2)),
    }


def continuous(rows: int, covariates: int, seed: int = 0) -> pd.DataFrame:
    """Normal covariates `x0`, `x1`, ..., a normal outcome `score` and its sign `yes`."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((covariates, rows)).T
    score = x.sum(axis=1) / np.sqrt(covariates) + rng.standard_normal(rows)
    frame = pd.DataFrame(x, columns=[f"x{j}" for j in range(covariates)], copy=False)
    return frame.assign(score=score, yes=(score > 0).astype(int))


def terms(covariates: int) -> str:
    """The right-hand side of a formula on `continuous`."""
    return " + ".join(f"x{j}" for j in range(covariates))


def with_design(frame: pd.DataFrame, strata: int, psus: int) -> pd.DataFrame:
    """Add `weight`, `stratum`, and `psu` with that many PSUs in each stratum."""
    rng = np.random.default_rng(4)
    psu = rng.permutation(len(frame)) % (strata * psus)
    return frame.assign(weight=rng.uniform(100, 300, len(frame)).round(2), stratum=psu // psus, psu=psu)
