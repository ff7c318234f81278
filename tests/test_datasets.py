import numpy as np
import pandas as pd
import pytest

from surveyblend import datasets


def test_nhanes_holds_values_and_no_codes():
    adults = datasets.load_nhanes()
    assert adults.shape == (5265, 20)
    assert adults["id"].is_unique
    for column in ["female", "married", "diabetes", "smoker", "insured", "active"]:
        assert set(adults[column].dropna()) == {0, 1}
    assert set(adults["meals_out"].dropna()) == set(range(22))
    assert (adults["age"].min(), adults["age"].max()) == (20, 80)
    assert adults[["race", "education", "health"]].isna().sum().tolist() == [0, 12, 375]


def test_complete_rows():
    adults = datasets.load_nhanes(complete=True)
    assert adults.notna().all(axis=None)
    assert adults.index.equals(pd.RangeIndex(3552))


def test_cholesterol_has_its_design():
    people = datasets.load_cholesterol()
    assert len(people) == 8591
    assert people.drop(columns="high_cholesterol").notna().all(axis=None)
    assert people.groupby("stratum")["psu"].nunique().min() == 2


@pytest.mark.parametrize(
    ("sample", "schools"), [("simple", 200), ("stratified", 200), ("clustered", 183), ("two_stage", 126)]
)
def test_school_samples_are_rows_of_the_population(sample, schools):
    columns = ["snum", "stype", "api00", "api99", "meals"]
    drawn = datasets.load_schools(sample)[columns]
    assert len(drawn) == len(drawn.merge(datasets.load_schools()[columns])) == schools


def test_stratified_weights_add_up_to_the_population():
    counts = datasets.load_schools().groupby("stype", observed=True).size()
    strata = datasets.load_schools("stratified").groupby("stype", observed=True)
    np.testing.assert_allclose(strata["pw"].sum(), counts, rtol=1e-6)
    np.testing.assert_array_equal(strata["fpc"].first(), counts)


def test_unknown_sample_lists_the_choices():
    with pytest.raises(ValueError, match="'clustered'"):
        datasets.load_schools("cluster")


def test_simulated_samples_are_seeded_real_rows():
    adults = datasets.load_nhanes(complete=True)
    survey, panel = datasets.simulate_nhanes_samples(80, 300, random_state=0)
    assert (len(survey.merge(adults)), len(panel.merge(adults))) == (80, 300)
    assert panel["id"].is_unique
    assert survey["weight"].sum() == pytest.approx(len(adults))
    pd.testing.assert_frame_equal(panel, datasets.simulate_nhanes_samples(80, 300, random_state=0)[1])


def test_only_the_panel_is_selected():
    adults = datasets.load_nhanes(complete=True)
    survey, panel = datasets.simulate_nhanes_samples(1000, 1000, bmi_selection=-0.5, random_state=0)
    for column in ["age", "bmi"]:
        error = adults[column].std() / np.sqrt(1000)
        assert abs(survey[column].mean() - adults[column].mean()) < 3 * error
        assert panel[column].mean() < adults[column].mean() - 5 * error


@pytest.mark.parametrize(
    "setting", [{"n_panel": 0}, {"n_panel": 10_000}, {"n_survey": 1.5}, {"bmi_selection": np.nan}]
)
def test_impossible_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        datasets.simulate_nhanes_samples(**setting)
