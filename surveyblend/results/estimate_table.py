"""The labelled table of population estimates."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surveyblend.core.population.limits import Pairs
from surveyblend.core.population.table_rows import Rows
from surveyblend.core.types import IntArray


class Block(NamedTuple):
    """One outcome's rows. ``answers`` label their columns, and are empty for a single unnamed one."""

    outcome: str
    answers: Sequence[Any]
    rows: Rows


def _level(labels: Sequence[Any], positions: IntArray) -> tuple[pd.Index, IntArray]:
    """An index level in order of appearance, so that the table needs no sorting."""
    place = {label: k for k, label in enumerate(dict.fromkeys(labels))}
    return pd.Index(list(place), tupleize_cols=False), np.array([place[label] for label in labels])[positions]


def estimate_table(
    blocks: Sequence[Block],
    kind: str,
    subgroups: Mapping[str, Sequence[Any]],
    pairs: Pairs | None,
    partial: bool = False,
) -> pd.DataFrame:
    """A row for each outcome, answer (or quantile, as ``kind`` names them) and subgroup or difference.

    ``partial`` says that these are totals over the rows that answer.
    """
    columns = {
        name: np.concatenate([block.rows[name].T.ravel() for block in blocks]) for name in blocks[0].rows
    }
    lines = [(block.outcome, answer) for block in blocks for answer in block.answers or [""]]
    line, row = np.divmod(np.arange(len(columns["n"])), len(blocks[0].rows["n"]))
    levels = [("outcome", _level([outcome for outcome, _ in lines], line))]
    if any(len(block.answers) for block in blocks):
        levels.append((kind, _level([answer for _, answer in lines], line)))
    for prefix, groups in [("", row)] if pairs is None else [("", pairs[0][row]), ("versus ", pairs[1][row])]:
        for name, labels in subgroups.items():
            taken = prefix + name in dict(levels)
            levels.append((prefix + name + " (subgroup)" * taken, _level(labels, groups)))
    names, (values, codes) = [name for name, _ in levels], zip(*(level for _, level in levels), strict=True)
    index = pd.MultiIndex(values, codes, names=names, verify_integrity=False)

    whole = {name: np.rint(columns[name]).astype(np.int64) for name in ("n", "missing")}
    estimate = columns["estimate"]
    reasons = {
        "no answers": np.isnan(estimate),
        "no standard error: one row or one PSU": columns.pop("psus") < 2,
        "too few rows to bound this quantile": np.isnan(columns["lower"] + columns["upper"]),
        "leaves out the rows with no answer": partial & (whole["missing"] > 0),
        "no sampling error: constant, tied, or fixed by the weights": (columns["sd"] == 0)
        & ~np.isin(estimate, (0, 1)),
    }
    note = np.array([*reasons, ""], dtype=object)[np.select(list(reasons.values()), range(len(reasons)), -1)]
    return pd.DataFrame(
        {**columns, **whole, "note": note}, index if len(names) > 1 else index.get_level_values(0)
    )
