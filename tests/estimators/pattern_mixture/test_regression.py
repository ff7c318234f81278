import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb

R = json.loads((Path(__file__).parents[2] / "reference" / "pattern_mixture.json").read_text())


@pytest.fixture(scope="module")
def schools():
    return sb.datasets.load_schools()


@pytest.fixture(scope="module")
def chosen(schools):
    return schools[schools.snum % 10 < np.where(schools.api00 > 700, 4, 2)]


@pytest.fixture(scope="module")
def population(schools):
    return sb.Population.from_frame(schools)


def fit(formula, data, population, auxiliary="meals + ell", **settings):
    model = sb.PatternMixtureRegression(
        formula, auxiliary=auxiliary, population=population, random_state=0, **settings
    )
    return model.fit(data)


def least_squares(formula, data):
    return sb.SurveyRegression(formula).fit(data).coef_


def test_differences_match_r(chosen, population):
    table = fit("api00 ~ stype", chosen, population).sensitivity()
    assert table.index.names == ["phi", "term"]
    assert_allclose(table["difference"].unstack(), R["coefficient_difference"], rtol=2e-3)


def test_bias_is_measured_from_the_whole_populations_least_squares(schools, population):
    # The auxiliaries determine this outcome, so the answer is known whatever phi is.
    everyone = schools.eval("y = 2 * meals - ell")
    sample = everyone[(everyone.meals < np.where(everyone.stype == "E", 70, 20)) & (everyone.snum % 5 > 0)]
    truth = least_squares("y ~ stype", everyone)
    table = fit("y ~ stype", sample, population).sensitivity(0.5).loc[0.5]
    assert_allclose(table["estimate"], truth)
    assert_allclose(table["bias"], least_squares("y ~ stype", sample) - truth)
    # Weighting the two patterns by their sizes is right for a mean, but not for slopes.
    by_size = table["difference"] * (1 - len(sample) / len(everyone))
    assert (by_size / table["bias"] - 1).abs().max() > 0.5


def test_selection_on_the_outcome_is_undone_at_phi_one():
    rng = np.random.default_rng(0)
    z, a, e = rng.normal(size=(3, 200_000))
    everyone = pd.DataFrame({"z": z, "a": a + 0.3 * z, "y": 1 + z + a + e})
    sample = everyone[rng.random(len(z)) < 0.3 * np.exp(-((everyone.y - 3) ** 2) / 12)]
    truth = least_squares("y ~ z", everyone)
    table = fit("y ~ z", sample, sb.Population.from_frame(everyone), "a", phi=1).summary()
    assert ((table["estimate"] - truth).abs() < 3 * table["sd"]).all()
    assert ((table["observed"] - truth).abs() > 10 * table["sd"]).all()


def test_an_intercept_alone_is_the_mean(chosen, population):
    mean = sb.ProxyPatternMixture("api00 ~ meals + ell", population=population, random_state=0).fit(chosen)
    assert_allclose(fit("api00 ~ 1", chosen, population).summary(), mean.summary())


def test_interactions_stay_with_the_terms_of_interest(chosen, population):
    model = fit("api00 ~ stype * awards", chosen, population)
    observed = least_squares("api00 ~ stype * awards", chosen)
    assert model.coef_.index.equals(observed.index)
    assert_allclose(model.summary()["observed"], observed)
    assert model.to_idata(pointwise=False).posterior["beta"].dims == ("chain", "draw", "term")


def test_a_reference_survey_adds_the_error_of_its_own_coefficients(chosen):
    survey, design = sb.datasets.load_schools("stratified"), sb.Design(weights="pw", strata="stype")
    settings = {"auxiliary": "meals", "phi": 0, "draws": 10_000}
    stacked = fit("api00 ~ ell", sb.stack(probability=survey, panel=chosen), None, design=design, **settings)
    known = fit("api00 ~ ell", chosen, sb.Population.from_frame(survey.eval("w = pw * 1e6"), "w"), **settings)
    slope = least_squares("api00 ~ ell + meals", chosen)["meals"]
    added = slope * sb.SurveyRegression("meals ~ ell", design=design).fit(survey).summary()["sd"]
    assert_allclose(stacked.summary()["sd"], np.hypot(known.summary()["sd"], added), rtol=0.02)


def test_tipping_points_of_several_outcomes(chosen, population):
    model = fit("api00 + api99 ~ stype", chosen, population)
    row = ("api99", "stype[T.H]")
    value = model.sensitivity(0.8).loc[(0.8, *row), "estimate"]
    assert model.tipping_point(value).loc[row, "phi"] == pytest.approx(0.8)
    assert model.tipping_point(value)["phi"].isna().sum() >= 4


@pytest.mark.parametrize("auxiliary", [None, "", ["meals"], "stype", "meals - stype", "meals - 1", "api00"])
def test_bad_auxiliary(chosen, population, auxiliary):
    with pytest.raises(ValueError, match=r"auxiliary|both sides"):
        fit("api00 ~ stype", chosen, population, auxiliary)


def test_margins_cannot_show_the_bias_of_a_slope(chosen):
    with pytest.raises(sb.DataError, match="no covariances"):
        fit("api00 ~ ell", chosen, sb.Population.from_margins({"ell": 23, "meals": 48}), "meals")
