"""Pareto-smoothed leave-one-out scores, from ArviZ."""

import warnings
from importlib.metadata import version

import numpy as np

from surveyblend.core.types import FloatArray
from surveyblend.results.idata import Draws, Pointwise, build_idata


def pointwise_loo(log_likelihood: FloatArray, efficiency: float) -> tuple[FloatArray, FloatArray]:
    """Each row's expected log predictive density and Pareto k, from an array (chain, draw, row).

    ``efficiency`` is the effective sample size over the number of draws. ArviZ's warning about large k
    is left to the caller, who gets the values.
    """
    import arviz

    rows = Pointwise({"y": np.zeros(log_likelihood.shape[2])}, lambda: {"y": log_likelihood}, dict)
    idata = build_idata(Draws({"total": log_likelihood.sum(axis=2)}, pointwise=rows), {}, pointwise=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        result = arviz.loo(idata, pointwise=True, reff=efficiency)
    scores = result.loo_i if version("arviz").startswith("0.") else result.elpd_i
    return np.asarray(scores), np.asarray(result.pareto_k)
