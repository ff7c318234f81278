"""A design's columns, checked and turned into the arrays that variances need."""

from dataclasses import replace

import numpy as np
import pandas as pd

from surveyblend.core import linalg
from surveyblend.core.errors import DataError
from surveyblend.core.types import FloatArray, IntArray
from surveyblend.core.variance import Replicates, SampleDesign, Strata
from surveyblend.spec.columns import Factor, holds_numbers, is_number, read_factor, read_numbers
from surveyblend.spec.design import LONELY_PSU, Design
from surveyblend.spec.messages import counted, listed

LEAST_MEAN_WEIGHT = 1.5  # weights that average less were normalised, and give no population size


def read_weights(series: pd.Series, where: str) -> FloatArray:
    """Numbers that are all known, finite and not negative, and not all zero."""
    if not holds_numbers(series):
        text = (value for value in series.dropna().unique().tolist() if not is_number(value))
        raise DataError(f"{series.name!r} must be numeric in {where}, but holds {listed(text)}.")
    weights = read_numbers(series).astype(float)
    for problem, rows in (
        ("missing", np.isnan(weights)),
        ("negative", weights < 0),
        ("infinite", np.isinf(weights)),
    ):
        if rows.any():
            raise DataError(
                f"{series.name!r} is {problem} in {counted(int(rows.sum()))} of {where}. "
                "Correct it, or remove those rows."
            )
    if not weights.any():
        raise DataError(f"{series.name!r} is zero in every row of {where}.")
    return weights


def _labels(series: pd.Series, where: str, notes: list[str]) -> Factor:
    factor = read_factor(series, notes).used()
    if missing := int((factor.codes < 0).sum()):
        raise DataError(f"{series.name!r} is missing in {counted(missing)} of {where}. Every row needs one.")
    return factor


def compile_design(
    design: Design, columns: dict[str, pd.Series], where: str, notes: list[str]
) -> SampleDesign:
    """The design of one whole sample, from that sample's rows of the design's columns."""
    n = len(next(iter(columns.values())))
    weights = read_weights(columns[design.weights], where) if design.weights else np.ones(n)
    stratum = (
        _labels(columns[design.strata], where, notes)
        if design.strata
        else Factor(np.zeros(n, np.int8), ("",))
    )
    if design.replicates:
        replicates = np.array([read_weights(columns[name], where) for name in design.replicates])
        return replace(
            SampleDesign.independent(weights), replicates=_replicates(design, weights, replicates, stratum)
        )

    psu, size = None, stratum.counts()
    if design.psu:
        labels = _labels(columns[design.psu], where, notes)
        psu, pairs = pd.factorize(
            stratum.codes.astype(np.int64) * len(labels.levels) + labels.codes, sort=True
        )
        size = np.bincount(pairs // len(labels.levels))
    fraction: FloatArray = np.zeros(len(size))
    if design.fpc:
        fraction = _sampling_fraction(columns[design.fpc], stratum, size, where)
        weights = weights if design.weights else 1 / fraction[stratum.codes]

    factor = (1 - fraction) * size / np.maximum(size - 1, 1)
    lonely = (size == 1) & (fraction < 1)
    if lonely.any() and not design.strata:
        raise DataError(f"{where} has only one PSU, which gives no variance.")
    if lonely.any() and (design.lonely_psu is None or (lonely.all() and design.lonely_psu != "adjust")):
        names = listed(level for level, alone in zip(stratum.levels, lonely, strict=True) if alone)
        choices = listed(LONELY_PSU[: 1 if lonely.all() else None])
        raise DataError(
            f"{design.strata!r} has only one PSU in {lonely.sum()} of its {len(size)} strata in {where}: "
            f"{names}. Merge each with a neighbour, or set Design(lonely_psu=) to one of {choices}."
        )
    if design.lonely_psu != "adjust":
        factor = factor * ~lonely / (np.mean(~lonely) if design.lonely_psu == "average" else 1.0)
    return SampleDesign(weights, stratum.codes, Strata(size, factor, ~lonely), psu)


def _sampling_fraction(series: pd.Series, stratum: Factor, size: IntArray, where: str) -> FloatArray:
    values = read_weights(series, where)
    each = np.empty(len(size))
    each[stratum.codes] = values
    if not np.allclose(values, each[stratum.codes], rtol=1e-6, atol=0):
        raise DataError(f"{series.name!r} varies within a stratum of {where}. It takes one value for each.")
    if not each.all() or (each.max() > 1 and (each < size).any()):
        raise DataError(
            f"{series.name!r} is below the number of sampled PSUs in a stratum of {where}. "
            "Give each stratum's population count of PSUs, or each one's sampling fraction."
        )
    return each if each.max() <= 1 else size / each


def _replicates(design: Design, weights: FloatArray, replicates: FloatArray, stratum: Factor) -> Replicates:
    count, ratio = len(replicates), float(replicates.sum(axis=1).mean() / weights.sum())
    if not 0.5 <= ratio <= 2:
        raise DataError(
            f"The replicate weights sum to {ratio:.3g} times {design.weights!r}, so they look like "
            "multipliers. Multiply each by the weights."
        )
    scales: FloatArray | float
    if design.replicate_type == "jkn":
        scales = _stratified_scales(design, weights, replicates, stratum)
    elif design.replicate_type == "fay":
        scales = 1 / (count * (1 - _fay_rho(design, weights, replicates)) ** 2)
    else:
        known = {"jk1": (count - 1) / count, "brr": 1 / count, "sdr": 4 / count, "bootstrap": 1 / (count - 1)}
        scales = known[str(design.replicate_type)]
    rank = count - linalg.redundant(replicates @ replicates.T, tolerance=1e-10).sum()
    return Replicates(replicates, np.full(count, scales), max(float(rank - 1), 1.0))


def _fay_rho(design: Design, weights: FloatArray, replicates: FloatArray) -> float:
    if design.fay_rho is not None:
        return design.fay_rho
    shifts = np.abs(replicates[:, weights > 0] / weights[weights > 0] - 1)
    if np.ptp(shifts) > 1e-3 or not shifts.any():
        raise DataError("Fay's coefficient cannot be read off these replicates. Give Design(fay_rho=).")
    return float(1 - np.median(shifts))


def _stratified_scales(
    design: Design, weights: FloatArray, replicates: FloatArray, stratum: Factor
) -> FloatArray:
    """(n - 1) / n for the stratum from which each jackknife replicate deletes a PSU."""
    if design.replicate_scales is not None:
        return np.array(design.replicate_scales, dtype=float)
    factors = replicates[:, weights > 0] / weights[weights > 0]
    deleted = factors == 0
    if design.strata and deleted.any(axis=1).all():
        home = stratum.codes[weights > 0][deleted.argmax(axis=1)]
        if (sizes := np.bincount(home)[home]).min() > 1:
            return np.asarray(1 - 1 / sizes)
    raised = factors.max(axis=1)
    if not (deleted | (np.abs(factors - 1) < 1e-4) | (np.abs(factors - raised[:, None]) < 1e-4)).all():
        raise DataError(
            "The strata of these 'jkn' replicates cannot be read off them. "
            "Give Design(replicate_scales=), or Design(strata=) if each PSU has a replicate."
        )
    return np.asarray(1 / raised)
