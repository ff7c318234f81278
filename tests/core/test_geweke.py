import numpy as np
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from surveyblend.core.geweke import geweke
from tests.oracles.matching import reference


def test_scores_equal_coda():
    results, people = reference()
    chains = np.array([lfilter([1], [1, -memory], people["bmi"][:1000] - 30) for memory in (0, 0.5, 0.95)])
    assert_allclose(geweke(chains), results["geweke"])


def test_scores_are_standard_normal_without_drift_and_large_with_it():
    draws = np.random.default_rng(0).normal(size=(400, 1000))
    assert_allclose(geweke(draws).std(), 1, atol=0.12)
    assert np.median(geweke(draws + np.linspace(1, 0, 1000))) > 5


def test_constant_and_short_chains_have_no_score():
    assert np.isnan(geweke(np.full((2, 500), 0.3))).all()
    assert np.isnan(geweke(np.arange(10.0)))
