import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import surveyblend as sb
from tests.oracles.vendors import BETA, FORMULA, least_squares, matrix, people, samples

R = json.loads((Path(__file__).parents[2] / "reference" / "vendors.json").read_text())
FAMILIES = ["gaussian", "binomial", "poisson"]
METHODS = ["simple", "cost", "lasso", "lasso_select"]
COSTS = {"a": 1, "b": 2, "c": 5, "d": 4}
FRAMES = samples()
SURVEY, VENDORS = FRAMES["probability"], {name: FRAMES[name] for name in "abcd"}


def fit(frames=FRAMES, formula=FORMULA, **settings):
    return sb.VendorAverage(formula, **settings).fit(sb.stack(**frames))


@cache
def schools():
    everyone, survey = sb.datasets.load_schools(), sb.datasets.load_schools("stratified")
    leans = ["api99 > 500", "api99 < 800", "awards == 1 | snum % 2 == 0", "api00 - api99 < 70", "snum > 0"]
    vendors = {f"v{k}": everyone.query(f"snum % 5 == {k} & ({lean})") for k, lean in enumerate(leans)}
    return sb.stack(probability=survey.assign(fold=survey.snum % 5), **vendors)


def fit_schools(family, **settings):
    formula, design = f"{R[family]['outcome']} ~ meals + ell + stype", sb.Design(weights="pw", strata="stype")
    return sb.VendorAverage(formula, family=family, design=design, **settings).fit(schools())


@pytest.mark.parametrize("family", FAMILIES)
def test_fits_errors_and_means_match_r(family):
    model = fit_schools(family)
    assert_allclose(model.vendor_coef_, R[family]["coef"], rtol=1e-7)
    assert_allclose(model.errors()["rrmse"], R[family]["rrmse"], rtol=1e-7)
    assert_allclose(model.means()["estimate"], R[family]["means"], rtol=1e-8)
    assert_allclose(model.means().loc["probability", "sd"], R[family]["mean_se"], rtol=1e-8)


@pytest.mark.parametrize("scale", ["response", "link"])
@pytest.mark.parametrize("family", FAMILIES)
def test_lasso_matches_glmnet(family, scale):
    expected, settings = R[family][scale], {"method": "lasso", "scale": scale, "folds": "fold"}
    for penalty, weights in zip(expected["penalties"], expected["weights"], strict=True):
        assert_allclose(fit_schools(family, penalty=penalty, **settings).vendor_weights_, weights, atol=1e-6)
    for rule in ("min", "1se"):
        model = fit_schools(family, penalty=rule, **settings)
        assert_allclose(model.penalty_, expected[rule], rtol=1e-7)
    assert_allclose(model.cross_validation_["mse"], expected["mse"], rtol=1e-4)
    assert_allclose(model.cross_validation_["se"], expected["se"], rtol=1e-4)


def test_link_scale_suits_counts_whose_level_every_vendor_overstates():
    rng = np.random.default_rng(0)
    frames = {
        name: frame.assign(y=rng.poisson(np.exp(2.5 + 0.3 * frame.x1 + 0.2 * (name != "probability"))))
        for name, frame in FRAMES.items()
    }
    link = fit(frames, "y ~ x1", family="poisson", method="lasso")
    response = fit(frames, "y ~ x1", family="poisson", method="lasso", scale="response")
    assert link.rrmse_ < 0.2 * link.compare().loc["simple", "rrmse"]
    assert response.compare().loc["lasso", "ratio"] > 1


def test_offsets_enter_fits_errors_and_subsets():
    rng = np.random.default_rng(1)
    frames = {name: frame.assign(t=rng.uniform(1, 5, len(frame))) for name, frame in FRAMES.items()}
    frames = {name: frame.assign(y=rng.poisson(2 * frame.t)) for name, frame in frames.items()}
    model = fit(frames, "y ~ offset(log(t))", family="poisson")
    rates = pd.Series({name: frame.y.sum() / frame.t.sum() for name, frame in frames.items()})
    t, rate = frames["probability"].t, stats.gmean(rates.iloc[1:])
    assert_allclose(model.rmse_, abs(rate - rates.iloc[0]) * np.sqrt(np.mean(t**2)))
    assert_allclose(model.worst_case().loc[4, "rmse"], model.rmse_)
    assert_allclose(model.means().loc["average", "estimate"], rate * t.mean())
    assert_allclose(model.predict(frames["probability"], level=0.9)["estimate"], rate * t)
    assert fit(frames, "y ~ offset(log(t))", family="poisson", method="lasso").rrmse_ < 1e-3


