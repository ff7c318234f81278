"""The simulation in section 3 of Wiśniowski, Sakshaug, Perez Ruiz and Blom (2020)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from surveyblend.core.blending.published import PUBLISHED_PRIORS, TEST_SIZE, hotelling
from surveyblend.core.studies.performance import average
from surveyblend.core.studies.sufficient import LinearModel, Surveys
from surveyblend.estimators.base import RandomState, check_choice, check_count
from surveyblend.studies.records import labelled
from surveyblend.studies.scores import arrange, flatten, measures
from surveyblend.studies.simulation import study_seed

SCENARIOS = {  # The covariates have the standard deviations (1, 1) or (4, 0.5), and a correlation of 0.1.
    "A": LinearModel(np.array([1, 0.5, 0.1]), np.array([0.0, 5.0]), np.array([[1, 0.1], [0.1, 1]]), 1.0),
    "B": LinearModel(np.array([1, 0.5, 2.0]), np.array([0.0, 5.0]), np.array([[16, 0.2], [0.2, 0.25]]), 2.0),
}
SURVEY_SIZES = (50, 100, 150, 200, 300, 500, 750, 1000)
PANEL_SIZES = (1000, 10_000, 50_000)
FACTORS = (0.5, 1.0, 1.5, 2.0, 3.0)
TERMS = ("Intercept", "x1", "x2")
PRIORS = (*PUBLISHED_PRIORS, "adaptive")
MAX_PAIRS = 200_000


def reproduce_blended_priors(
    priors: Sequence[str] = PRIORS,
    *,
    surveys: int = 100,
    panels: int = 50,
    adaptive_intervals: int | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Rerun the simulation of Wiśniowski and others (2020), by default at its full size.

    There are two scenarios, eight survey sizes, three panel sizes, and five factors by which the panel's
    coefficient of ``x2`` is multiplied. The fits run in batches through the functions that
    `BlendedRegression` calls.

    Parameters
    ----------
    priors : list of str
        By default the five published priors and ``"adaptive"``.
    surveys : int, default 100
        Probability samples of each size.
    panels : int, default 50
        Panels drawn for each of those, in each cell. Surveys times panels is limited to 200,000.
    adaptive_intervals : int, optional
        For how many of each survey's panels the adaptive prior's intervals are worked out. They cost
        far more than all the rest, so the default is 1, and 0 leaves them out.
    n_jobs, random_state, progress
        As in `simulate`.

    Returns
    -------
    pandas.DataFrame
        The table of `simulate` for 95% intervals, indexed by ``scenario``, ``n``, ``n_panel``, ``factor``,
        ``estimator`` and ``term``. ``posterior_mse`` is the paper's MSE, and ``rejections`` the share of
        samples in which its Hotelling test rejects. Monte Carlo errors allow for the shared surveys.
    """
    priors = [priors] if isinstance(priors, str) else list(dict.fromkeys(priors))
    for prior in priors or [""]:
        check_choice("Each of priors", prior, PRIORS)
    check_count("surveys", surveys)
    check_count("panels", panels)
    if surveys * panels > MAX_PAIRS:
        raise ValueError(f"surveys times panels is limited to {MAX_PAIRS:,}.")
    if adaptive_intervals is not None and "adaptive" not in priors:
        raise ValueError("adaptive_intervals would be ignored, since priors lacks 'adaptive'.")
    intervals = 1 if adaptive_intervals is None else adaptive_intervals
    check_count("adaptive_intervals", intervals, least=0)
    if intervals > panels:
        raise ValueError(f"adaptive_intervals cannot exceed panels, which is {panels}.")

    seed, jobs = study_seed(random_state), [(name, n) for name in SCENARIOS for n in SURVEY_SIZES]
    results = Parallel(n_jobs, return_as="generator")(
        delayed(_cells)(*job, priors, (surveys, panels), intervals, seed) for job in jobs
    )
    rows = {}
    for part in tqdm(results, total=len(jobs), delay=1, disable=not progress):
        rows.update(part)
    names = ["scenario", "n", "n_panel", "factor", "estimator", "term"]
    return labelled(arrange(list(rows.values())), list(rows), names)


def _cells(
    scenario: str, n: int, priors: list[str], shape: tuple[int, int], intervals: int, seed: int
) -> dict[tuple[Any, ...], dict[str, Any]]:
    """The table's rows for one scenario and survey size."""
    model, rng = SCENARIOS[scenario], np.random.default_rng([seed, ord(scenario), n])
    surveys = Surveys.fit([model.rows(rng, n) for _ in range(shape[0])])
    counts, rows = {"fits": shape[0] * shape[1], "failed": 0, "reasons": ""}, {}
    for m in PANEL_SIZES:
        unbiased = model.statistics(rng, m, shape)
        for factor in FACTORS:
            panels = unbiased._replace(coef=unbiased.coef + model.coef * [0, 0, factor - 1])
            rejections = average(1.0 * (hotelling(surveys.classical, panels.coef).p_value < TEST_SIZE))
            for prior in priors:
                columns = surveys.blend(prior, panels, intervals)
                for j, term in enumerate(TERMS):
                    found = measures({"truth": model.coef[j]} | {k: v[..., j] for k, v in columns.items()})
                    rows[scenario, n, m, factor, prior, term] = (
                        flatten(found | {"rejections": rejections}) | counts
                    )
    return rows
