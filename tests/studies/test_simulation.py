import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import norm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import surveyblend as sb
from surveyblend.core.studies import performance
from surveyblend.studies import replicate, simulate, summarize
from tests.studies.toy import TRUTH, Mean, normal

QUICK = {"replications": 12, "random_state": 0}


def test_measures_and_their_errors_match_closed_forms():
    count, bias, sd, z = 1000, 0.1, 0.2, norm.ppf(0.95)
    table = simulate({"mean": Mean(shift=bias)}, normal, TRUTH, replications=count, level=0.9, random_state=1)
    assert table.index.names == ["estimator", "term"]
    row = table.loc[("mean", "y")]
    covers = norm.cdf(z - bias / sd) - norm.cdf(-z - bias / sd)
    expected = {  # the value, and the variance of one replication's part in it
        "bias": (bias, sd**2),
        "variance": (sd**2, 2 * sd**4),
        "mse": (bias**2 + sd**2, 2 * sd**4 + 4 * bias**2 * sd**2),
        "coverage": (covers, covers * (1 - covers)),
        "posterior_mse": (bias**2 + sd**2, 4 * bias**2 * sd**2),
    }
    for name, (value, variance) in expected.items():
        assert abs(row[name] - value) < 3 * np.sqrt(variance / count), name
        assert row[f"{name}_mcse"] == pytest.approx(np.sqrt(variance / count), rel=0.15), name
    assert row["mse"] == pytest.approx(row["bias"] ** 2 + row["variance"])
    assert row["posterior_mse"] == pytest.approx(row["bias"] ** 2 + sd**2)
    assert_allclose([row["width"], row["safe_width"]], [2 * z * sd, 4 * z * sd])
    assert row["safe_coverage"] > row["coverage"]


def test_errors_of_ratios_and_of_nested_fits_match_their_spread_over_studies():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(400, 100, 1)) + np.zeros(5)
    errors = 0.5 * shared + 0.5 * rng.normal(size=(400, 100, 5))
    for measure in (performance.mse_ratio, lambda error, _: performance.average(error)):
        values, mcse = np.transpose([measure(*pair) for pair in zip(errors, shared, strict=True)])
        assert mcse.mean() == pytest.approx(values.std(), rel=0.1)


def test_a_result_does_not_depend_on_the_rest_of_the_study():
    alone = simulate({"b": Mean(noise=1)}, normal, TRUTH, scenarios={"n": [10]}, **QUICK)
    both = {"a": Mean(noise=1), "b": Mean(noise=1)}
    among = simulate(both, normal, TRUTH, scenarios={"n": np.array([50, 10])}, **QUICK)
    assert_frame_equal(alone.loc[(10, "b")], among.loc[(10, "b")], check_exact=True)
    assert among.loc[(10, "a", "y"), "bias"] != among.loc[(10, "b", "y"), "bias"]
    assert list(among.index.unique("n")) == [50, 10]


def test_each_replication_reseeds_the_estimator():
    records = replicate(
        {"m": Mean(noise=1, random_state=3)}, lambda rng: pd.DataFrame({"y": [0]}), TRUTH, **QUICK
    )
    assert records["estimate"].nunique() == 12


def test_truth_and_estimators_vary_by_scenario_or_replication():
    def drifting(rng):
        centre = rng.normal(scale=100)
        return normal(rng, centre=centre), {"y": centre}

    assert simulate({"m": Mean()}, drifting, **QUICK)["mse"].item() < 0.2
    table = simulate(
        lambda centre: {"m": Mean(shift=centre)},
        normal,
        lambda centre: {"y": centre},
        scenarios=[{"centre": [0, 5]}, {"centre": 7}],
        **QUICK,
    )
    assert_allclose(table["bias"] - table["bias"].iloc[0], [0, 5, 7])


def test_a_scenario_may_be_labelled_none():
    table = simulate(
        {"m": Mean()}, lambda rng, by: normal(rng), TRUTH, scenarios={"by": [None, "a"]}, **QUICK
    )
    assert list(table["fits"]) == [12, 12]