@pytest.mark.parametrize("free", [{}, {"d": None}, {"d": np.nan}, {"d": pd.NA}, {"d": 0}])
def test_a_vendor_with_no_cost_gets_the_mean_of_the_others(free):
    model = fit(dict(reversed(VENDORS.items())), method="cost", costs={"b": 2, "a": 1, "c": 6, **free})
    assert model.vendor_weights_.to_dict() == {"a": 1 / 12, "b": 2 / 12, "c": 6 / 12, "d": 3 / 12}
    assert_allclose(
        model.coef_, np.array([1, 2, 6, 3]) @ [least_squares(v)[0] for v in VENDORS.values()] / 12
    )
    assert "No cost was given for 'd'. The mean of the others, 3, is used." in model.notes_


def test_selected_vendors_weigh_the_same():
    frames = samples(vendors=8)
    selected = fit(frames, method="lasso").vendor_weights_ != 0
    assert 1 < selected.sum() < 8
    assert_allclose(fit(frames, method="lasso_select").vendor_weights_, selected / selected.sum())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("psu", [None, "psu"])
def test_order_units_and_scale_of_weights_do_not_matter(method, psu):
    frames = {**FRAMES, "probability": SURVEY.assign(psu=np.arange(300) % 40)}
    changed = {
        name: f.sample(frac=1, random_state=0).assign(y=f.y * 100) for name, f in reversed(frames.items())
    }
    changed["probability"]["w"] *= 1000
    settings = {"method": method, "costs": COSTS, "design": sb.Design(weights="w", psu=psu)}
    one, other = fit(frames, **settings), fit(changed, **settings)
    assert_allclose(other.vendor_weights_[list("abcd")], one.vendor_weights_, atol=1e-9)
    assert_allclose(other.summary().iloc[:, :4], 100 * one.summary().iloc[:, :4], rtol=1e-7)
    assert_allclose(other.means().loc[one.means().index], 100 * one.means(), rtol=1e-7)
    assert_allclose(other.crossfit_rrmse_, one.crossfit_rrmse_, rtol=1e-6)


def test_rows_of_zero_weight_count_for_nothing():
    settings = {"method": "lasso", "design": sb.Design(weights="w")}
    zeroed = fit({**FRAMES, "probability": SURVEY.assign(w=SURVEY.w * (SURVEY.index >= 50))}, **settings)
    assert_allclose(zeroed.rrmse_, fit({**FRAMES, "probability": SURVEY[50:]}, **settings).rrmse_)


def test_a_large_level_does_not_stop_the_lasso_at_one_vendor():
    shifted = fit({name: frame.assign(y=frame.y + 2000) for name, frame in FRAMES.items()}, method="lasso")
    assert shifted.rmse_ < 1.1 * fit(method="lasso").rmse_
    with pytest.raises(sb.DataError, match="Subtract a constant"):
        fit({name: frame.assign(y=frame.y + 1e8) for name, frame in FRAMES.items()}, method="lasso")


@pytest.mark.parametrize("method", ["simple", "cost"])
@pytest.mark.parametrize("bias", [0.0, 0.5])
def test_intervals_from_vendors_alone_follow_the_formula(method, bias):
    frames = samples(bias=bias)
    del frames["probability"]
    coef, covariance = map(np.array, zip(*map(least_squares, frames.values()), strict=True))
    model = fit(frames, method=method, costs=COSTS)
    w = model.vendor_weights_.to_numpy()
    between = 1.25 * coef.var(axis=0, ddof=1) / 4 + (w @ coef - coef.mean(axis=0)) ** 2
    sd = np.sqrt(np.maximum(between, w**2 @ np.diagonal(covariance, axis1=1, axis2=2)))
    assert_allclose(model.summary(0.9)["upper"], w @ coef + stats.t.ppf(0.95, 3) * sd)


def test_lasso_intervals_add_the_gap_to_the_reference_variance():
    summary = fit(method="lasso", design=sb.Design(weights="w")).summary()
    coef, covariance = least_squares(SURVEY, SURVEY.w)
    assert_allclose(summary["reference"], coef)
    assert_allclose(summary["sd"] ** 2, np.diag(covariance) + (summary["estimate"] - coef) ** 2)


