"""The table that `estimate` returns: its rows, sizes, intervals and refusals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import surveyblend as sb
from tests.oracles.population import DESIGN, samples

REFERENCE, PANEL = samples()
DATA = sb.stack(probability=REFERENCE, panel=PANEL)
ALL = [
    sb.SurveyMean("y + party ~ 1", design=DESIGN),
    *(
        estimator("y + party ~ x + sex", design=DESIGN)
        for estimator in (
            sb.Calibration,
            sb.PropensityWeighting,
            sb.MassImputation,
            sb.DoublyRobust,
            sb.BlendedMean,
        )
    ),
    sb.MassImputation("y + party ~ x + sex", method="nearest", design=DESIGN),
]
each_method = pytest.mark.parametrize("model", ALL, ids=lambda model: type(model).__name__)


def plain(**columns):
    return sb.SurveyMean("~ 1").fit(pd.DataFrame(columns))


@each_method
def test_every_method_gives_every_statistic(model):
    model.fit(DATA)
    assert list(model.summary().index) == ["y", "party[blue]", "party[green]", "party[red]"]
    shares = model.estimate("party", by=["region", "sex"])
    assert shares.index.names == ["outcome", "answer", "region", "sex"]
    assert_allclose(shares["estimate"].groupby(["region", "sex"]).sum(), 1)
    assert ((shares["lower"] >= 0) & (shares["upper"] <= 1)).all()
    tables = [
        shares,
        model.estimate("y + yes", by="sex", statistic="total"),
        model.estimate(by="region", versus="West"),
    ]
    tables.append(model.estimate("y", by="sex", statistic="quantile", quantiles=[0.25, 0.5]))
    for table in tables:
        assert (
            (table["lower"] < table["upper"]) & table["estimate"].between(table["lower"], table["upper"])
        ).all()
        assert list(table.columns[:7]) == ["estimate", "sd", "lower", "upper", "n", "effective_n", "missing"]
    truth = np.quantile(samples(1, 20_000)[0].query("sex == 'f'")["y"].dropna(), [0.25, 0.5])
    quartiles = tables[-1].xs("f", level="sex")
    assert (np.abs(quartiles["estimate"] - truth) < 3 * quartiles["sd"]).all()


@each_method
def test_units_and_row_order_do_not_matter(model):
    columns = ["estimate", "sd", "lower", "upper"]
    table = model.fit(DATA).estimate("y", by="region")[columns]
    changed = DATA.assign(y=1000 * DATA["y"], x=2020 + 3 * DATA["x"]).sample(frac=1, random_state=0)
    assert_allclose(model.fit(changed).estimate("y", by="region")[columns], 1000 * table, 1e-5)


@each_method
def test_draws_reproduce_the_intervals_and_the_correlation(model):
    model.set_params(random_state=0).fit(DATA)
    draws, table = model._draws().posterior["population_mean"].reshape(-1, 4), model.summary()
    gaps = np.quantile(draws, [0.025, 0.975], axis=0) - table[["lower", "upper"]].to_numpy().T
    assert (np.abs(gaps) < 0.25 * table["sd"].to_numpy()).all()
    assert np.corrcoef(draws[:, 1], draws[:, 3])[0, 1] < -0.2


def test_each_outcome_keeps_its_own_rows():
    model = sb.Calibration("y + yes ~ x", design=DESIGN).fit(DATA)
    table, weights = model.estimate(by="sex"), model.weights_
    for (name, sex), row in table.iterrows():
        rows = DATA[weights.notna() & (DATA["sex"] == sex)]
        answers = rows[name].dropna()
        assert (row["n"], row["missing"]) == (len(answers), len(rows) - len(answers))
        assert row["estimate"] == pytest.approx(np.average(answers, weights=weights[answers.index]))


def test_effective_size_is_that_of_an_equally_precise_simple_sample():
    y = np.random.default_rng(0).normal(size=50)
    assert plain(y=y).estimate("y")["effective_n"].item() == pytest.approx(49)
    copies = pd.DataFrame({"y": np.repeat(y, 4), "psu": np.repeat(np.arange(50), 4)})
    row = sb.SurveyMean("y ~ 1", design=sb.Design(psu="psu")).fit(copies).summary().iloc[0]
    assert (row["n"], row["effective_n"]) == (200, pytest.approx(49))


def test_shares_of_none_and_all_have_wilson_intervals():
    model = plain(yes=[0] * 20 + [1] * 10 + [0] * 5, g=np.repeat(list("abc"), [20, 10, 5]))
    table, wilson = model.estimate("yes", by="g"), stats.binomtest(0, 20).proportion_ci(method="wilson")
    assert_allclose(table.iloc[0][["lower", "upper"]].astype(float), wilson)
    assert table["upper"].iloc[1] == 1 > table["lower"].iloc[1] > 0.7
    gaps = model.estimate("yes", by="g", differences=True)
    assert ((gaps["lower"] < gaps["upper"]) & (gaps["lower"] >= -1) & (gaps["upper"] <= 1)).all()


def test_a_share_that_the_weights_fix_says_so():
    margins = sb.Population.from_margins({"sex": {"f": 0.4, "m": 0.6}})
    table = sb.Calibration("~ sex", population=margins).fit(PANEL).estimate("sex", statistic="share")
    assert_allclose(table[["estimate", "sd"]], [[0.4, 0], [0.6, 0]])
    assert table["note"].str.contains("fixed").all()
    assert (table["lower"] < table["upper"]).all()


def test_binary_outcomes_name_their_event():
    frame = pd.DataFrame({"coded": [1] * 8 + [2] * 2, "said": ["Yes"] * 3 + ["no"] * 7, "size": [10, 20] * 5})
    model = sb.SurveyMean("coded + said + size ~ 1").fit(frame)
    assert_allclose(model.summary()["estimate"], [0.2, 0.3, 15])
    assert list(model.summary()["event"]) == ["2", "Yes", ""]
    assert list(model.estimate().index) == [("coded", 2), ("said", "Yes"), ("size", "")]
    assert_allclose(model.estimate("coded", statistic="share")["estimate"], [0.8, 0.2])


@pytest.mark.parametrize("replicated", [False, True])
def test_a_subgroup_inside_one_psu_has_an_estimate_and_a_reason(replicated):
    frame = REFERENCE.assign(
        town=np.where(REFERENCE["psu"] == 3, "one", "rest"),
        **{f"r{k}": (REFERENCE["weight"] * (REFERENCE["psu"] != k) * 24 / 23).round(1) for k in range(24)},
    )
    jackknife = sb.Design(weights="weight", replicates=[f"r{k}" for k in range(24)], replicate_type="jk1")
    model = sb.SurveyMean("y + yes ~ 1", design=jackknife if replicated else DESIGN).fit(frame)
    table = model.estimate(by="town")
    for alone in (table.xs("one", level="town"), model.estimate(by="town", differences=True)):
        assert alone["estimate"].notna().all()
        assert alone[["sd", "lower", "upper"]].isna().all(axis=None)
        assert alone["note"].str.contains("one PSU").all()
    assert table.xs("rest", level="town").notna().all(axis=None)


def test_answers_from_one_psu_have_no_interval():
    frame = REFERENCE.assign(asked=REFERENCE["y"].where(REFERENCE["psu"] == 3))
    model = sb.SurveyMean("asked ~ 1", design=DESIGN).fit(frame)
    assert model.summary()[["sd", "lower"]].isna().all(axis=None)
    assert "no answer" in model.estimate("y", statistic="total")["note"].item()


@pytest.mark.parametrize("lonely", ["adjust", "average", "remove"])
@pytest.mark.parametrize("psu", ["psu", None])
def test_lonely_strata_are_treated_as_in_a_regression(lonely, psu):
    frame = REFERENCE.assign(stratum=REFERENCE["stratum"].mask(REFERENCE.index == 0, 9))
    design = sb.Design(weights="weight", strata="stratum", psu=psu, lonely_psu=lonely)
    means = sb.SurveyMean("y ~ 1", design=design).fit(frame).estimate(by="region")
    regression = sb.SurveyRegression("y ~ 0 + region", design=design).fit(frame).summary()
    assert_allclose(means[["estimate", "sd"]], regression[["estimate", "sd"]])


def test_sdr_replicates_deviate_from_the_full_estimate():
    frame = pd.DataFrame({"y": [0.0, 10.0], "w": [5.0, 5.0]})
    replicates = {f"r{k}": [4.0, 6.0] if k < 60 else [6.0, 4.0] for k in range(80)}
    design = sb.Design(weights="w", replicates=list(replicates), replicate_type="sdr")
    model = sb.SurveyMean("y ~ 1", design=design).fit(frame.assign(**replicates))
    assert model.summary()["sd"].item() == pytest.approx(2)


@each_method
def test_no_subgroup_is_lost(model):
    region = DATA["region"].mask(DATA.index % 5 == 0)
    table = model.fit(DATA.assign(region=region, z=DATA["y"].mask(region == "east"))).estimate(
        "z", by="region"
    )
    assert list(table.loc["z"].index) == ["east", "north", "west", "(missing)"]
    assert table["note"].iloc[0] == "no answers"
    assert table[["estimate", "lower"]].isna().to_numpy().tolist() == [[True, True]] + [[False, False]] * 3


def test_skewed_means_cover_better_than_wald_intervals():
    rng = np.random.default_rng(3)
    model = plain(y=rng.lognormal(size=200_000), g=np.arange(200_000) % 2000)
    tables = [model.estimate("y", by="g", interval=kind) for kind in ("adjusted", "wald")]
    adjusted, wald = (((t["lower"] < np.exp(0.5)) & (t["upper"] > np.exp(0.5))).mean() for t in tables)
    assert wald < 0.93 < adjusted < 0.97


def test_a_quantile_beyond_the_rows_has_no_upper_limit():
    row = plain(y=np.arange(11.0)).estimate("y", statistic="quantile", quantiles=0.95).iloc[0]
    assert row["lower"] < row["estimate"] == 10
    assert np.isnan(row["upper"])
    assert "too few" in row["note"]


def test_quantiles_are_the_weighted_inverse_distribution():
    model = sb.Calibration("y ~ x", design=DESIGN).fit(DATA)
    rows = DATA.assign(w=model.weights_).dropna(subset=["w", "y"])
    medians = [
        np.quantile(g["y"], 0.5, weights=g["w"], method="inverted_cdf") for _, g in rows.groupby("sex")
    ]
    assert_allclose(model.estimate(by="sex", statistic="quantile")["estimate"], medians)
    gap = model.estimate(by="sex", statistic="quantile", differences=True).iloc[0]
    assert gap["lower"] < gap["estimate"] == pytest.approx(medians[1] - medians[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outcomes": "yy"}, "Did you mean 'y'"),
        ({"by": "regoin"}, "Did you mean 'region'"),
        ({"by": "stratum"}, "no values"),
        ({"outcomes": "psu"}, "no values"),
        ({"outcomes": "x", "statistic": "share"}, "limited to 200"),
        ({"outcomes": "party", "statistic": "quantile"}, "numbers are needed"),
        ({"outcomes": "I(1 / yes)"}, "not finite"),
        ({"quantiles": 0.5}, "would ignore"),
        ({"statistic": "quantile", "quantiles": 50}, "between 0 and 1"),
        ({"outcomes": "yes", "interval": "wald"}, "ignored"),
        ({"differences": True}, "need by="),
        ({"by": "region", "versus": "wets"}, "Did you mean 'west'"),
        ({"by": "x", "differences": True}, "the limit"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        sb.Calibration("y ~ sex", design=DESIGN).fit(DATA).estimate(**arguments)