def test_reports_pipelines_and_terms_of_one_estimator_only():
    def doubled(model, data):
        return pd.concat({0.5: model.summary()[["estimate"]] * 2})

    piped = make_pipeline(FunctionTransformer(lambda frame: frame + 1), Mean())
    estimators = {"plain": Mean(), "piped": piped, "report": Mean()}
    table = simulate(estimators, normal, {"y": 0, (0.5, "y"): 0}, report={"report": doubled}, **QUICK)
    assert list(table.index) == [("plain", "y"), ("piped", "y"), ("report", "0.5 / y")]
    bias = table["bias"].iloc[0]
    assert_allclose(table["bias"], [bias, bias + 1, 2 * bias])
    assert np.isnan(table["coverage"].iloc[2])


def test_failures_are_counted_with_their_reasons():
    estimators = {"all": Mean(), "some": Mean(limit=0), "none": Mean(limit=-99), "nan": Mean(shift=np.nan)}
    with pytest.warns(UserWarning, match="Failed fits"):
        table = simulate(estimators, lambda rng: normal(rng, 1), TRUTH, baseline="all", **QUICK)
    table = table.droplevel("term")
    first = replicate({"all": Mean()}, lambda rng: normal(rng, 1), TRUTH, **QUICK)["estimate"]
    assert list(table["failed"]) == [0, (first > 0).sum(), 12, 12]
    assert (table["fits"] + table["failed"] == 12).all()
    assert table.loc["some", "bias"] == pytest.approx(first[first <= 0].mean())
    assert table.loc["some", "mse_ratio"] == pytest.approx(1)
    assert table.loc["none", "reasons"].startswith("12 × DataError: The first value is")
    assert table.loc["nan", "reasons"] == "12 × the estimate is not finite"


def test_a_term_that_no_estimator_reports_is_not_dropped():
    with pytest.warns(UserWarning, match="no row for this term"):
        table = simulate({"m": Mean()}, normal, {"y": 0, "typo": 1}, **QUICK)
    assert list(table["failed"]) == [0, 12]


def test_a_missing_interval_does_not_cover():
    records = replicate({"m": Mean()}, normal, TRUTH, **QUICK).assign(lower=-9.0, upper=9.0)
    records.iloc[:3, records.columns.get_loc("lower")] = np.nan
    row = summarize(records).iloc[0]
    assert (row["coverage"], row["width"], row["reasons"]) == (0.75, 18, "3 × no interval")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"estimators": [Mean()]}, TypeError, "must be a dict"),
        ({"estimators": {"m": Mean}}, TypeError, "must be an estimator"),
        ({"generate": pd.DataFrame()}, TypeError, "subsample"),
        ({"generate": lambda rng: 1 / 0}, ZeroDivisionError, "replication 0"),
        ({"truth": None}, ValueError, "Give the truth once"),
        ({"truth": [0.0]}, TypeError, "Series"),
        ({"truth": {"x": 0}}, sb.DataError, r"has the rows \['y'\]"),
        ({"truth": {"y": np.nan}}, sb.DataError, "missing or infinite"),
        ({"truth": pd.Series([0, 1], ["y", "y"])}, sb.DataError, "more than once"),
        ({"replications": 0}, ValueError, "whole number"),
        ({"level": 95}, ValueError, "between 0 and 1"),
        ({"level": 0.9, "report": lambda model, data: model.summary()}, ValueError, "ignored"),
        ({"report": {"other": print}}, ValueError, "report names"),
        ({"report": lambda model, data: 1.0}, TypeError, "'estimate' column"),
        ({"baseline": "other"}, ValueError, "not among"),
        ({"scenarios": {"n": []}}, ValueError, "empty"),
        ({"scenarios": {"n": [5, 5]}}, ValueError, "twice"),
        ({"scenarios": {"term": [5]}}, ValueError, "cannot be called"),
        ({"scenarios": {"n": [[5]]}}, TypeError, "numbers or text"),
        ({"scenarios": [{"n": 5}, {"centre": 1}]}, ValueError, "same settings"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        simulate(**{"estimators": {"m": Mean()}, "generate": normal, "truth": TRUTH, **QUICK, **change})
