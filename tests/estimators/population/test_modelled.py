"""Mass imputation, the doubly robust estimate and the blended mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import surveyblend as sb
from tests.oracles.population import DESIGN, samples

REFERENCE, PANEL = samples()
DATA = sb.stack(probability=REFERENCE, panel=PANEL)
LARGE = sb.stack(**dict(zip(("probability", "panel"), samples(1, 4000, 4000), strict=True)))
TRUTH = 5 + 1 / 2 + 1 / 3 + 1


def errors(model, data=LARGE):
    row = model.set_params(design=DESIGN, random_state=0).fit(data).summary().iloc[0]
    return abs(row["estimate"] - TRUTH) / row["sd"]


def test_one_right_model_is_enough():
    assert errors(sb.DoublyRobust("y ~ sex", selection="~ x + sex")) < 2.5
    assert errors(sb.DoublyRobust("y ~ x + sex", selection="sex")) < 2.5
    assert errors(sb.DoublyRobust("y ~ sex")) > 10


def test_learners_replace_either_model():
    assert (
        errors(sb.DoublyRobust("y ~ x + sex", selection="sex", outcome_model=KNeighborsRegressor(15))) < 2.5
    )
    assert errors(sb.DoublyRobust("y ~ sex", selection="x + sex", selection_model=LogisticRegression())) < 2.5
    assert errors(sb.DoublyRobust("y ~ x + sex", selection_model=KNeighborsClassifier(40), folds=2)) < 2.5
    assert errors(sb.MassImputation("y ~ x + sex", method="pmm", outcome_model=LinearRegression())) < 2.5


def test_cross_fitting_stops_an_overfitted_learner_from_hiding_its_noise():
    tree = sb.DoublyRobust(
        "y ~ x + sex", outcome_model=DecisionTreeRegressor(max_features=1), design=DESIGN, random_state=0
    )
    table = tree.fit(DATA).summary()
    assert table["sd"].item() > sb.DoublyRobust("y ~ x + sex", design=DESIGN).fit(DATA).summary()["sd"].item()
    assert_allclose(tree.estimate()[["estimate", "sd"]], table[["estimate", "sd"]])


@pytest.mark.parametrize("method", ["glm", "nearest", "pmm"])
def test_a_subgroup_outside_the_formula_keeps_its_own_level(method):
    model = sb.MassImputation("y ~ x + sex", method=method, design=DESIGN).fit(LARGE)
    assert_allclose(model.estimate(by="region", versus="east")["estimate"], [0, 1], atol=0.2)


def test_separation_gives_a_finite_share_with_an_interval():
    data = DATA.assign(yes=DATA["yes"].mask(DATA["region"] == "east", 0.0))
    for estimator in (sb.MassImputation, sb.DoublyRobust, sb.BlendedMean):
        row = estimator("yes ~ x", design=DESIGN).fit(data).estimate(by="region").iloc[0]
        assert 0 <= row["lower"] <= row["estimate"] < 0.01 < row["upper"] < 0.08


def test_the_family_decides_how_a_two_valued_outcome_is_read():
    data = DATA.assign(coded=DATA["yes"] + 1)
    means = [
        sb.MassImputation(f"{name} ~ x", family=family, design=DESIGN).fit(data).summary()["estimate"].item()
        for name, family in (
            ("coded", "auto"),
            ("yes", "binomial"),
            ("coded", "gaussian"),
            ("coded", "poisson"),
        )
    ]
    assert means[0] == means[1]
    assert_allclose(means[2:], 1 + means[0], atol=0.02)


def test_the_blend_borrows_from_a_sound_panel_and_ignores_a_far_one():
    reference, panel = samples(2, 240, 4000)
    noise = np.random.default_rng(0).normal(0, 3, 4240)

    def fit(bias):
        data = sb.stack(probability=reference, panel=panel.assign(y=panel["y"] + bias))
        data["y"] += noise
        return data, sb.BlendedMean("y ~ x + sex", design=DESIGN).fit(data)

    data, sound = fit(0)
    direct, row = sb.SurveyMean("y ~ 1", design=DESIGN).fit(data).summary().iloc[0], sound.summary().iloc[0]
    assert_allclose(
        sound.borrowing_[["direct", "direct_sd"]].iloc[0], direct[["estimate", "sd"]].astype(float)
    )
    assert sound.borrowing_["panel_weight"].item() > 0.4
    assert row["upper"] - row["lower"] < direct["upper"] - direct["lower"]
    assert row["safe_lower"] < TRUTH < row["safe_upper"]
    far = fit(2000)[1].summary().iloc[0]
    assert abs(far["estimate"] - direct["estimate"]) < 0.05 * direct["sd"]
    assert_allclose(
        far[["safe_lower", "safe_upper"]].astype(float),
        direct[["lower", "upper"]].astype(float),
        atol=0.05 * direct["sd"],
    )


def test_the_blend_knows_the_error_that_both_estimates_share():
    """Where the covariate nearly is the outcome, the two estimates are nearly one and nothing is gained."""
    data = DATA.assign(y=DATA["x"] + 0.1 * np.random.default_rng(1).normal(size=len(DATA)))
    model = sb.BlendedMean("y ~ x", design=sb.Design(weights="weight")).fit(data)
    row, d = model.borrowing_.iloc[0], REFERENCE["weight"] / REFERENCE["weight"].sum()
    slope = np.polyfit(PANEL["x"], data["y"][len(REFERENCE) :], 1)[0]
    scores = [d * (v - d @ v) for v in (data["y"][: len(REFERENCE)], slope * REFERENCE["x"])]
    covariance = row["correlation"] * row["direct_sd"] * row["adjusted_sd"]
    assert covariance == pytest.approx(len(d) * np.cov(scores)[0, 1], 0.01)
    assert row["panel_variance"] + row["reference_variance"] == pytest.approx(row["adjusted_sd"] ** 2)
    assert model.summary()["sd"].item() > 0.98 * row["direct_sd"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sb.MassImputation("y ~ x", neighbours=3), "ignore"),
        (sb.MassImputation("y ~ x", method="nearest", family="poisson"), "no regression"),
        (sb.MassImputation("y ~ x", outcome_model=LinearRegression()), "method='pmm'"),
        (sb.MassImputation("x ~ sex", family="poisson"), "negative"),
        (sb.MassImputation("y ~ x", family="binomial"), "two values"),
        (sb.DoublyRobust("y ~ x", folds=3), "ignored"),
        (sb.DoublyRobust("y ~ x", selection="y ~ x"), "right side only"),
        (sb.DoublyRobust("y ~ x", selection_model=LinearRegression()), "predict_proba"),
        (sb.DoublyRobust("y ~ x", selection_model=LogisticRegression(), link="probit"), "ignored"),
        (sb.DoublyRobust("y ~ x", outcome_model=LogisticRegression()), "Use a regressor"),
        (sb.BlendedMean("panel_only ~ x"), "nothing to blend"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(DATA.assign(panel_only=DATA["y"].where(DATA["source"] == "panel")))


@pytest.mark.parametrize("method", ["glm", "nearest", "pmm"])
def test_answers_are_not_lent_to_a_level_that_was_not_asked(method):
    with pytest.raises(sb.DataError, match=r"'y' cannot be modelled.*sex"):
        sb.MassImputation("y ~ x + sex", method=method).fit(
            DATA.assign(y=DATA["y"].where(DATA["sex"] == "f"))
        )


def test_subgroups_must_be_known_in_both_samples():
    data = sb.stack(probability=REFERENCE.drop(columns="party"), panel=PANEL)
    with pytest.raises(sb.DataError, match="'probability' has no values of 'party'"):
        sb.DoublyRobust("y ~ x", design=DESIGN).fit(data).estimate(by="party")
