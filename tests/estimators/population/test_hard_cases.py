"""Codes, heaps, rare answers and bounds: cases in which a plausible shortcut gives a wrong number."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import surveyblend as sb
from tests.oracles.population import samples

REFERENCE, PANEL = samples()
WEIGHTED = sb.Design(weights="weight")
CODED = PANEL.assign(r=PANEL["region"].factorize(sort=True)[0] + 1, s=1 + (PANEL["sex"] == "m"))


@pytest.mark.parametrize("method", ["raking", "logit"])
def test_bounded_standard_errors_are_those_of_refits(method):
    reference = REFERENCE.assign(weight=REFERENCE["weight"] * (1 + REFERENCE["psu"] % 4))
    columns = {f"r{k}": reference["weight"] * (reference["psu"] != k) * 24 / 23 for k in range(24)}
    data = sb.stack(probability=reference.assign(**columns), panel=PANEL)
    designs = (
        sb.Design(weights="weight", psu="psu"),
        sb.Design(weights="weight", replicates=list(columns), replicate_type="jk1"),
    )
    fits = [
        sb.Calibration("y ~ x + sex", method=method, bounds=(0.3, 3), design=d).fit(data) for d in designs
    ]
    for statistic in ("mean", "total"):
        assert_allclose(*(fit.estimate(statistic=statistic)["sd"] for fit in fits), rtol=0.05)


@pytest.mark.parametrize("kind", [sb.MassImputation, sb.DoublyRobust, sb.BlendedMean])
def test_a_modelled_median_stays_on_a_heap(kind):
    rng = np.random.default_rng(0)
    data = sb.stack(probability=REFERENCE, panel=PANEL)
    data["hours"] = np.where(rng.random(len(data)) < 0.45, 40, rng.integers(5, 75, len(data)))
    median = kind("hours ~ x", design=WEIGHTED).fit(data).estimate(statistic="quantile")
    assert median["estimate"].item() == 40


def test_margins_of_numeric_codes_are_met_or_refused():
    population = sb.Population.from_margins({"r": {1: 0.4, 2: 0.1, 3: 0.5}})
    with pytest.raises(sb.FormulaError, match=r"write C\(r\)"):
        sb.Calibration("~ r", population=population).fit(CODED)
    met = sb.Calibration("~ C(r)", population=population).fit(CODED).estimate("r", statistic="share")
    assert_allclose(met["estimate"], [0.4, 0.1, 0.5])
    assert_allclose(sb.Calibration("~ I(r)", population=population).fit(CODED).estimate("r")["estimate"], 2.1)
    with pytest.raises(sb.FormulaError, match=r"write C\(r\):C\(s\)"):
        sb.Calibration("~ r:s", population=sb.Population.from_frame(CODED)).fit(CODED)


def test_a_total_for_a_level_without_respondents_is_refused():
    totals = {"Intercept": 9000, "region[T.north]": 2000, "region[T.west]": 2000, "region[T.south]": 3000}
    with pytest.raises(sb.DataError, match="south"):
        sb.Calibration("~ region", population=sb.Population.from_totals(totals)).fit(PANEL)


def test_margins_of_counts_that_agree_give_the_size():
    counts = {"sex": {"f": 500, "m": 400}, "region": {"east": 300, "north": 300, "west": 300}}
    assert sb.Population.from_margins(counts).size == 900
    with pytest.raises(sb.DataError, match="sums to 900"):
        sb.Population.from_margins({**counts, "region": {"east": 300, "north": 300}})


@pytest.mark.parametrize(
    ("weights", "size"),
    [
        ([0.5, 1.2, 1.3], None),
        ([20, 30, 50], None),
        ([1, 1, 2], 4),
        ([33, 33, 33], None),
        ([20, 30, 60], 110),
    ],
)
def test_relative_weights_give_no_size(weights, size):
    assert sb.Population.from_frame(pd.DataFrame({"g": list("abc"), "w": weights}), "w").size == size


def test_small_weights_give_totals_when_the_fpc_bears_them_out():
    frame = pd.DataFrame({"y": np.arange(80.0), "w": 1.25, "N": 100})
    design = sb.Design(weights="w", fpc="N")
    total = sb.SurveyMean("y ~ 1", design=design).fit(frame).estimate(statistic="total")
    assert_allclose(total["estimate"], 1.25 * frame["y"].sum())
    with pytest.raises(sb.DataError, match="relative"):
        sb.SurveyMean("y ~ 1", design=design).fit(frame.assign(w=1.0)).estimate(statistic="total")


def test_ones_and_twos_can_be_kept_as_numbers():
    table = sb.SurveyMean("s + I(s) ~ 1").fit(CODED).summary()
    assert_allclose(table["estimate"], [(CODED["s"] == 2).mean(), CODED["s"].mean()])


def test_a_unanimous_count_has_width():
    panel = PANEL.assign(all=np.where(PANEL["sex"] == "f", 1, PANEL["yes"]))
    model = sb.Calibration("~ sex", population=sb.Population.from_margins({"sex": {"f": 0.5, "m": 0.5}}, 4e4))
    row = model.fit(panel).estimate("all", by="sex", statistic="total").iloc[0]
    assert row["lower"] < 0.99 * row["estimate"]


def test_one_odd_replicate_weight_does_not_hide_the_psus():
    rng, frame = np.random.default_rng(0), REFERENCE.dropna().reset_index()
    signs = rng.choice([-0.5, 0.5], (24, 32))[frame["psu"]]
    fay = pd.DataFrame(frame["weight"].to_numpy()[:, None] * (1 + signs)).add_prefix("r")
    design = sb.Design(weights="weight", replicates=list(fay), replicate_type="fay", fay_rho=0.5)
    clean = sb.SurveyMean("y ~ 1", design=design).fit(frame.join(fay)).estimate(by="region")
    fay.iloc[0, 0] = 0
    odd = sb.SurveyMean("y ~ 1", design=design).fit(frame.join(fay)).estimate(by="region")
    assert_allclose(odd["upper"] - odd["lower"], clean["upper"] - clean["lower"], rtol=0.05)


@pytest.mark.parametrize(("panel", "truths"), [(0.01, [0.002, 0.005]), (0.05, [0.02, 0.03])])
def test_the_safe_interval_of_a_rare_share_covers_as_the_direct_one_does(panel, truths):
    def answers(n, events):
        return pd.DataFrame({"y": 1 * (np.arange(n) < events)})

    frames = [sb.stack(probability=answers(100, k), panel=answers(2000, 2000 * panel)) for k in range(14)]
    safe = pd.concat([sb.BlendedMean("y ~ 1").fit(frame).summary() for frame in frames])
    direct = pd.concat([sb.SurveyMean("y ~ 1").fit(frame).summary() for frame in frames])
    for truth in truths:
        chance = stats.binom.pmf(range(14), 100, truth)
        held = chance @ ((safe["safe_lower"] <= truth) & (truth <= safe["safe_upper"]))
        assert held >= chance @ ((direct["lower"] <= truth) & (truth <= direct["upper"])) - 1e-9


def test_a_blend_lies_between_its_two_estimates():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = np.r_[rng.normal(size=8).repeat(25) + rng.normal(size=200), rng.normal(size=1000)]
        frame = pd.DataFrame({"x": x, "y": x + 0.02 * rng.normal(size=1200), "psu": np.arange(1200) // 25})
        data = sb.stack(probability=frame[:200], panel=frame[200:])
        weight = sb.BlendedMean("y ~ x", design=sb.Design(psu="psu")).fit(data).borrowing_["panel_weight"]
        assert -1e-6 <= weight.item() <= 1 + 1e-6


def test_blended_levels_add_up_in_shares_counts_and_draws():
    model = sb.BlendedMean("party ~ x", design=WEIGHTED, draws=5000, random_state=0)
    model.fit(sb.stack(probability=REFERENCE, panel=PANEL.assign(party=PANEL["party"].fillna("red"))))
    shares = model.summary()["estimate"].to_numpy()
    assert_allclose(shares.sum(), 1)
    assert_allclose(model.estimate(statistic="total")["estimate"].sum(), REFERENCE["weight"].sum())
    assert_allclose(model.idata_["posterior"]["population_mean"].mean(["chain", "draw"]), shares, atol=0.001)


def test_a_blend_refuses_two_codings_of_one_question():
    data = sb.stack(probability=REFERENCE.assign(yes=REFERENCE["yes"] + 1), panel=PANEL)
    with pytest.raises(sb.DataError, match="coded 1/2 in 'probability' and 0/1"):
        sb.BlendedMean("yes ~ x", design=WEIGHTED).fit(data)