def test_a_shared_bias_that_the_reference_reveals_widens_the_interval():
    model = fit(samples(vendors=6, bias=0.0, shared=np.array([0, 1.0, 0, 0, 0])))
    assert model.summary().loc["x1", "lower"] < BETA[1] + 0.15
    assert any("contradicts the average on 'x1'." in note for note in model.notes_)


def test_fixed_weights_get_the_wider_of_the_two_intervals():
    frames = samples(bias=0.15)
    both = fit(frames).summary()
    coef, covariance = least_squares(frames.pop("probability"))
    alone = fit(frames).summary()
    anchored = both["estimate"] + stats.t.ppf(0.975, 295) * np.hypot(
        np.diag(covariance) ** 0.5, both["estimate"] - coef
    )
    assert 0 < (anchored > alone["upper"]).sum() < 5
    assert_allclose(both["upper"], np.maximum(anchored, alone["upper"]))


@pytest.mark.parametrize("method", METHODS)
def test_draws_and_predictions_agree_with_the_summary(method):
    frames = samples(shared=np.array([0, 2.0, 0, 0, 0]))
    model = fit(frames, method=method, costs=COSTS, draws=10_000, random_state=0)
    summary, beta = model.summary(), model.idata_.posterior["beta"].to_numpy().reshape(-1, 5)
    assert_allclose((beta < summary["lower"].to_numpy()).mean(axis=0), 0.025, atol=0.003)
    assert_allclose((beta > summary["upper"].to_numpy()).mean(axis=0), 0.025, atol=0.003)
    origin = pd.DataFrame({"x1": [0.0], "x2": [0.0], "group": ["p"]})
    assert_allclose(model.predict(origin, level=0.95), summary.iloc[:1, :4])


def test_crossfit_error_is_that_against_a_fresh_reference():
    # With more vendors than terms the LASSO reproduces the reference. Two independent references
    # differ by twice the sampling variance of one.
    frames = samples(vendors=8)
    model, X = fit(frames, method="lasso", design=sb.Design(weights="w")), matrix(frames["probability"])
    noise = np.trace(X @ least_squares(frames["probability"], frames["probability"].w)[1] @ X.T) / len(X)
    assert model.rmse_ < 0.1 * np.sqrt(noise)
    assert_allclose(model.crossfit_rmse_, np.sqrt(2 * noise), rtol=0.06)


def test_compare_gives_what_each_method_gives():
    table = fit(costs=COSTS).compare()
    for method in METHODS:
        model = fit(method=method, costs=COSTS)
        assert_allclose(table.loc[method, ["rrmse", "crossfit_rrmse"]], [model.rrmse_, model.crossfit_rrmse_])
    assert "cost" not in fit().compare().index


def test_rrmse_near_a_mean_of_zero_gives_way_to_the_rmse():
    model = fit({name: frame.assign(y=frame.y - 5) for name, frame in FRAMES.items()})
    assert np.isnan(model.rrmse_)
    assert_allclose(model.rmse_, fit().rmse_)
    assert any("near zero" in note for note in model.notes_)
    assert model.best_subset()["vendors"] == fit().best_subset()["vendors"]
    assert_allclose(
        fit({name: frame.assign(y=-frame.y) for name, frame in FRAMES.items()}).rrmse_, fit().rrmse_
    )


@pytest.mark.parametrize("formula", ["yes ~ group", "yes ~ x1 + group"])
def test_each_subset_has_the_error_of_its_own_fit(formula):
    model = fit(dict(reversed(FRAMES.items())), formula, family="binomial", costs=COSTS)
    table = model.subsets()
    assert len(table) == 15
    for row in table.itertuples():
        alone = fit(
            {name: FRAMES[name] for name in ("probability", *row.vendors)}, formula, family="binomial"
        )
        assert_allclose([row.rrmse, row.cost], [alone.rrmse_, sum(COSTS[name] for name in row.vendors)])
    assert_allclose(model.worst_case()["rrmse"], table.groupby("size")["rrmse"].max())
    assert model.best_subset(budget=6)["rrmse"] == table.query("cost <= 6")["rrmse"].min()
    assert len(model.subsets(budget=6)) == 8  # each vendor alone, ab, ac, ad and bd


def test_budgets():
    model = fit(costs={"a": 0.1, "b": 0.2, "c": 5, "d": 5})
    assert ("a", "b") in set(model.subsets(budget=0.3)["vendors"])
    with pytest.raises(ValueError, match=r"cheapest, 'a', costs 0\.1"):
        model.best_subset(0.05)
    with pytest.raises(ValueError, match="needs each vendor's cost"):
        fit().subsets(budget=3)


