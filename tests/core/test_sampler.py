import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from surveyblend.core.diagnostics import bulk_ess, r_hat
from surveyblend.core.sampler import Student, independence_metropolis


def autoregression(phi):
    return signal.lfilter([1], [1, -phi], np.random.default_rng(0).standard_normal((4, 1100)))[:, 100:]


@pytest.mark.parametrize("phi", [0.0, 0.5, 0.95])
def test_diagnostics_equal_those_of_arviz(phi):
    draws = autoregression(phi).round(1)
    assert draws.shape == (4, 1000)
    assert_allclose(bulk_ess(draws), az.ess(draws, method="bulk"), rtol=1e-3)
    assert_allclose(r_hat(draws), az.rhat(draws), rtol=1e-6)


def test_independence_metropolis_reaches_its_target():
    rng, target = np.random.default_rng(0), stats.gamma(5)
    proposal = Student(np.array([4.0]), np.array([[6.0]]), 4)
    points = proposal.draw(rng, (4, 5000))
    held = independence_metropolis(rng, target.logpdf(points[..., 0]) - proposal.log_density(points))
    draws = np.take_along_axis(points[..., 0], held, axis=1)[:, 50:]
    assert stats.kstest(draws.ravel(), target.cdf).statistic < 0.02


@pytest.mark.parametrize("df", [3.0, np.inf])
def test_student_density(df):
    mean, scale = np.array([1.0, 2]), np.array([[2.0, 1], [1, 3]])
    points = np.random.default_rng(0).normal(size=(5, 2))
    assert_allclose(
        Student(mean, scale, df).log_density(points), stats.multivariate_t(mean, scale, df).logpdf(points)
    )
