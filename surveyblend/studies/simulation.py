"""Simulation studies: fit estimators to many generated samples, and score them against the truth."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.estimators.base import RandomState, check_count
from surveyblend.results.tables import check_level
from surveyblend.studies.checkpoint import Checkpoint
from surveyblend.studies.records import to_frame
from surveyblend.studies.runner import run
from surveyblend.studies.scenarios import Scenario, Scenarios, expand
from surveyblend.studies.scores import check_baseline, summarize
from surveyblend.studies.study import Estimators, Report, Study, Truth, named_estimators, true_values


def simulate(
    estimators: Estimators,
    generate: Callable[..., Any],
    truth: Truth = None,
    *,
    scenarios: Scenarios | None = None,
    replications: int = 1000,
    level: float = 0.95,
    report: Report | Mapping[str, Report] | None = None,
    baseline: str | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Measure the bias, error and coverage of estimators on generated data.

    Parameters
    ----------
    estimators : dict or callable
        Estimators (or pipelines) by name, or a function ``estimators(**scenario)`` that returns them.
        Each replication fits clones of them to the same data, and gives each its own ``random_state``.
    generate : callable
        ``generate(rng, **scenario)`` returns a stacked frame, or ``(frame, truth)`` when the truth
        changes with each replication. It must take all its random numbers from ``rng``.
    truth : pandas.Series, dict or callable, optional
        The true value of each term to be scored, or a function ``truth(**scenario)`` that returns them.
    scenarios : dict or list of dict, optional
        Settings and their values, as in ``{"n": [50, 200], "bias": [0, 1]}``. Every combination runs.
        A list joins several such grids. All scenarios use the same random numbers.
    replications : int, default 1000
        Samples drawn in each scenario.
    level : float, default 0.95
        The level passed to ``summary``.
    report : callable or dict of callable, optional
        ``report(model, data)`` returns the table to score in place of ``model.summary(level)``. It needs
        an ``estimate`` column. A dict gives reports to some estimators only.
    baseline : str, optional
        An estimator's name. Adds ``mse_ratio``, each MSE over that estimator's.
    n_jobs : int, optional
        Workers, as in joblib. The result does not depend on their number or on joblib's backend.
    random_state : int or numpy.random.Generator, optional
        Seed of the whole study.
    checkpoint : path-like, optional
        A file that keeps each finished replication. The same call resumes from it, also with more
        replications. A different study is refused.
    progress : bool, default True
        Show a progress bar once the study has run for a second.

    Returns
    -------
    pandas.DataFrame
        Indexed by the scenario's settings, ``estimator`` and ``term``, with the columns:

        - ``bias``, ``variance`` and ``mse`` of the estimates, and ``coverage`` and mean ``width`` of the
          intervals. A further interval such as ``safe_lower``, ``safe_upper`` adds ``safe_coverage`` and
          ``safe_width``.
        - ``posterior_variance``, the mean of ``sd`` squared, and ``posterior_mse``, which adds the
          squared bias to it.
        - The Monte Carlo standard error of each, as ``bias_mcse`` and so on.
        - ``fits`` that were scored, those that ``failed``, and the ``reasons`` with their counts.

    See Also
    --------
    replicate : The same study, with a row for each replication.
    """
    cells = expand(scenarios)
    check_baseline(baseline, {name for cell in _by_scenario(estimators, cells) for name in cell})
    records = replicate(
        estimators,
        generate,
        truth,
        scenarios=cells,
        replications=replications,
        level=level,
        report=report,
        n_jobs=n_jobs,
        random_state=random_state,
        checkpoint=checkpoint,
        progress=progress,
    )
    table = summarize(records, baseline=baseline)
    if table["failed"].any():
        worst = table.iloc[table["failed"].argmax()]
        warnings.warn(
            f"Failed fits are left out of the measures: see the columns 'failed' and 'reasons'. "
            f"Most are in ({', '.join(map(str, worst.name))}): {worst['reasons']}",
            stacklevel=2,
        )
    return table


def replicate(
    estimators: Estimators,
    generate: Callable[..., Any],
    truth: Truth = None,
    *,
    scenarios: Scenarios | None = None,
    replications: int = 1000,
    level: float = 0.95,
    report: Report | Mapping[str, Report] | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run a study as `simulate` does, and return every replication's numbers.

    Parameters
    ----------
    estimators, generate, truth, scenarios, replications, level, report
        As in `simulate`.
    n_jobs, random_state, checkpoint, progress
        As in `simulate`.

    Returns
    -------
    pandas.DataFrame
        Indexed by the scenario's settings, ``estimator``, ``term`` and ``replication``. It holds the
        ``truth``, every numeric column of the estimator's table, and the reason for a ``failure``
        (empty text if there was none). `summarize` turns it into the table of `simulate`.
    """
    check_count("replications", replications)
    check_level(level)
    if not callable(generate):
        raise TypeError("generate must be a function of rng. To draw from a real survey, use subsample.")
    cells = expand(scenarios)
    models = _by_scenario(estimators, cells)
    names = {name for cell in models for name in cell}
    reports = dict.fromkeys(names, report) if callable(report) else dict(report or {})
    if unknown := sorted(reports.keys() - names):
        raise ValueError(f"report names {unknown}, but the estimators are {sorted(names)}.")
    if level != 0.95 and len(reports) == len(names):
        raise ValueError("level would be ignored, since report replaces summary. Set it inside report.")
    truths = [None if truth is None else true_values(truth(**c) if callable(truth) else truth) for c in cells]

    saved = None if checkpoint is None else Checkpoint(checkpoint)
    if saved and saved.path.exists() and saved.path.stat().st_size:
        saved.load()
        if random_state is None:
            random_state = saved.study["random_state"]
    study = Study(cells, models, truths, generate, reports, float(level), study_seed(random_state))
    return to_frame(cells, run(study, replications, n_jobs, saved, progress))


def study_seed(random_state: RandomState) -> int:
    """The one integer from which every stream of a study derives."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**63))


def _by_scenario(estimators: Estimators, cells: list[Scenario]) -> list[dict[str, Any]]:
    return [named_estimators(estimators(**cell) if callable(estimators) else estimators) for cell in cells]