def test_sampled_subsets_stand_for_all_and_the_search_improves_on_them():
    frames = samples(vendors=14)
    model = fit(frames, costs=dict(zip(list(frames)[1:], range(1, 15), strict=True)), random_state=0)
    everything, some = model.subsets(), model.subsets(samples=500)
    assert len(some) == 500
    assert_allclose(some["represents"].sum(), len(everything))
    assert_allclose(
        np.average(some["rmse"], weights=some["represents"]), everything["rmse"].mean(), rtol=0.05
    )
    best = model.best_subset(budget=50, samples=500)
    assert best["cost"] <= 50
    assert best["rmse"] < some.query("cost <= 50")["rmse"].min()


def test_subsets_are_sampled_beyond_twenty_vendors():
    assert len(fit(samples(vendors=21)).subsets()) == 100_000


@pytest.mark.parametrize("psu", [None, "psu"])
def test_bootstrap_spread_is_the_sampling_spread(psu):
    def survey(rng):
        frame = people(rng, 600).assign(psu=np.arange(600) % 60)
        return frame.assign(y=frame.y + (psu is not None) * rng.normal(size=60)[frame.psu])

    rng, biases = (
        np.random.default_rng(5),
        {"a": [1, 0, 0, 0, 0], "b": [0, 1, 0, 0, 0], "c": [-1, 0, 1, 0, 0]},
    )

    def draw():
        return {
            "probability": survey(rng),
            **{name: people(rng, 600, BETA + b) for name, b in biases.items()},
        }

    def weights(frames):
        fitted = matrix(frames["probability"]) @ np.array([least_squares(f)[0] for f in frames.values()]).T
        return np.linalg.lstsq(fitted[:, 1:], fitted[:, 0])[0]

    spread = np.std([weights(draw()) for _ in range(150)], axis=0)
    models = [
        fit(draw(), method="lasso", penalty=0, design=sb.Design(psu=psu), random_state=k) for k in range(3)
    ]
    assert_allclose(np.mean([model.bootstrap(200)["sd"] for model in models], axis=0), spread, rtol=0.2)


@pytest.mark.parametrize("penalty", ["min", "1se", "cp"])
def test_bootstrap_finds_the_one_good_vendor_in_any_order(penalty):
    frames = {**samples(vendors=7, bias=1.0), "good": people(np.random.default_rng(9), 3000)}
    settings = {"method": "lasso_select", "penalty": penalty, "random_state": 0}
    table = fit(frames, **settings).bootstrap(60)
    assert table.loc["good", "selected"] == 1
    assert table["selected"].median() < 0.7
    assert_allclose(table["mean"].sum(), 1)
    assert_frame_equal(fit(dict(reversed(frames.items())), **settings).bootstrap(60).loc[table.index], table)


def test_a_level_of_two_rows_survives_folds_and_bootstrap():
    rare = SURVEY[SURVEY.group != "r"].reset_index(drop=True)
    rare.loc[[rare.yes.idxmin(), rare.yes.idxmax()], "group"] = "r"
    model = fit({**FRAMES, "probability": rare}, "yes ~ x1 + group", family="binomial", method="lasso")
    assert model.rrmse_ < model.crossfit_rrmse_ < 0.5
    assert np.isfinite(model.bootstrap(50)).all(axis=None)


def test_means_over_a_population():
    census = people(np.random.default_rng(2), 500)
    model = fit(VENDORS, "yes ~ x1", family="binomial", population=sb.Population.from_frame(census))
    assert_allclose(model.means().loc["average", "estimate"], model.predict(census).mean())
    assert_allclose(model.means()["unadjusted"][:4], [frame.yes.mean() for frame in VENDORS.values()])
    margins = sb.Population.from_margins({"group": {"p": 1.0, "q": 0.0, "r": 0.0}})
    model = fit(VENDORS, "y ~ group", population=margins)
    assert_allclose(model.means().loc["average"][:4], model.summary().iloc[0, :4])
    with pytest.raises(sb.DataError, match="joint distribution"):
        fit(VENDORS, "yes ~ x1", family="binomial", population=sb.Population.from_totals({"x1": 0}, size=9))


