"""Simulated frames of several shapes, none of them the one that the speed benchmarks use."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import surveyblend as sb


class Shape(NamedTuple):
    title: str
    continuous: int
    factors: tuple[int, ...]  # each one's number of levels
    least_rows: int = 100
    clustered: bool = False
    unused: int = 0


SHAPES = {
    "continuous": Shape("Five continuous covariates and a factor", 5, (3,)),
    "terms": Shape("200 terms: 20 continuous covariates and four factors", 20, (101, 51, 21, 10), 10_000),
    "strata": Shape("A stratum for every 20 survey rows, and 300 unused columns", 2, (3, 2), 100, True, 300),
}


class Workload:
    """One shape at one size, stacked as each kind of estimator takes it. The survey has 40% of the rows."""

    def __init__(self, shape: Shape, rows: int) -> None:
        rng = np.random.default_rng(rows)
        cut = rows * 2 // 5
        lean = 0.5 / np.sqrt(shape.continuous) * (np.arange(rows) >= cut)
        columns = {f"x{j}": lean + rng.standard_normal(rows) for j in range(shape.continuous)}
        signal = sum(columns.values()) / np.sqrt(shape.continuous)
        for j, count in enumerate(shape.factors):
            columns[f"f{j}"] = pd.Index([f"level {k}" for k in range(count)]).take(
                rng.permutation(rows) % count
            )
        self.covariates = list(columns)
        self.right = " + ".join(columns)
        for name in ("y", "z"):
            columns[name] = signal + rng.standard_normal(rows)
        columns["yes"] = (columns["y"] > 0).astype(int)
        columns["grade"] = np.digitize(columns["z"], [-0.5, 0.5])
        columns["group"] = rng.permutation(rows) % max(2, min(50, rows // 200))
        columns |= {f"unused{j}": rng.integers(5, size=rows, dtype=np.int8) for j in range(shape.unused)}
        everyone = pd.DataFrame(columns)

        place = np.arange(cut)
        self.survey = everyone[:cut].assign(
            weight=rng.uniform(20, 80, cut), stratum=place // 20, psu=place // 5
        )
        self.panel = everyone[cut:]
        clusters = {"strata": "stratum", "psu": "psu"} if shape.clustered else {}
        self.design = sb.Design(weights="weight", **clusters)
        self.stacked = sb.stack(probability=self.survey, panel=self.panel)
        vendor = np.where(np.arange(rows) < cut, 0, 1 + np.arange(rows) % 4)
        self.vendors = self.stacked.assign(source=pd.Categorical.from_codes(vendor, ["probability", *"abcd"]))
        self.files = sb.stack(
            a=everyone[:cut].drop(columns=["z", "grade"]), b=self.panel.drop(columns=["y", "yes"])
        )
