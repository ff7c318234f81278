"""Readers of the bundled files. Their sources and terms are in ``data/NOTICE.md``."""

from importlib.resources import files
from typing import Literal, get_args

import pandas as pd

SchoolSample = Literal["population", "simple", "stratified", "clustered", "two_stage"]


def _read(name: str, **levels: list[str]) -> pd.DataFrame:
    dtypes = {column: pd.CategoricalDtype(labels) for column, labels in levels.items()}
    with (files("surveyblend.datasets") / "data" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, dtype=dtypes)


def load_nhanes(*, complete: bool = False) -> pd.DataFrame:
    """Adults examined in the US National Health and Nutrition Examination Survey, 2017-18.

    The extract has no weights, strata or PSUs, and NHANES oversamples some groups. Treat the rows as a
    finite population to try methods on: their averages do not estimate those of the United States.

    Parameters
    ----------
    complete : bool, default False
        Keep only the rows with no missing value.

    Returns
    -------
    pandas.DataFrame
        5,265 people aged 20 or more. Demographics: ``id``, ``age``, ``female``, ``race``, ``education``,
        ``married``, ``income_ratio``. Measurements: ``height``, ``bmi``, ``waist``, ``hdl``, ``cholesterol``,
        ``systolic``, ``hba1c``. Answers: ``health`` (five levels), ``diabetes``, ``smoker``, ``insured``,
        ``active`` (0 or 1) and ``meals_out`` (a count).

    Notes
    -----
    From the National Center for Health Statistics, for statistical reporting and analysis only.
    """
    adults = _read(
        "nhanes",
        race=["White", "Black", "Hispanic", "Asian", "Other"],
        education=["Below high school", "High school", "Some college", "College degree"],
        health=["Poor", "Fair", "Good", "Very good", "Excellent"],
    )
    return adults.dropna(ignore_index=True) if complete else adults


def load_cholesterol() -> pd.DataFrame:
    """High cholesterol in NHANES 2009-10, with the survey's own weights, strata and PSUs.

    Returns
    -------
    pandas.DataFrame
        8,591 people: ``high_cholesterol`` (1 above 240 mg/dL, missing where not measured), ``age_group``,
        ``female``, ``race``, and the design columns ``weight``, ``stratum`` and ``psu``. PSUs are numbered
        within strata.

    Notes
    -----
    From the National Center for Health Statistics, for statistical reporting and analysis only.
    """
    return _read(
        "cholesterol",
        age_group=["0-19", "20-39", "40-59", "60+"],
        race=["White", "Black", "Hispanic", "Other"],
    )


def load_schools(sample: SchoolSample = "population") -> pd.DataFrame:
    """California's schools and their Academic Performance Index in 2000, or a probability sample of them.

    Parameters
    ----------
    sample : {"population", "simple", "stratified", "clustered", "two_stage"}, default "population"
        All 6,194 schools with 100 students or more; a simple random sample of 200; 200 stratified by
        ``stype``; the 183 schools of 15 districts (``dnum``); or 126 schools drawn within 40 districts.
        R's survey package calls them ``apipop``, ``apisrs``, ``apistrat``, ``apiclus1`` and ``apiclus2``.

    Returns
    -------
    pandas.DataFrame
        ``snum``, ``dnum``, ``county``, ``stype``, ``api00``, ``api99``, ``met_target``, ``awards``,
        ``meals``, ``ell``, ``mobility``, ``avg_ed``, ``full`` and ``enroll``. Samples add the weight ``pw``
        and the population count ``fpc`` (``fpc1`` and ``fpc2`` for the two stages).

    Notes
    -----
    From the California Department of Education, by way of Thomas Lumley's R package survey.
    The clustered sample keeps its published weight, 6194 / 183, although districts were drawn with
    probability 15 / 757. Means and coefficients are the same under either.
    """
    if sample not in get_args(SchoolSample):
        raise ValueError(f"sample must be one of {get_args(SchoolSample)}, not {sample!r}.")
    return _read(f"schools_{sample}", stype=["E", "H", "M"])
