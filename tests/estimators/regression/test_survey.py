import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import surveyblend as sb

REFERENCE = json.loads((Path(__file__).parents[2] / "reference/survey.json").read_text())
CASES = REFERENCE["cases"]


@pytest.fixture(scope="module")
def frames():
    """The bundled samples, with the changes that reference/survey.R makes."""
    schools = {
        name: sb.datasets.load_schools(name) for name in ["simple", "stratified", "clustered", "two_stage"]
    }
    stratified, clustered = schools["stratified"], schools["clustered"]
    stratified["fraction"] = 1 / stratified.pw
    stratified["patchy"] = stratified.meals.mask((stratified.stype == "H") | (stratified.snum % 5 == 0))
    clustered["patchy"] = clustered.meals.mask(clustered.dnum.isin([61, 637]) | (clustered.snum % 5 == 0))
    clustered["zeroed"] = clustered.pw.mask((clustered.dnum == 61) | (clustered.snum % 5 == 0), 0)
    people = sb.datasets.load_cholesterol()
    lonely = people.query("not (stratum in [75, 80] and psu == 2)").eval("count = stratum - 70")
    return {**schools, "people": people, "lonely": lonely, "paired": people.query("psu < 3")}


def inputs(case, frames):
    """A case's frame and the keywords of its design."""
    frame, design = frames[case["data"]], dict(case["design"])
    if "multipliers" in case:
        multipliers = np.array(case["multipliers"])[frame.groupby(case["units"]).ngroup()]
        replicates = (
            pd.DataFrame(multipliers, frame.index).mul(frame[design["weights"]], axis=0).add_prefix("rep")
        )
        frame, design["replicates"] = frame.join(replicates), list(replicates)
    return frame, design


def fit(case, frame, design):
    return sb.SurveyRegression(case["formula"], family=case["family"], design=sb.Design(**design)).fit(frame)


def assert_as_in_r(model, case):
    """Every number is within a millionth of a standard error of R's."""
    covariance = np.array(case["covariance"])
    sd = np.sqrt(np.diag(covariance))
    # R lists main effects before interactions and writes a level with no brackets.
    names = model.coef_.index.str.replace(r"\[(?:T\.)?(.*?)\]", r"\1", regex=True).str.replace(
        "Intercept", "(Intercept)"
    )
    assert sorted(names) == sorted(np.ravel(case["terms"]))
    order = names.get_indexer(np.ravel(case["terms"]))
    table = model.summary(level=0.9).iloc[order]
    np.testing.assert_allclose((table["estimate"] - case["coef"]) / sd, 0, atol=1e-6)
    np.testing.assert_allclose(
        (model.covariance_.iloc[order, order] - covariance) / np.outer(sd, sd), 0, atol=1e-6
    )
    assert model.df_ == case["df"]
    np.testing.assert_allclose(
        (table[["lower", "upper"]].to_numpy() - case["interval"]) / sd[:, None], 0, atol=1e-6
    )


@pytest.mark.parametrize("name", CASES)
def test_equals_svyglm(name, frames):
    assert_as_in_r(fit(CASES[name], *inputs(CASES[name], frames)), CASES[name])


@pytest.mark.parametrize(
    "name", ["strata with fpc", "missing whole PSUs", "lonely adjust", "jkn", "fay", "sdr"]
)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_row_order_and_scale_of_the_weights_change_nothing(name, scale, frames):
    frame, design = inputs(CASES[name], frames)
    frame = frame.sample(frac=1, random_state=0)
    frame[[design["weights"], *design.get("replicates", [])]] *= scale
    assert_as_in_r(fit(CASES[name], frame, design), CASES[name])


@pytest.mark.parametrize(
    ("name", "stated"),
    [("fay", {"fay_rho": 0.3}), ("jkn", {"strata": "stratum"})],
)
def test_stated_replicate_constants_agree_with_those_read_off(name, stated, frames):
    frame, design = inputs(CASES[name], frames)
    assert_as_in_r(fit(CASES[name], frame, design | stated), CASES[name])


def test_a_panel_in_the_frame_is_left_out(frames):
    case = CASES["strata"]
    data = sb.stack(panel=frames["clustered"].drop(columns="pw"), probability=frames["stratified"])
    model = fit(case, data, case["design"])
    assert_as_in_r(model, case)
    assert model.samples_["used"].to_dict() == {"panel": 0, "probability": 200}


def test_predictions_equal_those_of_svyglm(frames):
    model = fit(CASES["logit"], *inputs(CASES["logit"], frames))
    predicted = model.predict(frames["simple"].head(6), level=0.95)
    for column, expected in REFERENCE["prediction"].items():
        np.testing.assert_allclose(predicted[column], expected, rtol=1e-6)


def test_prediction_uses_the_offset(frames):
    case = CASES["poisson with offset"]
    new = frames["simple"]
    expected = new.enroll * np.exp(case["coef"][0] + case["coef"][1] * new.meals)
    np.testing.assert_allclose(fit(case, *inputs(case, frames)).predict(new), expected, rtol=1e-6)


def test_draws_follow_the_intervals(frames):
    design = sb.Design(weights="pw", psu="dnum")
    model = sb.SurveyRegression("api00 ~ meals", design=design, draws=10_000, random_state=0).fit(
        frames["clustered"]
    )
    beta, table = model.idata_.posterior["beta"].to_numpy(), model.summary(level=0.9)
    inside = (table["lower"].to_numpy() < beta) & (beta < table["upper"].to_numpy())
    np.testing.assert_allclose(inside.mean(axis=(0, 1)), 0.9, atol=0.006)  # four Monte Carlo errors
