"""What the three matching estimators share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

import surveyblend as sb
from tests.oracles.matching import normal_files

DATA, FULL = normal_files(np.random.default_rng(0), 120, 80)
pytestmark = pytest.mark.parametrize("kind", [sb.BayesianMatching, sb.RegressionMatching, sb.HotDeck])


def test_gaps_are_filled_and_all_else_is_kept(kind):
    data = DATA.set_axis([3] * len(DATA))
    before = data.copy()
    fused = kind("y + z ~ x + g").fit_transform(data)
    assert fused.notna().all(axis=None)
    assert_frame_equal(fused.where(data.notna().to_numpy()), before)
    assert_frame_equal(data, before)


def test_a_row_without_x_is_kept_counted_and_announced(kind):
    data = DATA.assign(x=DATA["x"].mask(DATA.index < 3))
    model = kind("y + z ~ x").fit(data)
    with pytest.warns(UserWarning, match="3 rows of 'a', for want of 'x'"):
        fused = model.transform(data)
    assert fused["z"].isna().tolist() == [True] * 3 + [False] * 197
    assert fused["y"].notna().all()
    assert model.samples_["dropped"].tolist() == [3, 0]


def test_one_file_alone_gains_the_other_outcome(kind):
    model = kind("y + z ~ x", random_state=0).fit(DATA)
    assert_allclose(model.transform(FULL[["x", "y"]][5:9])["z"], model.transform(DATA)["z"][5:9])


def test_a_complete_frame_comes_back_unchanged(kind):
    assert_frame_equal(kind("y + z ~ x + g").fit(DATA).transform(FULL), FULL)


def test_it_feeds_a_pipeline_and_can_be_tuned(kind):
    steps = kind("y + z ~ x"), sb.SurveyRegression("z ~ x")
    single = DATA.drop(columns="source")
    assert make_pipeline(*steps).set_output(transform="pandas").fit(single)[-1].samples_["used"].item() == 200
    grid = {"formula": ["y + z ~ g", "y + z ~ x"]}
    search = GridSearchCV(kind("", random_state=0), grid, cv=KFold(3, shuffle=True, random_state=0))
    assert search.fit(DATA).best_params_["formula"] == "y + z ~ x"


def test_a_file_without_the_design_columns_has_equal_weights(kind):
    weights = np.random.default_rng(1).uniform(1, 5, 200)
    model = kind("y + z ~ x", design=sb.Design(weights="w"), random_state=0)
    equal = model.fit(DATA.assign(w=np.where(DATA["source"] == "a", 7, weights))).summary()
    absent = model.fit(DATA.assign(w=np.where(DATA["source"] == "a", np.nan, weights))).summary()
    assert_allclose(absent, equal, atol=1e-6)
    assert any("'a' has no 'w'" in note for note in model.notes_)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y + z ~ 1", "no common variable .* share 'x', 'g'"),
        ("y + z ~ x + own", "'own' is not a common variable: 'b' lacks it"),
        ("log(y) + z ~ x", "not a column"),
        ("y + empty ~ x", "No file has any value of 'empty'"),
        ("y + z ~ g + offset(x)", "offset"),
    ],
)
def test_refusals(kind, formula, message):
    with pytest.raises(ValueError, match=message):
        kind(formula).fit(DATA.assign(own=DATA["y"], empty=np.nan))


def test_a_level_that_one_file_lacks_is_matched_or_named(kind):
    data = DATA[(DATA["source"] == "a") | (DATA["g"] != "west")]
    if kind is sb.HotDeck:
        assert kind("y + z ~ x + g").fit_transform(data).notna().all(axis=None)
    else:
        with pytest.raises(sb.DataError, match="sample with 'z' lacks: 'west'"):
            kind("y + z ~ x + g").fit(data)


def test_margins_show_that_predictions_vary_too_little(kind):
    model = kind("y + z ~ x", random_state=0).fit(DATA)
    assert (model.margins()["sd_ratio"] < 0.75).all() == (kind is not sb.HotDeck)
    assert_allclose(
        model.margins(FULL).loc["z", "sd_ratio"], np.std(FULL["z"][:120]) / np.std(FULL["z"][120:])
    )
    assert model.agreement().index.tolist() == ["x"]
