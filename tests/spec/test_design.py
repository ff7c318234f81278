import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb
from surveyblend.spec.data import Data

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": rng.normal(3, 1, 90),
        "w": rng.uniform(1, 4, 90),
        "h": np.repeat(list("abc"), 30),
        "c": np.arange(90) % 5,
    }
)


def design(frame=FRAME, **settings):
    return Data(frame, sb.Design(**settings)).sample_design("sample")


@pytest.mark.parametrize("psu", [None, "c"])
def test_a_domain_counts_the_other_rows_as_zeros(psu):
    inside = ((FRAME.y > 2.5) & (FRAME.c != 2)).to_numpy()
    totals = (FRAME.w * FRAME.y * inside).groupby([FRAME.h, FRAME[psu] if psu else FRAME.index]).sum()
    by_stratum = totals.groupby("h")
    expected = (by_stratum.var() * by_stratum.size() * (1 - by_stratum.size() / 50)).sum()
    domain = design(FRAME.assign(n=50), weights="w", strata="h", psu=psu, fpc="n").take(inside)
    assert_allclose(domain.covariance(FRAME[["y"]].to_numpy()[inside]), expected)


def test_successive_differences():
    frame = pd.DataFrame(
        {"y": [0.0, 4.0], "w": 2.0} | {f"r{k}": [1, 3] if k < 60 else [3, 1] for k in range(80)}
    )
    sdr = sb.Design(weights="w", replicates=[f"r{k}" for k in range(80)], replicate_type="sdr")
    assert_allclose(sb.SurveyRegression("y ~ 1", design=sdr).fit(frame).summary()["sd"], 2)


@pytest.mark.parametrize("strata", [None, "h"])
def test_the_stratified_jackknife_of_a_total_is_exact(strata):
    replicates = {
        f"{h}{c}": FRAME.w * np.where(FRAME.h.eq(h), FRAME.c.ne(c) * 5 / 4, 1)
        for h in "abc"
        for c in range(5)
    }
    settings = {"weights": "w", "replicates": list(replicates), "replicate_type": "jkn", "strata": strata}
    jackknife, linearised = (
        design(FRAME.assign(**replicates), **settings),
        design(weights="w", strata="h", psu="c"),
    )
    assert_allclose(
        jackknife.covariance(FRAME[["y"]].to_numpy()), linearised.covariance(FRAME[["y"]].to_numpy())
    )
    assert jackknife.df == linearised.df == 12


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"w": FRAME.w.mask(FRAME.index < 2)}, {}, "'w' is missing in 2 rows"),
        ({"w": FRAME.w - 2}, {}, "'w' is negative"),
        ({"w": 0}, {}, "zero in every row"),
        ({"w": "1,5"}, {}, "must be numeric.*'1,5'"),
        ({}, {"strata": "hh"}, "Did you mean 'h'"),
        ({"c": FRAME.c.mask(FRAME.h == "b", 0)}, {"strata": "h", "psu": "c"}, "'b'.*lonely_psu.*'adjust'"),
        ({"c": 1}, {"psu": "c"}, "only one PSU"),
        ({"c": FRAME.c.mask(FRAME.index < 1)}, {"psu": "c"}, "'c' is missing in 1 row"),
        ({"n": 20}, {"fpc": "n"}, "below the number"),
        ({"n": FRAME.w + 100}, {"fpc": "n"}, "varies within"),
        ({"r": 1, "s": 1}, {"replicates": ["r", "s"], "replicate_type": "brr"}, "multipliers"),
        ({"r": 2, "s": 3}, {"replicates": ["r", "s"], "replicate_type": "fay"}, "fay_rho"),
        ({"r": 2, "s": 3}, {"replicates": ["r", "s"], "replicate_type": "jkn"}, "replicate_scales"),
    ],
)
def test_bad_columns(change, settings, message):
    with pytest.raises(sb.DataError, match=message):
        design(FRAME.assign(**change), weights="w", **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replicates": ["r", "s"]}, "need replicate_type"),
        ({"replicate_type": "brr"}, "would ignore replicate_type"),
        ({"replicates": ["r", "s"], "replicate_type": "brr", "psu": "c"}, "would ignore psu"),
        ({"lonely_psu": "drop"}, "must be one of"),
        ({"psu": ["a", "b"]}, "one column"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        sb.Design(weights="w", **settings)


@pytest.mark.parametrize(
    ("label", "design"), [("Probability", None), ("ref", sb.Design(probability="survey"))]
)
def test_a_misnamed_probability_sample_does_not_pass_for_a_panel(label, design):
    frame = pd.DataFrame({"y": range(12), "source": [label, "a", "b"] * 4})
    with pytest.raises(sb.DataError, match="No rows are labelled"):
        sb.VendorAverage("y ~ 1", design=design).fit(frame)
