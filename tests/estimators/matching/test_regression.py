import numpy as np
from numpy.testing import assert_allclose

import surveyblend as sb
from tests.oracles.matching import normal_files, reference


def test_moments_equal_statmatch():
    results, people = reference()
    data = sb.stack(a=people[:150].drop(columns="cholesterol"), b=people[150:400].drop(columns="hdl"))
    model = sb.RegressionMatching("hdl + cholesterol ~ age + bmi + waist").fit(data)
    assert model.mean_.index.tolist() == results["normal"]["names"]
    assert_allclose(model.mean_, results["normal"]["mean"])
    assert_allclose(model.covariance_, results["normal"]["covariance"])


def test_gaps_get_the_weighted_least_squares_line():
    rng = np.random.default_rng(0)
    data = normal_files(rng)[0].assign(w=rng.uniform(1, 9, 100))
    fused = sb.RegressionMatching("y + z ~ x", design=sb.Design(weights="w")).fit_transform(data)
    line = np.polyfit(data["x"][60:], data["z"][60:], 1, w=np.sqrt(data["w"][60:]))
    assert_allclose(fused["z"][:60], np.polyval(line, data["x"][:60]))


def test_standard_errors_equal_the_jackknife():
    data, model = normal_files(np.random.default_rng(1), 90, 70)[0], sb.RegressionMatching("y + z ~ x")
    left_out = np.array([model.fit(data.drop(index=row)).mean_[["y", "z"]] for row in data.index])
    variance = sum(part.var(axis=0) * (len(part) - 1) for part in (left_out[:90], left_out[90:]))
    assert_allclose(model.fit(data).summary()["sd"], np.sqrt(variance), rtol=0.02)


def test_with_nothing_missing_the_mean_is_the_survey_mean():
    schools, design = sb.datasets.load_schools("clustered"), sb.Design(weights="pw", psu="dnum", fpc="fpc")
    expected = sb.SurveyRegression("api00 ~ 1", design=design).fit(schools).summary()[["estimate", "sd"]]
    for model in (sb.RegressionMatching, sb.HotDeck):
        summary = model("api00 ~ meals", design=design).fit(schools).summary()
        assert_allclose(summary[["estimate", "sd"]], expected, rtol=0.005)
