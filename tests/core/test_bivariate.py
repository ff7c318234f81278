from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from surveyblend.core.bivariate import abc, assessment, exact, parent
from surveyblend.core.bivariate.coordinates import Coordinates
from surveyblend.core.bivariate.custom import Custom
from surveyblend.core.bivariate.family import Family
from surveyblend.core.bivariate.likelihood import TOLERANCE, Likelihood, log_density
from surveyblend.core.bivariate.nodes import grid_nodes
from surveyblend.core.bivariate.priors import PARENT_NAMES, Priors, default_prior
from surveyblend.core.bivariate.proposal import Mixture
from surveyblend.core.bivariate.selection import draw_values
from surveyblend.core.sampler import Student
from tests.oracles import bivariate as oracle

SIGNS = list(product((1, -1, 0), repeat=2))


def params_of(signs, rho=0.4, gamma=(5.0, 0.7)):
    return np.array([[70, 30, 3, 4, rho, *gamma[: np.count_nonzero(signs)]]])


def sample_of(signs, n, **settings):
    return draw_values(np.random.default_rng(n), Family(signs), params_of(signs, **settings), n)[0]


def default_priors(selection, data, **given):
    moments = parent.sample_moments(data)
    return Priors({name: default_prior(name, moments) for name in PARENT_NAMES + selection.names} | given)


@pytest.mark.parametrize("signs", SIGNS)
@pytest.mark.parametrize(("rho", "gamma"), [(0.4, (5, 0.7)), (0.95, (50, 50)), (-0.8, (1000, 0.01))])
def test_integrals_match_a_dense_grid(signs, rho, gamma):
    params, family = params_of(signs, rho, gamma), Family(signs)
    share, moments = oracle.integrals(signs, params[0, 5:], rho, 301)
    assert_allclose(family.fraction(params), share, rtol=1e-9)
    assert_allclose(family.moments(params)[0], moments, atol=1e-7)


def test_share_has_a_closed_form_at_unit_exponents():
    rho = np.array([-0.99, -0.3, 0, 0.6, 0.99])
    params = np.column_stack([np.tile([0, 0, 1, 1], (5, 1)), rho, np.ones((5, 2))])
    assert_allclose(Family((1, 1)).fraction(params), 0.75 - np.arcsin(rho / 2) / (2 * np.pi), rtol=1e-11)


@pytest.mark.parametrize("signs", SIGNS)
def test_simulation_and_density_match_brute_force(signs):
    data, params = sample_of(signs, 60_000), params_of(signs)
    standardised = (data - params[0, :2]) / params[0, 2:4]
    assert_allclose(
        parent.sample_moments(standardised), oracle.integrals(signs, params[0, 5:], 0.4)[1], atol=0.015
    )
    expected = oracle.log_densities(signs, params[0], data[:50])
    assert_allclose(log_density(Family(signs), params, data[:50])[0], expected, rtol=1e-9)


def test_weights_too_small_for_a_float_keep_their_logarithm():
    params, z = np.array([[0, 0, 1, 1, 0, 300.0, 400.0]]), np.array([[-4.0, -5.0], [1.0, 2.0]])
    logs = params[0, 5:] * special.log_ndtr(z)
    expected = (
        np.logaddexp(*logs.T) + stats.norm.logpdf(z).sum(axis=1) - np.log(Family((1, 1)).fraction(params))
    )
    assert_allclose(log_density(Family((1, 1)), params, z)[0], expected)


def test_grid_sums_polynomials_exactly():
    data = np.random.default_rng(0).normal(size=(500, 2))
    nodes = grid_nodes(data, 0.5)
    total = nodes.counts @ (nodes.x[nodes.ix] ** 5 * nodes.y[nodes.iy] ** 4)
    assert_allclose(total, data[:, 0] ** 5 @ data[:, 1] ** 4, rtol=1e-9)


def test_compressed_likelihood_is_accurate_and_small():
    data, params = sample_of((1, -1), 50_000), params_of((1, -1))
    coarse = Likelihood.of(Family((1, -1)), data)
    fine = coarse.refined(params)
    assert abs(fine(params)[0] - oracle.log_densities((1, -1), params[0], data).sum()) < TOLERANCE
    assert fine.error(params) < TOLERANCE < coarse.error(params)
    assert len(fine.nodes.counts) < 3000


def test_own_weights_integrate_like_closed_forms():
    params = params_of((1, 1))
    either = Custom(lambda u, v, a, b: u**a + v**b - u**a * v**b, ("u", "v"), ("a", "b"), params[0, :5])
    assert_allclose(either.fraction(params), Family((1, 1)).fraction(params), rtol=1e-5)
    assert_allclose(either.moments(params), Family((1, 1)).moments(params), atol=1e-4)
    probit = Custom(lambda x: special.ndtr(x - 72), ("x",), (), np.array([73, 31, 2, 3.8, 0.3]), 1)
    assert_allclose(probit.fraction(params[:, :5]), special.ndtr(-2 / np.sqrt(10)), rtol=1e-5)
    cut = Custom(lambda x: x > 73, ("x",), (), params[0, :5])
    drawn = cut.draw(np.random.default_rng(0), params[:, :5], 3000)[0, 0]
    assert stats.kstest(drawn, stats.truncnorm(1, np.inf).cdf).pvalue > 0.01


