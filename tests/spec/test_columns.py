import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import surveyblend as sb
from surveyblend.spec.data import Data
from surveyblend.spec.outcome import read_outcome


def column(*pieces):
    data = Data(sb.stack(**{f"s{k}": pd.DataFrame({"v": piece}) for k, piece in enumerate(pieces)}))
    return data.column("v"), data.notes


def labels(factor):
    return [factor.levels[code] if code >= 0 else None for code in factor.codes]


def test_spellings_merge_into_the_commonest():
    factor, notes = column(["Female", "female ", "male", " "], ["Female", None])
    assert labels(factor) == ["Female", "Female", "male", None, "Female", None]
    assert "'Female', 'female '" in notes[0]


def test_a_categorical_keeps_its_levels_and_lends_them_to_text():
    declared = pd.Categorical(["low", "High", "high"], ["low", "high", "High"])
    assert column(declared)[0].levels == ("low", "high", "High")
    factor, notes = column(pd.Categorical(["low", "high"], ["low", "high"]), ["LOW", "other"])
    assert factor.levels == ("low", "high", "other")
    assert labels(factor) == ["low", "high", "low", "other"]
    assert "'LOW'" in notes[0]


def test_contradictory_orders_are_sorted_unless_one_is_ordered():
    up, down = pd.Categorical(["a", "b"]), pd.Categorical(["a", "b"], ["b", "a"])
    assert column(up, down)[0].levels == column(down, up)[0].levels == ("a", "b")
    assert column(up, down.as_ordered())[0].levels == ("b", "a")


def test_only_a_polars_enum_declares_an_order():
    frame = pl.DataFrame({"v": ["b", "a"]})
    assert Data(frame.cast(pl.Categorical)).column("v").levels == ("a", "b")
    assert Data(frame.cast(pl.Enum(["b", "a"]))).column("v").levels == ("b", "a")


@pytest.mark.parametrize(
    "dtype", [bool, "boolean", object, float, "Int8", "double[pyarrow]", "bool[pyarrow]"]
)
def test_truth_values_are_numbers(dtype):
    assert_array_equal(
        column(pd.Series([True, False]).astype(dtype), [1, 0], [None])[0], [1, 0, 1, 0, np.nan]
    )


@pytest.mark.parametrize("text", [["1", "2"], ["f", "m"], pd.Categorical([1, 2])])
def test_text_in_one_sample_and_numbers_in_another(text):
    with pytest.raises(sb.DataError, match=r"text or categorical in 's0'.*numeric in 's1'"):
        column(text, [1, 2])


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (["27", "27,5", "31"], "'27,5'"),
        (["27.5", "31.2", "refused"], "'refused'"),
        ([27.5, 31.2, "refused"], "'refused'"),
        (pd.Categorical([*range(18, 90), "Refused"]), "'Refused'"),
        (["$1,200", "$950"], r"'\$1,200'"),
    ],
)
def test_numbers_saved_as_text(values, shown):
    with pytest.raises(sb.DataError, match=f"looks like numbers.*{shown}"):
        column(values)


def test_top_coded_counts_are_levels():
    assert column(["1", "2", "3", "4+"])[0].levels == ("1", "2", "3", "4+")


def test_long_identifiers_survive_stacking():
    stacked = sb.stack(a=pd.DataFrame({"id": [2**60, 2**60 + 1]}), b=pd.DataFrame({"x": [1]}))
    assert len(Data(stacked).factor("id").levels) == 2


@pytest.mark.parametrize(
    ("values", "event", "coded"),
    [
        ([1, 1, 2], 2, [0, 0, 1]),
        (["yes", "no", "Yes"], "Yes", [1, 0, 1]),
        (pd.Categorical(["Yes", "No", "No"], ["Yes", "No", "Refused"]), "Yes", [1, 0, 0]),
        ([True, False, None], 1, [1, 0, np.nan]),
    ],
)
def test_binary_outcomes(values, event, coded):
    data = Data(pd.DataFrame({"y": values}))
    outcome = read_outcome(data, data.formula("y ~ 1").outcomes[0], "auto")
    assert (outcome.family.name, outcome.event) == ("binomial", event)
    assert_array_equal(outcome.values, coded)
    assert event == 1 or f"The event of 'y' is {event!r}" in data.notes[-1]


@pytest.mark.parametrize(
    ("values", "family"), [([1, 2, 9], "binomial"), (["a", "b", "c"], "gaussian"), ([1, -1, 3], "poisson")]
)
def test_outcomes_outside_the_family(values, family):
    data = Data(pd.DataFrame({"y": values}))
    with pytest.raises(sb.DataError, match="outcome 'y'"):
        read_outcome(data, data.formula("y ~ 1").outcomes[0], family)


def test_the_fuller_ordered_categorical_sets_the_order():
    levels = ["low", "mid", "high"]
    short, full = (pd.DataFrame({"g": pd.Categorical(v, v, ordered=True)}) for v in (levels[::2], levels))
    for data in (sb.stack(a=short, b=full), sb.stack(a=full, b=short)):
        assert data["g"].dtype == full["g"].dtype
