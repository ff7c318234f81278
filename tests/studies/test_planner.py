import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

import surveyblend as sb
from surveyblend.core.blending.adaptive import adaptive_posterior
from surveyblend.core.estimate import Estimate
from surveyblend.core.studies.planning import ErrorModel
from surveyblend.studies import plan, simulate

PRICES = {"budget": 20_000, "probability_cost": 100, "panel_cost": 5}
GUESS = {"sd": 1, "bias": 0.05, **PRICES}


def draw(rng, n, m, bias=0.05):
    x = rng.normal(size=n + m)
    frame = pd.DataFrame({"x": x, "y": x + rng.normal(size=n + m) + bias * (np.arange(n + m) >= n)})
    return frame.assign(source=pd.Categorical.from_codes(np.repeat([0, 1], [n, m]), ["probability", "panel"]))


PILOT = draw(np.random.default_rng(0), 4000, 8000)


@pytest.fixture(scope="module")
def regression():
    return sb.BlendedRegression("y ~ x").fit(PILOT)


def test_the_integral_matches_brute_force_with_correlated_estimates_and_an_uncertain_bias():
    rng, n, m, count = np.random.default_rng(0), 100, 500, 40_000
    unit = np.array([[1, 0.3, 0], [0.3, 2, -0.5], [0, -0.5, 1]])
    coef, bias, doubt = np.array([1, 0.5, -0.4]), np.array([0.05, -0.2, 0]), np.diag([0.01, 0, 0.002])
    model = ErrorModel(unit, 2 * unit, bias, doubt, adjustment=0.3 * unit, cross=0.3 * unit, coef=coef)
    own, cross, panel = unit / n, 0.3 * unit / n, 2 * unit / m + 0.3 * unit / n
    joint = np.block([[own, cross], [cross, panel + doubt]])
    survey, other = np.hsplit(rng.multivariate_normal(np.r_[coef, coef + bias], joint, count), 2)
    blend = adaptive_posterior(Estimate(survey, own, n - 3), [Estimate(other, panel, m - 3)], cross=cross)
    assert_allclose(model.adaptive_mse(n, m), np.mean((blend.mean - coef) ** 2, axis=0), rtol=0.025)


def test_simulate_confirms_the_prediction():
    made = plan(sd=2**0.5, bias=0.05, **PRICES)
    row = simulate(
        {"blend": sb.BlendedRegression("y ~ 1")},
        lambda rng: draw(rng, made.n_probability, made.n_panel),
        {"Intercept": 0},
        report=lambda model, data: model.coef_.to_frame(),
        replications=500,
        random_state=0,
    ).iloc[0]
    assert abs(row["mse"] - made.summary()["mse"].item()) < 3 * row["mse_mcse"] < 2 / 200 - row["mse"]


