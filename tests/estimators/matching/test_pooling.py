from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import surveyblend as sb
from tests.oracles.matching import normal_files, reference


def line(file):
    fit = stats.linregress(file["bmi"], file["hdl"])
    return [fit.intercept, fit.slope], [fit.intercept_stderr, fit.stderr]


def test_pooling_equals_mitools():
    results, people = reference()
    files = [people[100 * k : 100 * k + 100] for k in range(1, 6)]
    pooled = sb.pool(files, line)
    for name, values in results["pooled"].items():
        assert_allclose(pooled[name], values)


def test_small_sample_degrees_of_freedom_by_hand():
    # Within 4, between 1 and total 16 / 3, so a quarter of the variance is due to the gaps.
    pooled = sb.pool([(1.0, 2.0), (2.0, 2.0), (3.0, 2.0)], df=9).iloc[0]
    assert_allclose(pooled["df"], 1 / (1 / 32 + 1 / (10 / 12 * 9 * 0.75)))
    assert_allclose(pooled["upper"], stats.t(pooled["df"], 2, (16 / 3) ** 0.5).ppf(0.975))


def test_degrees_of_freedom_do_not_exceed_those_of_the_analysis():
    tables = [pd.DataFrame({"estimate": [1, k], "sd": 0.01, "df": 12}) for k in range(5)]
    assert_allclose(sb.pool(tables)["df"], [12, 4], rtol=1e-3)


def test_identical_files_give_the_plain_interval():
    assert_allclose(sb.pool([(0.1, 2.0)] * 3).iloc[0, :6], [0.1, 2, -3.819928, 4.019928, np.inf, 0])


def test_all_forms_of_an_analysis_agree():
    files = (
        sb.BayesianMatching("y + z ~ x", random_state=0)
        .fit(normal_files(np.random.default_rng(0))[0])
        .impute(4)
    )
    fits = [sb.SurveyRegression("z ~ y").fit(file.drop(columns="source")) for file in files]
    tables = [fit.summary() for fit in fits]
    expected = sb.pool(files, sb.SurveyRegression("z ~ y"))
    assert "a" in set(files[0]["source"])
    assert_allclose(sb.pool(fits), expected)
    assert_allclose(sb.pool([tables[0], *(table[::-1] for table in tables[1:])]), expected)
    results = [SimpleNamespace(params=t["estimate"], bse=t["sd"], df_resid=98) for t in tables]
    assert_allclose(sb.pool(results), expected)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([(1, 1)], "two or more"),
        ([1.0, 2.0], "standard error"),
        ([(1, 1), (np.nan, 1)], "1 of 2 files"),
        ([(pd.Series({name: 1}),) * 2 for name in "pq"], "differ in their terms"),
    ],
)
def test_refusals(results, message):
    with pytest.raises(ValueError, match=message):
        sb.pool(results)
