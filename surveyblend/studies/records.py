"""The numbers that a replication leaves behind, and their layout as a frame."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from surveyblend.studies.scenarios import RESERVED, Scenario

Fit: TypeAlias = dict[str, dict[str, float]] | str
"""The columns of each term, or the reason why the fit failed."""

NO_ROW = "the table has no row for this term"
NO_LEVEL = "a factor lacks one of its levels, so the coefficients may have another baseline"
NOT_FINITE = "the estimate is not finite"


class Replication(NamedTuple):
    """The truth, and each estimator's result, on one draw of one scenario."""

    scenario: int
    number: int
    truth: dict[str, float]
    fits: dict[str, Fit]


def to_frame(scenarios: list[Scenario], replications: Iterable[Replication]) -> pd.DataFrame:
    """Give each scenario, estimator, term and replication a row, whatever order they finished in."""
    ordered = sorted(replications, key=lambda one: one[:2])
    reported: dict[str, set[str]] = {}
    in_scenario: dict[tuple[int, str], set[str]] = {}
    for one in ordered:
        for name, fit in one.fits.items():
            if not isinstance(fit, str):
                reported.setdefault(name, set()).update(fit)
                in_scenario.setdefault((one.scenario, name), set()).update(fit)
    known = set().union(*reported.values())

    keys, rows = [], []
    for one in ordered:
        cell = tuple(scenarios[one.scenario].values())
        for name, fit in one.fits.items():
            if not isinstance(fit, str):
                absent = (reported[name] & one.truth.keys() | in_scenario[one.scenario, name]) - fit.keys()
                fit = NO_LEVEL if any("[T." in term for term in absent) else fit
            for term, value in one.truth.items():
                if name in reported and term not in reported[name] and term in known:
                    continue  # a term of the other estimators
                row: dict[str, Any]
                if isinstance(fit, str) or term not in fit:
                    row = {"estimate": np.nan, "failure": fit if isinstance(fit, str) else NO_ROW}
                else:
                    row = {**fit[term], "failure": "" if np.isfinite(fit[term]["estimate"]) else NOT_FINITE}
                keys.append((*cell, name, term, one.number))
                rows.append({**row, "truth": value})
    frame = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["estimate", "truth", "failure"])
    columns = ["truth", *frame.columns.drop(["truth", "failure"]), "failure"]
    return labelled(frame[columns], keys, [*scenarios[0], *RESERVED])


def labelled(frame: pd.DataFrame, keys: Sequence[tuple[Any, ...]], names: Sequence[str]) -> pd.DataFrame:
    """Index and sort a frame by `keys`, with each level's labels in the order of their first use."""
    factors = [
        pd.factorize(pd.Index([key[i] for key in keys]), sort=name == "replication")
        for i, name in enumerate(names)
    ]
    codes, levels = zip(*factors, strict=True)
    index = pd.MultiIndex(levels=levels, codes=codes, names=names)
    return frame.set_axis(index).take(np.lexsort(codes[::-1]))