@pytest.mark.parametrize("method", ["simple", "lasso_select"])
def test_one_vendor_is_measured_against_the_reference(method):
    model = fit({"probability": SURVEY, "a": FRAMES["a"]}, method=method)
    assert_allclose(model.coef_, least_squares(FRAMES["a"])[0])
    assert (model.summary()["sd"] > abs(model.coef_ - least_squares(SURVEY)[0])).all()
    assert len(model.subsets()) == 1


def test_one_vendor_or_only_copies_of_one_are_refused_without_a_reference():
    with pytest.raises(sb.DataError, match="'a' is the only vendor"):
        fit({"a": FRAMES["a"]})
    with pytest.raises(sb.DataError, match="'a', 'b' hold the same rows"):
        fit({"a": FRAMES["a"], "b": FRAMES["a"][::-1]})


def test_a_copy_shares_its_weight_and_adds_no_certainty():
    frames = {**FRAMES, "e": FRAMES["b"].sample(frac=1, random_state=0)}
    once, twice = fit(method="lasso"), fit(frames, method="lasso")
    assert_allclose(twice.vendor_weights_[["b", "e"]], once.vendor_weights_["b"] / 2)
    assert_allclose(twice.summary(), once.summary())
    assert_allclose(twice.bootstrap(20).loc["b"], twice.bootstrap(20).loc["e"])
    assert (fit({**VENDORS, "e": frames["e"]}).summary()["sd"] >= fit(VENDORS).summary()["sd"]).all()


def test_equal_proportions_are_not_taken_for_copies():
    frames = {"a": pd.DataFrame({"y": [0, 1, 1, 0, 1]}), "b": pd.DataFrame({"y": [1, 1, 0, 1, 0]})}
    assert_allclose(fit(frames, "y ~ 1", family="binomial").coef_, np.log(1.5))


def test_a_vendor_that_lacks_a_level_or_separates_is_named():
    with pytest.raises(sb.DataError, match="that 'c' lacks: 'p'"):
        fit({**FRAMES, "c": FRAMES["c"].query("group != 'p'")})
    separated = FRAMES["b"].assign(yes=lambda f: f.yes * (f.group != "q"))
    with pytest.raises(sb.DataError, match=r"separated.* in 'b'.*group\[T.q\]"):
        fit({**FRAMES, "b": separated}, "yes ~ x1 + group", family="binomial")


@pytest.mark.parametrize(("level", "unknown"), [("r", 1), ("p", 3)])
def test_a_level_that_the_reference_missed_is_left_to_the_vendors(level, unknown):
    survey = SURVEY[SURVEY.group != level]
    model, X = fit({**FRAMES, "probability": survey}, method="lasso"), matrix(survey)
    fitted = X @ np.linalg.lstsq(X, survey.y)[0]
    assert_allclose(model.rmse_, np.sqrt(np.mean((fitted - X @ model.coef_) ** 2)))
    summary = model.summary()
    assert summary["reference"].isna().sum() == (summary["df"] == 3).sum() == unknown
    assert np.isfinite(model.bootstrap(20)).all(axis=None)
    assert np.isfinite(model.means().iloc[:, :4]).all(axis=None)
    assert np.isfinite(model.idata_.posterior["beta"]).all()


@pytest.mark.parametrize("method", METHODS[2:])
def test_a_lasso_that_selects_nobody_says_what_penalty_would(method):
    with pytest.raises(sb.DataError, match=r"selected no vendor.*below \d+"):
        fit(method=method, penalty=1e6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "cost"}, "needs costs"),
        ({"method": "lasso"}, "No rows are labelled 'probability'"),
        ({"family": "probit"}, "family must be"),
        ({"penalty": "1se"}, "would ignore penalty"),
        ({"folds": 5}, "would ignore folds"),
        ({"scale": "response"}, "would ignore scale"),
        ({"method": "lasso", "penalty": -1}, "penalty must be"),
        ({"method": "lasso", "penalty": "cp", "scale": "response"}, "needs scale"),
        ({"costs": [1, 2, 3, 4]}, "must map"),
        ({"costs": {"A": 1}}, "Did you mean 'a'"),
        ({"costs": {"a": -1}}, "cost of 'a'"),
        ({"costs": {"a": "1,000"}}, "cost of 'a'"),
        ({"costs": {"a": 0}}, "at least one"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(VENDORS, **settings)


@pytest.mark.parametrize("name", ["errors", "compare", "subsets", "worst_case", "best_subset", "means"])
def test_what_needs_a_probability_sample_says_so(name):
    with pytest.raises(sb.DataError, match="needs a probability sample"):
        getattr(fit(VENDORS), name)()
