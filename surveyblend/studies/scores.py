"""From the records of single replications to the table of a study."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.studies.performance import Measure, interval_measures, mse_ratio, point_measures
from surveyblend.core.types import FloatArray
from surveyblend.studies.records import labelled

LEADING = ["bias", "variance", "mse", "coverage", "width", "posterior_variance", "posterior_mse"]
SHOWN_REASONS = 5


def summarize(records: pd.DataFrame, *, baseline: str | None = None) -> pd.DataFrame:
    """Score the records of a study.

    Parameters
    ----------
    records : pandas.DataFrame
        From `replicate` or `read_checkpoint`, or a selection of their rows.
    baseline : str, optional
        An estimator's name. Adds ``mse_ratio``: each MSE over that estimator's, on the replications
        in which both gave an estimate.

    Returns
    -------
    pandas.DataFrame
        The table that `simulate` describes.
    """
    if records.index.names[-3:] != ["estimator", "term", "replication"]:
        raise ValueError("summarize takes the records of replicate or read_checkpoint, with their index.")
    check_baseline(baseline, records.index.unique("estimator"))
    wanted = [c for c in records if c in ("truth", "estimate", "sd") or c.endswith(("lower", "upper"))]
    columns = {column: records[column].to_numpy(float) for column in wanted}
    error = columns["estimate"] - columns["truth"]
    failure = records["failure"].to_numpy(object)
    number = records.index.get_level_values("replication").to_numpy()

    # Grouped by codes, because a scenario's label may be None.
    positions: dict[tuple[int, ...], list[int]] = {}
    for position, key in enumerate(zip(*(codes.tolist() for codes in records.index.codes[:-1]), strict=True)):
        positions.setdefault(key, []).append(position)
    groups = {key: np.array(rows) for key, rows in positions.items()}
    fitted = {key: rows[failure[rows] == ""] for key, rows in groups.items()}
    reference = records.index.levels[-3].get_loc(baseline) if baseline is not None else None

    table = []
    for key, rows in groups.items():
        good = fitted[key]
        found = measures({name: values[good] for name, values in columns.items()}) if len(good) else {}
        other = fitted.get((*key[:-2], reference, key[-1])) if reference is not None else None
        if other is not None:
            _, ours, theirs = np.intersect1d(number[good], number[other], return_indices=True)
            found["mse_ratio"] = mse_ratio(error[good[ours]], error[other[theirs]])
        reasons = [reason for reason in failure[rows] if reason]
        failed = len(reasons)
        if "coverage" in found and not np.isnan(found["coverage"].value):
            reasons += ["no interval"] * int(np.isnan(columns["upper"][good] - columns["lower"][good]).sum())
        table.append({**flatten(found), "fits": len(good), "failed": failed, "reasons": _tally(reasons)})
    keys = [records.index[rows[0]][:-1] for rows in groups.values()]
    return labelled(arrange(table), keys, records.index.names[:-1])


def check_baseline(baseline: str | None, names: Iterable[str]) -> None:
    """Refuse a baseline that is none of the estimators."""
    if baseline is not None and baseline not in (names := list(names)):
        raise ValueError(f"baseline={baseline!r} is not among the estimators {names}.")


def measures(columns: Mapping[str, FloatArray]) -> dict[str, Measure]:
    """Score one term: its estimates, and each pair of columns that end in lower and upper."""
    error = columns["estimate"] - columns["truth"]
    found = point_measures(error, columns.get("sd", np.full_like(error, np.nan)))
    for prefix in [name.removesuffix("lower") for name in columns if name.endswith("lower")]:
        if prefix + "upper" in columns:
            interval = interval_measures(
                columns["truth"], columns[prefix + "lower"], columns[prefix + "upper"]
            )
            found |= {prefix + name: measure for name, measure in interval.items()}
    return found


def flatten(found: Mapping[str, Measure]) -> dict[str, float]:
    """Give each measure and its Monte Carlo error a column."""
    return {name: m.value for name, m in found.items()} | {
        f"{name}_mcse": m.mcse for name, m in found.items()
    }


def arrange(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Order the columns: the measures, their Monte Carlo errors, and the counts."""
    table = pd.DataFrame(rows)
    names = LEADING + [name for name in table if f"{name}_mcse" in table and name not in LEADING]
    return table.reindex(columns=[*names, *(f"{name}_mcse" for name in names), "fits", "failed", "reasons"])


def _tally(reasons: list[str]) -> str:
    """Count the reasons. Messages that differ only in their numbers are one reason, shown by the first."""
    kinds = [re.sub(r"-?\b\d[\d.,]*(e[-+]?\d+)?", "#", reason) for reason in reasons]
    example = dict(zip(kinds[::-1], reasons[::-1], strict=True))
    common = Counter(kinds).most_common(SHOWN_REASONS)
    parts = [f"{count} × {example[kind]}" for kind, count in common]
    if rest := len(reasons) - sum(count for _, count in common):
        parts.append(f"{rest} × other reasons")
    return "; ".join(parts)
