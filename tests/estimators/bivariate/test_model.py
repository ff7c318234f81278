import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

import surveyblend as sb
from surveyblend.core.bivariate import exact

PARENT = {"mu": (76, 30), "sigma": (3, 4), "rho": 0.3}


def fit(data, **settings):
    return sb.WeightedBivariate("x + y ~ 1", **{"random_state": 0, "draws": 500, **settings}).fit(data)


@pytest.fixture(scope="module")
def data():
    return sb.simulate_selection(300, **PARENT, gamma=(6, 3), random_state=1)


@pytest.fixture(scope="module")
def model(data):
    return fit(data)


def test_recovers_the_parent_and_the_sign_of_its_correlation(data, model):
    table, truth = model.summary(0.99), [76, 30, 3, 4, 0.3, 6, 3]
    assert list(table.index) == ["mu[x]", "mu[y]", "sigma[x]", "sigma[y]", "rho", "gamma[x]", "gamma[y]"]
    assert ((table["lower"] < truth) & (truth < table["upper"])).all()
    assert data["x"].corr(data["y"]) < 0 < table.loc["rho", "estimate"]
    assert model.converged_


def test_units_and_row_order_do_not_matter(data, model):
    moved = fit((data * [2540, 1e-3] + [1e6, -5]).sample(frac=1, random_state=0))
    expected = model.posterior_ * [2540, 1e-3, 2540, 1e-3, 1, 1, 1] + [1e6, -5, 0, 0, 0, 0, 0]
    assert_allclose(moved.posterior_, expected, rtol=1e-5, atol=1e-6)


def test_low_is_the_mirror_image_of_high(data, model):
    mirrored = fit(data * [1, -1], favours=("high", "low"))
    gaps = (mirrored.posterior_ * [1, -1, 1, 1, -1, 1, 1]).median() - model.posterior_.median()
    assert (gaps.abs() < 0.15 * model.posterior_.std()).all()
    assert_allclose(mirrored.log_evidence_, model.log_evidence_, atol=0.06)


def test_tables_agree_with_each_other(data, model):
    bias, parts = model.bias(), model.contributions()
    assert_allclose(parts[["bias[x]", "bias[y]"]].sum(), bias["estimate"][:2])
    assert_allclose(parts[["estimate", "leads"]].sum(), 1)
    assert_allclose(bias["selected"], [*data.mean(), *data.std(), data["x"].corr(data["y"])], atol=0.08)


def test_a_variable_outside_the_weight_contributes_nothing(data):
    one = fit(data, favours=(None, "high"))
    assert list(one.summary().index[5:]) == ["gamma[y]"]
    assert one.contributions()["estimate"].tolist() == [0, 1]
    none = fit(data, favours=(None, None))
    assert "gamma" not in none.idata_.posterior
    assert_allclose(none.bias()["estimate"], 0, atol=1e-12)
    assert_allclose(none.criteria()["p_dic"], 5, atol=0.8)


@pytest.mark.parametrize(("n", "tolerance"), [(100, 0.05), (1500, 0.2)])
def test_criteria_match_those_from_every_row(n, tolerance):
    import arviz as az

    model = fit(sb.simulate_selection(n, **PARENT, gamma=(6, 3), random_state=2), draws=100)
    pointwise = model.idata_.log_likelihood["pair"].to_numpy().reshape(400, n)
    fitted = special.logsumexp(pointwise, axis=0, b=1 / 400).sum()
    assert_allclose(model.dic_, 2 * fitted - 4 * pointwise.sum(axis=1).mean(), atol=2 * tolerance)
    loo = az.loo(model.idata_)
    assert_allclose(
        model.criteria()["elpd_loo"], loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo, atol=tolerance
    )
    assert_allclose(model.idata_.posterior_predictive["x"].mean(), model.data_["x"].mean(), atol=0.1)


def test_densities_integrate_to_one(model):
    x, y = np.meshgrid(np.arange(55.0, 100), np.arange(5.0, 60))
    assert_allclose(model.density(x, y)[["parent", "selected"]].sum(), 1, atol=1e-4)


def test_simulates_the_selected_and_the_parent(data, model):
    selected, parent = (model.simulate(5000, selected=flag, random_state=0) for flag in (True, False))
    assert_allclose(selected.mean(), data.mean(), atol=0.7)
    assert (parent.mean() < selected.mean() - 1).all()