@pytest.mark.parametrize(("panel_cost", "setup"), [(5, 0), (30, 500), (5, 6000), (150, 0)])
def test_no_affordable_split_is_better(panel_cost, setup):
    made = plan(
        sd=1, bias=0.05, budget=10_000, probability_cost=100, panel_cost=panel_cost, panel_setup_cost=setup
    )
    splits = [(n, (10_000 - setup - 100 * n) // panel_cost) for n in range(30, 100)]
    best = min(made.predict(n, m).item() for n, m in [(100, 0), *splits] if m == 0 or m >= 30)
    assert made.summary()["mse"].item() == pytest.approx(best, rel=1e-3)
    assert (
        made.cost
        == 100 * made.n_probability + panel_cost * made.n_panel + setup * (made.n_panel > 0)
        <= 10_000
    )
    assert made.saving == pytest.approx(100 / made.summary()["mse"].item() - made.cost)


def test_bias_puts_a_floor_under_a_larger_panel():
    plans = [plan(**GUESS | {"bias": bias, "design_effect": 1.5}) for bias in (0.02, 0.06, 0.1, 1)]
    assert np.all(np.diff([one.floor for one in plans]) > 0)
    assert np.all(np.diff([one.n_panel for one in plans]) < 0)
    assert (plans[-1].n_panel, plans[-1].saving) == (0, 0)
    sizes = plans[1].panel_sizes.iloc[1:]
    assert sizes["relative_mse"].min() == pytest.approx(plans[1].floor, rel=0.005)
    weighted = 1 / (sizes["n_probability"] / 1.5 + 1 / (0.06**2 + 1 / sizes["n_panel"]))
    assert_allclose(sizes["fixed_weights"] * 1.5 / 200, weighted)


def test_units_and_currency_do_not_matter():
    one = plan(**GUESS, bias_sd=0.02)
    other = plan(sd=1e6, bias=-5e4, bias_sd=2e4, budget=2.0, probability_cost=0.01, panel_cost=0.0005)
    assert (one.n_probability, one.n_panel) == (other.n_probability, other.n_panel)
    assert one.saving == pytest.approx(other.saving * 1e4)


def test_a_pilot_gives_the_variances_and_the_bias(regression):
    table = plan(regression, **PRICES).summary()
    alone = regression.by_sample()["estimate"]
    assert_allclose(table["bias"], alone["panel"] - alone["probability"])
    assert_allclose(table["bias_sd"], np.sqrt(1 / 4000 + 1 / 8000), rtol=0.05)
    assert_allclose(table["probability_only_mse"], 1 / 200, rtol=0.1)
    slope = plan(regression, bias={"x": 0, "Intercept": 0.2}, terms="x", **PRICES).summary()
    assert slope["bias"].to_dict() == {"x": 0}


def test_a_panel_adjusted_to_the_survey_keeps_part_of_its_error():
    made = plan(sb.BlendedMean("y ~ x").fit(PILOT), bias=0, **PRICES)
    # An endless panel leaves the error of its slope times the survey's mean of x.
    last, survey, panel = made.panel_sizes.iloc[-1], PILOT[:4000], PILOT[4000:]
    kept = (panel.y.cov(panel.x) / panel.x.var()) ** 2 * survey.x.var() / survey.y.var()
    assert last["fixed_weights"] * last["n_probability"] / 200 == pytest.approx(kept, rel=0.01)
    plain = plan(sb.BlendedMean("y ~ 1").fit(PILOT), bias=0.05, **PRICES)
    assert plain.relative_mse == pytest.approx(plan(sd=2**0.5, bias=0.05, **PRICES).relative_mse, abs=0.01)


@pytest.mark.parametrize("change", [{}, {"bias": 2}, {"panel_cost": 1e6}])
def test_plots_and_text(change):
    made = plan(**GUESS | change)
    assert f"{made.n_probability} probability and {made.n_panel} panel" in repr(made)
    assert "Saving" in made._repr_html_()
    assert_allclose(made.plot().lines[0].get_ydata(), made.splits["relative_mse"])
    assert made.plot_floor().lines[-1].get_ydata()[0] == made.floor
    plt.close("all")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bias": None}, "guess both"),
        ({"budget": 1000}, "buys 10 probability"),
        ({"panel_cost": 0}, "positive"),
        ({"panel_cost": 1e-12}, "limit"),
        ({"sd": "1"}, "positive"),
        ({"bias": np.nan}, "finite"),
        ({"bias_sd": -1}, "non-negative"),
        ({"terms": "y"}, "not a term"),
    ],
)
def test_bad_guesses(change, message):
    with pytest.raises(ValueError, match=message):
        plan(**GUESS | change)


def test_bad_pilots(regression):
    for settings, message in [
        ({"sd": 1}, "ignored"),
        ({"bias": 0.1}, "own units"),
        ({"bias": {"x": 0.1}}, "no value for 'Intercept'"),
        ({"bias_sd": 0}, "Give both"),
    ]:
        with pytest.raises(ValueError, match=message):
            plan(regression, **settings, **PRICES)
    several = PILOT.assign(source=np.repeat(["probability", "a", "b"], 4000))
    for pilot, error, message in [
        (PILOT, TypeError, "must be a fitted"),
        (sb.BlendedMean("y ~ x"), NotFittedError, "not fitted"),
        (sb.BlendedRegression("y ~ x", prior="zellner").fit(PILOT), ValueError, "adaptive"),
        (sb.BlendedRegression("y ~ x").fit(several), sb.DataError, "several"),
    ]:
        with pytest.raises(error, match=message):
            plan(pilot, **PRICES)
