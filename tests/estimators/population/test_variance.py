"""Estimates and standard errors against R, a brute-force sandwich and explicit refits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb
from tests.oracles.population import DESIGN, samples, sandwich

R = json.loads((Path(__file__).parents[2] / "reference" / "population.json").read_text())
TOTALS = sb.Population.from_totals(
    {"Intercept": 6194, "stype[T.H]": 755, "stype[T.M]": 1018, "api99": 3914069}
)
CLUSTERS = sb.Design(weights="pw", psu="dnum")
STRATA = sb.Design(weights="pw", strata="stype", fpc="fpc")
REFERENCE, PANEL = samples()
DATA = sb.stack(probability=REFERENCE, panel=PANEL)


def check(table, expected, sd_tolerance=1e-6):
    assert_allclose(table["estimate"], expected["estimate"], 1e-7)
    assert_allclose(table["sd"], expected["sd"], sd_tolerance)


def with_jackknife(frame, weights, psu):
    count = frame[psu].nunique()
    columns = {f"r{k}": frame[weights] * (frame[psu] != k) * count / (count - 1) for k in frame[psu].unique()}
    return frame.assign(**columns), sb.Design(weights=weights, replicates=list(columns), replicate_type="jk1")


def test_clustered_subgroups_with_missing_answers_match_r():
    people = sb.datasets.load_cholesterol()
    people["race"] = pd.Categorical(people["race"].astype(str), R["race_levels"])
    model = sb.SurveyMean("high_cholesterol ~ 1", design=DESIGN).fit(people)
    check(model.estimate(by="race"), R["share_by_race"])
    check(model.estimate(by="race", differences=True).iloc[:1], R["second_less_first"])
    check(model.estimate(by="race", statistic="total"), R["count_by_race"])
    check(model.estimate("race", by="female"), R["race_by_sex"])


def test_stratified_totals_shares_and_quantiles_match_r():
    schools = sb.datasets.load_schools("stratified").astype({"stype": str})
    model = sb.SurveyMean("enroll ~ 1", design=STRATA).fit(schools)
    check(model.estimate(by="awards", statistic="total"), R["total_by_awards"])
    check(model.estimate("stype", by="awards"), R["types_by_awards"])
    assert_allclose(model.estimate(interval="wald")[["lower", "upper"]].iloc[0], R["wald"])
    quartiles = model.estimate("api00", statistic="quantile", quantiles=[0.25, 0.5, 0.75])
    assert_allclose(quartiles[["estimate", "lower", "upper"]], R["quartiles"])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("raking", {}),
        ("linear", {"method": "linear"}),
        ("logit", {"method": "logit", "bounds": (0.6, 1.7)}),
        ("truncated", {"method": "linear", "bounds": (0.6, 1.7)}),
    ],
)
def test_calibrated_weights_match_r(name, settings):
    model = sb.Calibration("~ stype + api99", population=TOTALS, design=CLUSTERS, **settings)
    schools = sb.datasets.load_schools("clustered").astype({"stype": str})
    assert_allclose(model.fit(schools).weights_[::7], R["weights"][name], 1e-6)


def test_calibrated_standard_errors_match_r():
    schools = sb.datasets.load_schools("clustered").astype({"stype": str})
    linear = sb.Calibration("enroll ~ stype + api99", method="linear", population=TOTALS, design=CLUSTERS)
    check(linear.fit(schools).estimate(by="awards"), R["linear_by_awards"])
    sizes = sb.Population.from_margins({"stype": {"E": 4421, "H": 755, "M": 1018}}, size=6194)
    cells = sb.Calibration("enroll ~ stype", population=sizes, design=CLUSTERS).fit(schools)
    check(cells.estimate(statistic="total"), R["poststratified"])
    schools, design = with_jackknife(schools, "pw", "dnum")
    raked = sb.Calibration("enroll ~ stype + api99", population=TOTALS, design=design).fit(schools)
    check(raked.estimate(by="awards"), R["jackknife_raked"])
    check(raked.estimate("stype", by="awards", statistic="count"), R["jackknife_raked_types"])


def test_panel_estimates_match_nonprobsvy():
    schools = sb.datasets.load_schools()
    panel = schools[schools["snum"] * 7919 % 1000 < 200 - 1.5 * schools["meals"]]
    data = sb.stack(probability=sb.datasets.load_schools("stratified"), panel=panel)
    for link, expected in R["propensity"].items():
        for method, theirs in (("mle", "mle"), ("calibrated", "gee")):
            model = sb.PropensityWeighting("api00 ~ stype + meals", method=method, link=link, design=STRATA)
            assert model.fit(data).summary()["estimate"].item() == pytest.approx(expected[theirs], 1e-5)
    imputed = sb.MassImputation("awards ~ stype + meals", design=STRATA).fit(data)
    check(imputed.summary(), R["imputed"], 0.01)


METHODS = [
    (sb.Calibration, {}, "raking"),
    (sb.PropensityWeighting, {}, "mle"),
    (sb.PropensityWeighting, {"link": "probit"}, "mle"),
    (sb.PropensityWeighting, {"link": "cloglog"}, "mle"),
    (sb.PropensityWeighting, {"method": "calibrated", "link": "probit"}, "calibrated"),
    (sb.MassImputation, {}, "imputation"),
    (sb.DoublyRobust, {}, "robust"),
]


@pytest.mark.parametrize(("estimator", "settings", "method"), METHODS)
@pytest.mark.parametrize(
    ("outcome", "statistic", "clustered"),
    [("y", "mean", True), ("y", "total", False), ("yes", "mean", False), ("yes", "total", True)],
)
def test_the_engine_is_the_stacked_sandwich(estimator, settings, method, outcome, statistic, clustered):
    design = DESIGN if clustered else sb.Design(weights="weight", strata="stratum")
    model = estimator(f"{outcome} ~ x + sex", design=design, **settings).fit(DATA)
    y, link = PANEL[outcome].to_numpy(), settings.get("link", "logit")
    value, covariance = sandwich(
        REFERENCE, PANEL, y, method, link, outcome == "yes", statistic == "total", clustered
    )
    check(
        model.estimate(by="region", statistic=statistic),
        {"estimate": value, "sd": np.diag(covariance) ** 0.5},
        1e-5,
    )
    contrasts = np.array([[-1, 1, 0], [-1, 0, 1], [0, -1, 1]])
    expected = {"estimate": contrasts @ value, "sd": np.diag(contrasts @ covariance @ contrasts.T) ** 0.5}
    check(model.estimate(by="region", statistic=statistic, differences=True), expected, 1e-5)


@pytest.mark.parametrize("formula", ["~ sex + region", "~ sex + x"])
def test_a_wide_table_equals_its_questions_one_by_one(formula):
    """Wide tables take faster routes: through cells, or through one kept array."""
    model = sb.PropensityWeighting(formula, design=DESIGN).fit(DATA)
    green = DATA["party"].eq("green").astype(float).mask(DATA["party"].isna())
    plain = sb.PropensityWeighting(formula, design=DESIGN).fit(DATA.assign(green=2.5 * green))
    table = model.estimate("y + yes + party + I(y > 7)", by="sex")[["estimate", "sd"]]
    assert_allclose(table.loc["y"], model.estimate("y", by="sex")[["estimate", "sd"]])
    assert_allclose(
        2.5 * table.loc["party"].loc["green"], plain.estimate("green", by="sex")[["estimate", "sd"]]
    )


@pytest.mark.parametrize(
    "estimator", [sb.Calibration, sb.PropensityWeighting, sb.MassImputation, sb.DoublyRobust]
)
def test_replicates_of_the_reference_are_refits(estimator):
    reference = REFERENCE.assign(psu=REFERENCE["psu"] % 6)
    replicated, design = with_jackknife(reference, "weight", "psu")
    data = sb.stack(probability=replicated, panel=PANEL)

    def table(design):
        return estimator("y ~ x + sex", design=design).fit(data).estimate(by="region")

    full = table(design)
    refits = np.array([table(sb.Design(weights=name))["estimate"] for name in design.replicates])
    for name, step in (("same1", 2), ("same2", 5)):  # replicates that all but equal the weights
        data[name] = data["weight"] * (1 - 1e-9 * (data.index % step))
    panel_only = table(sb.Design(weights="weight", replicates=["same1", "same2"], replicate_type="jk1"))
    expected = panel_only["sd"] ** 2 + 5 / 6 * ((refits - full["estimate"].to_numpy()) ** 2).sum(axis=0)
    assert_allclose(full["sd"] ** 2, expected, 1e-6)
    assert (panel_only["sd"] > 0).all()


def test_a_known_size_makes_totals_as_precise_as_means():
    for estimator in (
        sb.Calibration,
        sb.PropensityWeighting,
        sb.MassImputation,
        sb.DoublyRobust,
        sb.SurveyMean,
    ):
        formula = "z ~ 1" if estimator is sb.SurveyMean else "z ~ x + sex"
        model = estimator(formula, design=DESIGN, population_size=1e5).fit(DATA.assign(z=DATA["y"].fillna(6)))
        total, mean = model.estimate(statistic="total"), model.estimate()
        assert_allclose(total[["estimate", "sd"]], 1e5 * mean[["estimate", "sd"]], 1e-6)


@pytest.mark.parametrize("method", ["nearest", "pmm"])
def test_donors_match_a_search_of_all_pairs(method):
    panel = PANEL.dropna(subset="y")
    distances = np.abs(REFERENCE["x"].to_numpy()[:, None] - panel["x"].to_numpy())
    donor, d, y = distances.argmin(axis=1), REFERENCE["weight"].to_numpy(), panel["y"].to_numpy()
    model = sb.MassImputation("y ~ x", method=method, design=sb.Design(weights="weight")).fit(DATA)
    mean = np.average(y[donor], weights=d)
    fellow = np.abs(panel["x"].to_numpy()[:, None] - panel["x"].to_numpy()).argsort(axis=1)[:, 1]
    shared = np.bincount(donor, d, len(y)) ** 2 - np.bincount(donor, d**2, len(y))
    variance = len(d) * np.var(d * (y[donor] - mean), ddof=1) + shared @ (y - y[fellow]) ** 2 / 2
    check(model.summary(), {"estimate": mean, "sd": variance**0.5 / d.sum()}, 2e-3)


@pytest.mark.parametrize(
    "model", [sb.Calibration("y ~ x + g", bounds=(0.1, 9)), sb.DoublyRobust("y ~ x + g")]
)
def test_wide_factors_give_the_variance_of_their_dummies(model, monkeypatch):
    reference, panel = samples(n_reference=6000, n_panel=6000)
    data = sb.stack(probability=reference, panel=panel).assign(g=lambda d: (d.index % 30).astype(str) + "th")
    model.set_params(design=sb.Design(weights="weight"))
    tallied = model.fit(data).estimate(by="region")
    monkeypatch.setattr("surveyblend.core.matrix.WIDE", 100)
    check(model.fit(data).estimate(by="region"), tallied)
