"""Calibration and propensity weights: targets, bounds, base weights and their reports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import surveyblend as sb
from tests.oracles.population import DESIGN, samples

REFERENCE, PANEL = samples()
DATA = sb.stack(probability=REFERENCE, panel=PANEL)
MARGINS = {"sex": {"f": 0.5, "m": 0.5}, "region": {"east": 0.2, "north": 0.3, "west": 0.5}}


def raked(frame=PANEL, margins=MARGINS, formula="y ~ sex + region", size=None, **settings):
    return sb.Calibration(formula, population=sb.Population.from_margins(margins, size), **settings).fit(
        frame
    )


def shares(model, column):
    return model.weights_.groupby(column.to_numpy()).sum() / model.weights_.sum()


def test_rare_levels_meet_their_own_targets():
    frame = pd.DataFrame({"g": np.repeat(list("abcd"), [900, 60, 30, 10])})
    model = raked(frame, {"g": {"a": 85, "b": 10, "c": 1, "d": 4}}, "~ g")
    assert_allclose(shares(model, frame["g"]), [0.85, 0.10, 0.01, 0.04])
    assert model.weights_.mean() == pytest.approx(1)
    assert model.summary().empty


def test_eight_rounded_margins_need_no_joint_table():
    rng, levels = np.random.default_rng(0), list("abcdefghijkl")
    frame = pd.DataFrame({f"v{k}": rng.choice(levels, 3000) for k in range(8)})
    margins = {name: dict(zip(levels, rng.dirichlet([50] * 12).round(4), strict=True)) for name in frame}
    table = raked(frame, margins, "~ .").balance()
    assert_allclose(
        table["after"], [share for margin in margins.values() for share in margin.values()], atol=1e-4
    )


def test_an_interaction_poststratifies_even_with_a_cell_empty_in_both():
    frame = PANEL[(PANEL["sex"] == "f") | (PANEL["region"] != "east")]
    census = frame.iloc[::3]
    model = sb.Calibration(
        "y ~ sex:region", population=sb.Population.from_frame(census, size=30 * len(census))
    ).fit(frame)
    cells = ["sex", "region"]
    expected = (30 * census.groupby(cells).size() / frame.groupby(cells).size()).rename("w")
    assert_allclose(model.weights_, frame.join(expected, on=cells)["w"])
    assert len(model.balance()) == 5


@pytest.mark.parametrize("method", ["raking", "linear", "logit"])
def test_bounds_hold_while_targets_are_met(method):
    dummies = pd.get_dummies(PANEL[["sex", "region"]]).to_numpy(float).T / len(PANEL)
    wanted = [0.5, 0.5, 0.2, 0.3, 0.5]
    assert not linprog(np.zeros(len(PANEL)), A_eq=dummies, b_eq=wanted, bounds=(0.55, 2.0)).success
    with pytest.raises(sb.DataError, match="widen the bounds"):
        raked(method=method, bounds=(0.55, 2.0))
    model = raked(method=method, bounds=(0.48, 2.2))
    assert raked().weights_.max() > 2.2
    assert model.weights_.between(0.48 - 1e-12, 2.2 + 1e-12).all()
    assert_allclose(model.balance()["after"], wanted, 1e-8)


def test_conflicts_are_named():
    with pytest.raises(sb.DataError, match=r"'east' of 'region' is .* must become 20%.*outside bounds"):
        raked(bounds=(0.7, 5))
    with pytest.raises(sb.DataError, match=r"'south'.*10%"):
        raked(margins=MARGINS | {"region": {"east": 0.2, "north": 0.2, "west": 0.5, "south": 0.1}})
    with pytest.raises(sb.DataError, match="'x' ask for more"):
        raked(margins={"x": 9.0}, formula="~ x")
    with pytest.raises(sb.DataError, match=r"'west'.*of 'probability'"):
        sb.Calibration("~ region").fit(sb.stack(probability=REFERENCE, panel=PANEL.query("region != 'west'")))


def test_base_weights_are_respected():
    base = np.random.default_rng(1).uniform(1, 5, len(PANEL))
    base[0] = 0
    alone = raked(PANEL.assign(base=base), design=sb.Design(weights="base"))
    data = sb.stack(probability=REFERENCE, panel=PANEL.assign(base=base))
    stacked = sb.Calibration("y ~ sex + region", base_weights="base", design=DESIGN).fit(data)
    for weights in (alone.weights_, stacked.weights_.dropna()):
        factors = pd.Series(weights.to_numpy()[1:] / base[1:])
        assert (
            factors.groupby([PANEL["sex"].to_numpy()[1:], PANEL["region"].to_numpy()[1:]]).std().max() < 1e-9
        )
        assert weights.iloc[0] == 0
    assert alone.weights_.sum() == pytest.approx(base.sum())


@pytest.mark.parametrize("estimator", [sb.Calibration, sb.PropensityWeighting, sb.DoublyRobust])
def test_weights_follow_their_rows(estimator):
    data = DATA.assign(x=DATA["x"].mask(DATA.index == 300))
    model = estimator("y ~ x + sex", design=DESIGN).fit(data)
    order = np.random.default_rng(2).permutation(len(data))
    shuffled = data.iloc[order].set_axis(order % 7)
    weights = estimator("y ~ x + sex", design=DESIGN).fit(shuffled).weights_
    assert weights.index.equals(shuffled.index)
    assert_allclose(weights, model.weights_.to_numpy()[order], 1e-7)
    assert model.weights_.isna().sum() == len(REFERENCE) + 1
    assert model.weights_.sum() == pytest.approx(REFERENCE["weight"].sum())


@pytest.mark.parametrize(
    "estimator", [sb.Calibration, sb.PropensityWeighting, sb.MassImputation, sb.DoublyRobust, sb.BlendedMean]
)
def test_normalised_reference_weights_give_means_but_no_totals(estimator):
    def fit(scale, **settings):
        return estimator("y ~ x + sex", design=DESIGN, **settings).fit(
            DATA.assign(weight=DATA["weight"] * scale)
        )

    relative = fit(1 / REFERENCE["weight"].mean())
    assert_allclose(relative.summary()[["estimate", "sd"]], fit(1e5).summary()[["estimate", "sd"]], 1e-5)
    with pytest.raises(sb.DataError, match="population_size"):
        relative.estimate(statistic="total")
    sized = fit(1 / REFERENCE["weight"].mean(), population_size=REFERENCE["weight"].sum())
    assert_allclose(sized.summary()["estimate"], fit(1).summary()["estimate"])


@pytest.mark.parametrize(
    "estimator", [sb.Calibration, sb.PropensityWeighting, sb.DoublyRobust, sb.BlendedMean]
)
@pytest.mark.parametrize("level", ["abroad", "zone"])
def test_a_level_that_the_reference_missed_gets_no_weight_and_a_note(estimator, level):
    panel = PANEL.assign(region=PANEL["region"].mask(PANEL.index < 8, level))
    model = estimator("y ~ x + region", design=DESIGN).fit(sb.stack(probability=REFERENCE, panel=panel))
    assert any("8 rows" in note and repr(level) in note for note in model.notes_)
    without = estimator("y ~ x + region", design=DESIGN).fit(sb.stack(probability=REFERENCE, panel=panel[8:]))
    assert_allclose(model.summary()["estimate"], without.summary()["estimate"], 1e-3)


def test_a_known_population_is_a_reference_without_sampling_error():
    census = sb.Population.from_frame(REFERENCE, weights="weight")
    for method in ("mle", "calibrated"):
        known = sb.PropensityWeighting("y ~ x + sex", method=method, population=census).fit(PANEL)
        sampled = sb.PropensityWeighting("y ~ x + sex", method=method, design=DESIGN).fit(DATA)
        assert_allclose(known.weights_, sampled.weights_.dropna())
        assert known.summary()["sd"].item() < sampled.summary()["sd"].item()
        assert known.coef_["x"] > 0


def test_balance_and_diagnostics_are_what_the_weights_give():
    model = sb.PropensityWeighting("y ~ x + sex", design=DESIGN).fit(DATA)
    weights, table = model.weights_.dropna().to_numpy(), model.balance()
    assert list(table.index) == ["sex[f]", "sex[m]", "x"]
    target = np.average(REFERENCE["x"], weights=REFERENCE["weight"])
    means = np.array([PANEL["x"].mean(), np.average(PANEL["x"], weights=weights)])
    assert_allclose(table.loc["x"], [*means, target, *(means - target) / PANEL["x"].std(ddof=0)], atol=1e-8)
    found = model.diagnostics_
    assert found["design_effect"] == pytest.approx(1 + weights.var() / weights.mean() ** 2)
    assert found["overlap"] == pytest.approx(1 - np.abs(weights / weights.mean() - 1).mean() / 2)
    cut = sb.stack(probability=REFERENCE, panel=PANEL[PANEL["x"] > -0.5])
    outside = ~REFERENCE["x"].between(*cut.query("source == 'panel'")["x"].agg(["min", "max"]))
    found = sb.PropensityWeighting("~ x", design=DESIGN).fit(cut).diagnostics_
    assert found["beyond_range"] == pytest.approx(np.average(outside, weights=REFERENCE["weight"]))


def test_several_panels_are_pooled():
    split = sb.stack(a=PANEL[:150], probability=REFERENCE, b=PANEL[150:])
    for estimator in (sb.Calibration, sb.DoublyRobust):
        tables = [estimator("y ~ x", design=DESIGN).fit(data).estimate(by="sex") for data in (split, DATA)]
        pd.testing.assert_frame_equal(*tables)


KNOWN = sb.Population.from_margins(MARGINS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sb.Calibration("~ sex", method="logit"), "needs bounds"),
        (sb.Calibration("~ sex", bounds=(2, 5)), "ratios to the base"),
        (sb.Calibration("~ 0 + x"), "intercept"),
        (sb.Calibration("~ x + I(2 * x)"), "collinear"),
        (sb.Calibration("~ sex", population=KNOWN, design=DESIGN), "ignored"),
        (sb.Calibration("~ sex", population=KNOWN, population_size=1e6), "ignored"),
        (sb.Calibration("~ sex", design=DESIGN, population_size=100), "too small"),
        (sb.PropensityWeighting("~ sex + region", population=KNOWN), "method='calibrated'"),
        (sb.PropensityWeighting("~ sex", design=DESIGN, population_size=450), "no solution"),
        (sb.SurveyMean("y ~ sex"), "ignore the right side"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(DATA)