def test_a_tight_prior_holds_and_still_mixes(data):
    model = fit(data, priors={"mu_x": stats.Normal(mu=76, sigma=0.01), "var_y": stats.uniform(15.9, 0.2)})
    assert model.converged_
    assert_allclose(model.summary().loc["mu[x]", ["estimate", "sd"]], [76, 0.01], atol=0.002)
    assert model.posterior_["sigma[y]"].between(15.9**0.5, 16.1**0.5).all()


def test_own_weight_of_percentiles_equals_the_built_in_one(data):
    own, built_in = fit(data, weight=lambda u, gamma_x: u**gamma_x), fit(data, favours=("high", None))
    assert_allclose(own.log_evidence_, built_in.log_evidence_, atol=0.06)
    assert_allclose(own.contributions()["estimate"], [1, 0], atol=1e-3)


def test_own_weight_of_values_matches_the_closed_form_likelihood():
    def chance(x, slope, cut=78):
        return special.ndtr(slope * (x - cut))

    data = sb.simulate_selection(400, **PARENT, weight=chance, gamma={"slope": 1}, random_state=0)
    model = fit(data, weight=chance, priors={"slope": stats.lognorm(1)}, draws=200)
    assert model.converged_
    mu_x, mu_y, sigma_x, sigma_y, rho, slope = model.posterior_.iloc[0]
    cross = rho * sigma_x * sigma_y
    parent = stats.multivariate_normal([mu_x, mu_y], [[sigma_x**2, cross], [cross, sigma_y**2]])
    share = special.ndtr((mu_x - 78) / np.hypot(sigma_x, 1 / slope))
    expected = parent.logpdf(data) + np.log(chance(data["x"], slope) / share)
    assert_allclose(model.idata_.log_likelihood["pair"][0, 0], expected, atol=1e-4)


def test_says_so_when_it_has_not_mixed(data, monkeypatch):
    def unadapted(rng, posterior, batch):
        start = posterior.coordinates.start
        return exact.Mixture.of(start._replace(scale=30 * start.scale)), posterior

    monkeypatch.setattr(exact, "_adapt", unadapted)
    with pytest.warns(ConvergenceWarning, match="has not mixed"):
        model = fit(data, draws=100)
    assert not model.converged_
    assert "has not mixed" in model.notes_[-1]


def test_abc_reports_what_it_did_and_is_near_the_exact_posterior(data, model, capsys):
    approximate = fit(data, sampler="abc", simulations=25_000, progress=False)
    gaps = (approximate.posterior_.median() - model.posterior_.median()) / model.posterior_.std()
    assert gaps.abs().max() < 0.5
    assert approximate.tolerances_[-1] == approximate.diagnostics_["tolerance"] < approximate.tolerances_[0]
    summaries = approximate.abc_summaries_
    assert_allclose(summaries.loc["moment[x^3]", "observed"], stats.skew(data["x"]))
    assert_allclose(summaries["accepted_mean"][:4], summaries["observed"][:4])
    assert approximate.summary()["ess"].max() <= approximate.diagnostics_["accepted"]
    assert approximate.dic_ > model.dic_ - 2
    assert not capsys.readouterr().err


