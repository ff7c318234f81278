from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import surveyblend as sb
from surveyblend.studies import subsample
from tests.studies.toy import Mean

rng = np.random.default_rng(0)
SURVEY = pd.DataFrame(
    {"id": range(120), "x": rng.normal(size=120), "g": np.repeat(list("abc"), [60, 40, 20])}
)
SURVEY = SURVEY.assign(y=SURVEY.x + rng.normal(size=120), w=SURVEY.g.map({"a": 10, "b": 20, "c": 50}))
SURVEY = SURVEY.assign(fraction=1 / SURVEY.w).sample(frac=1, random_state=0)
DATA = sb.stack(panel=SURVEY[["x", "y"]].head(30) + 1, probability=SURVEY)
MODELS = {"survey": sb.SurveyRegression("y ~ x")}


def samples(design, sizes, **settings):
    seen = []

    def report(model, data):
        seen.append(data)
        return model.summary()

    model = sb.SurveyRegression("y ~ x", design=design)
    subsample({"m": model}, DATA, sizes, replications=1, report=report, random_state=0, **settings)
    return seen[1:]  # the first call is on the whole sample, for the truth


@pytest.mark.parametrize("replace", [False, True])
def test_samples_are_nested_stratified_and_reweighted(replace):
    design = sb.Design(weights="w", strata="g", fpc="fraction")
    frames = samples(design, [18, 60, 120], replace=replace)
    surveys = [frame[frame.source == "probability"] for frame in frames]
    for frame, survey, n in zip(frames, surveys, [18, 60, 120], strict=True):
        assert list(survey.groupby("g").size()) == [n / 2, n / 3, n / 6]
        assert_allclose(survey.groupby("g").w.sum(), [600, 800, 1000])
        assert_allclose(survey.fraction * survey.w, 1)
        assert_allclose(frame.y[frame.source == "panel"], DATA.y[:30])
    assert surveys[-1].id.is_unique != replace
    for small, large in pairwise(survey.id.value_counts() for survey in surveys):
        assert (large.sub(small, fill_value=0) >= 0).all()


@pytest.mark.parametrize(("replace", "factor"), [(False, 60 / 119), (True, 1)])
def test_the_variance_is_that_of_simple_random_sampling(replace, factor):
    table = subsample({"m": Mean()}, SURVEY, 60, Mean(), replace=replace, replications=600, random_state=0)
    row = table.loc[(60, "m", "y")]
    assert abs(row["bias"]) < 3 * row["bias_mcse"]
    assert abs(row["variance"] - factor * SURVEY.y.var(ddof=0) / 60) < 3 * row["variance_mcse"]


def test_the_default_truth_is_the_whole_probability_sample():
    models = {"survey": sb.SurveyRegression("y ~ x", design=sb.Design(weights="w"))}
    table = subsample(models, DATA, [30, 120], replications=3, random_state=0)
    assert_allclose(table.loc[120, "mse"], 0, atol=1e-20)
    assert (table.loc[30, "mse"] > 0).all()
    assert_frame_equal(
        table, subsample(models, pl.from_pandas(DATA), [30, 120], replications=3, random_state=0)
    )


@pytest.mark.parametrize(
    ("models", "sizes", "message"),
    [
        (MODELS, [121], "has 120"),
        (MODELS, [0.5], "whole number"),
        (MODELS | {"other": sb.SurveyRegression("y ~ 1")}, [50], "default truth"),
        ({k: sb.SurveyRegression("y ~ x", design=sb.Design(weights=k)) for k in "wx"}, [50], "one design"),
        ({"m": sb.SurveyRegression("y ~ x", design=sb.Design(weights="x"))}, [50], "negative"),
    ],
)
def test_bad_input(models, sizes, message):
    with pytest.raises(ValueError, match=message):
        subsample(models, DATA, sizes)


def test_a_subsample_without_the_baseline_level_is_not_scored_against_it():
    frame = SURVEY.assign(g=SURVEY.g.where(SURVEY.id > 1, "_rare"), y=SURVEY.y + 100 * (SURVEY.id > 1))
    with pytest.warns(UserWarning, match="another baseline"):
        table = subsample({"m": sb.SurveyRegression("y ~ g")}, frame, 40, replications=20, random_state=0)
    assert table["failed"].nunique() == 1
    assert (table["mse"] < 10).all()


def test_means_have_a_default_truth_too():
    design = sb.Design(weights="w")
    models = {"survey": sb.SurveyMean("y ~ 1", design=design), "blend": sb.BlendedMean("y~x", design=design)}
    table = subsample(models, DATA, 120, replications=1)
    blend = models["blend"].fit(DATA).summary().loc["y", "estimate"]
    assert_allclose(table["bias"], [0, blend - np.average(SURVEY.y, weights=SURVEY.w)], atol=1e-12)


def test_the_truth_comes_from_the_same_report():
    def report(model, data):
        return model.estimate(statistic="total", by="g")

    model = sb.SurveyMean("y ~ 1", design=sb.Design(weights="w", strata="g"))
    table = subsample({"m": model}, DATA, [120], replications=2, report=report, random_state=0)
    assert_allclose(table["bias"], np.zeros(3), atol=1e-9)


def test_a_transform_that_each_fit_learns_has_no_truth():
    with pytest.raises(ValueError, match="learnt anew"):
        subsample({"m": sb.SurveyRegression("y ~ scale(x)")}, DATA, [50], replications=2)


def test_a_subsample_without_twos_keeps_two_as_the_event():
    rare = 1 * (SURVEY["id"] < 4)
    tables = [
        subsample({"m": sb.SurveyMean("q ~ 1")}, SURVEY.assign(q=q), [10], replications=9, random_state=0)
        for q in (rare, rare + 1)
    ]
    assert_frame_equal(*tables)


def test_a_lost_baseline_fails_a_fit_even_if_one_level_is_scored():
    frame = SURVEY.assign(g=SURVEY["g"].mask(SURVEY["id"] < 3, "1st"))
    models = {"m": sb.SurveyRegression("y ~ g")}
    with pytest.warns(UserWarning, match="another baseline"):
        table = subsample(models, frame, [30], truth={"g[T.b]": 0}, replications=12, random_state=0)
    assert 0 < table["failed"].item() < 12
