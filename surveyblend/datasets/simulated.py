"""Samples whose selection is simulated from real rows, so that the truth is known."""

import numpy as np
import pandas as pd

from .loaders import load_nhanes


def simulate_nhanes_samples(
    n_survey: int = 150,
    n_panel: int = 1000,
    *,
    bmi_selection: float = -0.1,
    random_state: int | np.random.Generator | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw a probability sample and a simulated opt-in panel from real NHANES adults.

    The people and their values are real; who enters each sample is simulated. The population is
    ``load_nhanes(complete=True)``, so any true mean or coefficient can be computed from it. The two samples
    are drawn independently, each without replacement, and so they can share people.

    Parameters
    ----------
    n_survey : int, default 150
        Size of the simple random sample.
    n_panel : int, default 1000
        Size of the panel. People join one at a time, with a chance proportional to ``exp`` of
        -0.02 a year of age, plus 0.3 for women, 0.3 a level of education and ``bmi_selection`` a standard
        deviation of BMI.
    bmi_selection : float, default -0.1
        Selection on BMI itself, which weighting on demographics cannot undo. With 0, the panel is selected
        on ``age``, ``female`` and ``education`` alone.
    random_state : int or numpy.random.Generator, optional
        Seed of the selection.

    Returns
    -------
    survey, panel : pandas.DataFrame
        The columns of `load_nhanes`. The survey also has ``weight``, which sums to the population's size.

    Examples
    --------
    >>> import surveyblend as sb
    >>> survey, panel = sb.datasets.simulate_nhanes_samples(random_state=1)
    >>> len(survey), len(panel)
    (150, 1000)
    """
    adults = load_nhanes(complete=True)
    size = len(adults)
    for name, n in {"n_survey": n_survey, "n_panel": n_panel}.items():
        if not isinstance(n, int | np.integer) or not 1 <= n <= size:
            raise ValueError(f"{name} must be a whole number from 1 to {size:,} (the population), not {n!r}.")
    if not np.isfinite(bmi_selection):
        raise ValueError(f"bmi_selection must be a finite number, not {bmi_selection!r}.")

    rng = np.random.default_rng(random_state)
    surveyed = rng.choice(size, n_survey, replace=False)
    eagerness = (
        -0.02 * adults["age"]
        + 0.3 * adults["female"]
        + 0.3 * adults["education"].cat.codes
        + bmi_selection * adults["bmi"] / adults["bmi"].std()
    )
    # The largest scores after adding Gumbel noise are successive draws proportional to exp(score).
    joined = np.argsort(eagerness.to_numpy() + rng.gumbel(size=size))[-n_panel:]
    survey, panel = (adults.take(np.sort(rows)).reset_index(drop=True) for rows in (surveyed, joined))
    return survey.assign(weight=size / n_survey), panel