def test_abc_keeps_a_given_tolerance(data):
    settings = {"sampler": "abc", "abc_method": "rejection", "simulations": 2000, "progress": False}
    loose, tight = (fit(data, tolerance=value, **settings).diagnostics_ for value in (5, 3.5))
    assert loose["accepted"] > tight["accepted"]
    assert (tight["tolerance"], tight["generations"]) == (3.5, 1)
    with pytest.raises(ValueError, match="Raise `simulations`"):
        fit(data, tolerance=0.01, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"favours": "high"}, "must be a pair"),
        ({"favours": ("tall", None)}, "must be a pair"),
        ({"sampler": "nuts"}, "must be one of"),
        ({"tolerance": 1.0}, "would ignore tolerance"),
        ({"sampler": "abc", "simulations": 10**9}, "limited"),
        ({"priors": {"mux": stats.norm()}}, "Did you mean 'mu_x'"),
        ({"priors": {"mu_x": stats.norm}}, "one continuous"),
        ({"priors": {"mu_x": stats.poisson(3)}}, "one continuous"),
        ({"priors": {"mu_x": stats.norm(0, -1)}}, "valid parameters"),
        ({"priors": {"rho": stats.norm()}}, "within -1 and 1"),
        ({"priors": {"gamma_x": stats.norm(1, 3)}}, "below 0"),
        ({"priors": {"gamma_y": stats.expon()}, "favours": ("high", None)}, "would ignore its prior"),
        ({"weight": lambda x: x > 0, "favours": ("low", None)}, "would ignore favours"),
        ({"weight": lambda height: height}, "x and y for the values"),
        ({"weight": lambda x, cut: x > cut}, "'cut' needs an entry"),
        ({"weight": lambda x: x}, "from 0 to 1"),
        ({"weight": lambda x: 1 if x > 70 else 0}, "element by element"),
        ({"weight": lambda x: x > 80}, "above 0 at every row"),
        ({"design": sb.Design(weights="x")}, "would ignore the design"),
    ],
)
def test_bad_settings_are_named(data, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(data, **settings)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.head(5), "at least 10"),
        (lambda d: d.assign(y=1.0), "'y' is constant"),
        (lambda d: d.assign(y=d["y"] > 30), "two values only"),
        (lambda d: d.assign(y=2 * d["x"]), "collinear"),
        (lambda d: sb.stack(probability=d, panel=d), "fits one sample"),
    ],
)
def test_bad_data_are_named(data, spoil, message):
    with pytest.raises(sb.DataError, match=message):
        fit(spoil(data))


@pytest.mark.parametrize("formula", ["x ~ y", "x ~ 1", "x + y ~ z"])
def test_formula_needs_two_variables_and_no_covariates(data, formula):
    with pytest.raises(sb.FormulaError, match="two variables"):
        sb.WeightedBivariate(formula).fit(data.assign(z=data.index))


def test_a_prior_in_other_units_is_pointed_out(data, model):
    wrong = fit(data, favours=(None, None), priors={"var_x": stats.lognorm(0.1, scale=58)})
    assert "conflict with the prior of 'var_x'" in wrong.notes_[-1]
    assert not model.notes_


def test_a_stray_code_is_pointed_out(data):
    model = fit(data.assign(y=data["y"].mask(data.index == 3, 999)), favours=(None, None))
    assert any("999" in note for note in model.notes_)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "takes 2 numbers"),
        ({"gamma": (1, -1)}, "below 0"),
        ({"gamma": 2, "favours": (None, None)}, "takes 0 numbers"),
        ({"gamma": (1, 1), "rho": 1}, "strictly between"),
        ({"weight": lambda x: x > 6}, "too few to simulate"),
    ],
)
def test_simulation_refuses_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        sb.simulate_selection(10, **settings)


def test_a_cut_off_has_the_likelihood_of_its_closed_form():
    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], 6000)
    rows = rows[rows.sum(axis=1) > 1][:1500]
    model = sb.WeightedBivariate("x + y ~ 1", weight=lambda x, y: x + y > 1, draws=50, random_state=0)
    exact = []
    for mx, my, sx, sy, rho in model.fit(pd.DataFrame(rows, columns=["x", "y"])).posterior_.to_numpy():
        covariance = np.array([[sx**2, rho * sx * sy], [rho * sx * sy, sy**2]])
        share = stats.norm.logsf(1, mx + my, np.sqrt(covariance.sum()))
        exact.append((stats.multivariate_normal([mx, my], covariance).logpdf(rows) - share).sum())
    found = model.idata_["log_likelihood"]["pair"].sum("row").mean()
    assert float(found) == pytest.approx(np.mean(exact), abs=0.2)


def test_the_default_model_allows_that_one_variable_does_all_the_selecting():
    covered = 0
    for seed in range(6):
        data = sb.simulate_selection(400, gamma=5, favours=("high", None), rho=0.3, random_state=seed)
        row = sb.WeightedBivariate("x + y ~ 1", draws=150, random_state=0).fit(data).summary().loc["mu[x]"]
        covered += row["lower"] < 0 < row["upper"]
    assert covered >= 4  # a short-tailed prior on the exponents covers one time in ten