def test_jacobian_of_the_coordinates_is_exact():
    data, family = sample_of((1, 1), 100), Family((1, 1))
    priors = default_priors(family, data, gamma_y=stats.uniform(1, 5), mu_x=stats.norm(70, 0.3))
    coordinates = Coordinates.of(family, priors, parent.sample_moments(data), 100)
    point, steps = np.linspace(-0.3, 0.9, 7), 1e-5 * np.eye(7)
    slopes = (coordinates.params(point + steps)[0] - coordinates.params(point - steps)[0]) / 2e-5
    assert_allclose(coordinates.params(point[None])[1], np.linalg.slogdet(slopes)[1], atol=1e-6)


def test_mixture_density_is_that_of_its_parts():
    first, second = Student(np.zeros(2), np.array([[2, 0.5], [0.5, 1]]), 8), Student(np.ones(2), np.eye(2), 8)
    points = np.random.default_rng(0).normal(size=(5, 2))
    expected = 0.7 * np.exp(first.log_density(points)) + 0.3 * np.exp(second.log_density(points))
    assert_allclose(Mixture.of(first).blend(Mixture.of(second), 0.3).log_density(points), np.log(expected))


@pytest.fixture(scope="module")
def small_problem():
    given = {
        "mu_x": stats.norm(70, 2.5),
        "mu_y": stats.norm(30, 3),
        "var_x": stats.invgamma(5, scale=36),
        "var_y": stats.gamma(4, scale=4),
        "rho": stats.beta(5, 4, loc=-1, scale=2),
        "gamma_x": stats.gamma(2, scale=1.5),
        "gamma_y": stats.uniform(0.2, 4),
    }
    data = sample_of((1, 1), 10)
    params, likelihood = oracle.posterior_by_weighting(np.random.default_rng(1), given, data, 100_000)
    mean = np.average(params, axis=0, weights=likelihood)
    sd = np.sqrt(np.average((params - mean) ** 2, axis=0, weights=likelihood))
    return Priors(given), data, mean, sd, np.log(likelihood.mean())


def test_exact_posterior_and_evidence_match_brute_force(small_problem):
    priors, data, mean, sd, log_evidence = small_problem
    fit = exact.sample(
        np.random.default_rng(0), Likelihood.of(Family((1, 1)), data), priors, chains=4, draws=3000
    )
    assert_allclose((fit.params.mean(axis=(0, 1)) - mean) / sd, 0, atol=0.06)
    assert_allclose(fit.params.std(axis=(0, 1)), sd, rtol=0.05)
    assert_allclose(fit.log_evidence, log_evidence, atol=0.04)


@pytest.mark.parametrize("sequential", [True, False])
@pytest.mark.parametrize("unit_free", [True, False])
def test_abc_is_near_brute_force(small_problem, sequential, unit_free):
    priors, data, mean, sd, _ = small_problem
    family, done = Family((1, 1)), []
    object.__setattr__(
        family, "unit_free", unit_free
    )  # without it, means and sds are drawn and not solved for
    settings = {"simulations": 60_000, "tolerance": None, "shape": (2, 1000), "advance": done.append}
    fit = abc.sample(np.random.default_rng(0), family, priors, data, sequential=sequential, **settings)
    assert fit.matched == unit_free
    assert sum(done) == 60_000
    assert_allclose((fit.params.mean(axis=(0, 1)) - mean) / sd, 0, atol=0.3)
    assert_allclose(fit.params.std(axis=(0, 1)), sd, rtol=0.25)


def test_summaries_are_standardised_moments():
    data = sample_of((1, 1), 80)
    x, y = stats.zscore(data).T
    expected = [*parent.sample_moments(data), *(np.mean(x**i * y**j) for i, j in abc.ORDERS)]
    assert_allclose(abc.summarise(data.T[:, None])[0], expected)


@pytest.mark.parametrize(
    ("n", "truth", "gamma", "fitted"),
    [
        (50, (1, 1), (4, 2), (1, 1)),
        (50_000, (1, 1), (4, 2), (1, 1)),
        (50_000, (1, 0), (5,), (1, 0)),
        (50_000, (0, 0), (), (1, -1)),
        (5_000, (1, 1), (20, 30), (-1, 1)),
    ],
)
def test_sampler_mixes_on_ridges(n, truth, gamma, fitted):
    data, family = sample_of(truth, n, gamma=gamma), Family(fitted)
    likelihood, priors = Likelihood.of(family, data), default_priors(family, data)
    fit = exact.sample(np.random.default_rng(0), likelihood, priors, chains=4, draws=1000)
    assert fit.mixed
    assert fit.ess > 1000
    assert fit.likelihood_error < 0.1
    if truth == fitted:
        errors = (fit.params.mean(axis=(0, 1)) - params_of(truth, gamma=gamma)[0]) / fit.params.std(
            axis=(0, 1)
        )
        assert np.abs(errors).max() < 3.5


def test_contributions_are_the_mean_slopes_of_the_log_weight():
    signs, params = (1, -1), params_of((1, -1))
    z = ((sample_of(signs, 200_000) - params[0, :2]) / params[0, 2:4]).T
    slopes = [
        np.log(
            oracle.weight(signs, params[0, 5:], *(z + step)) / oracle.weight(signs, params[0, 5:], *z)
        ).mean()
        / 1e-6
        for step in 1e-6 * np.eye(2)[:, :, None]
    ]
    shares, parts = assessment.contributions(Family(signs), params)
    assert_allclose(shares[0], np.abs(slopes) / np.abs(slopes).sum(), atol=0.005)
    assert_allclose(np.diag(parts[0]), slopes * params[0, 2:4], rtol=0.015)
