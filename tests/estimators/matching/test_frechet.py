import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb
from tests.oracles.matching import reference

R, PEOPLE = reference()
FILES = sb.stack(a=PEOPLE[:150].drop(columns="race"), b=PEOPLE[150:400].drop(columns="health"))


def test_bounds_equal_statmatch():
    bounds = sb.frechet_bounds("health + race ~ female + married", FILES)
    expected = pd.DataFrame(R["frechet"]).set_index(["health", "race"]).loc[bounds.index]
    assert_allclose(bounds, expected[["low.cx", "CIA", "up.cx", "low.u", "up.u"]], atol=1e-10)


def test_the_true_table_lies_within_the_bounds():
    data = sb.stack(a=PEOPLE.drop(columns="race"), b=PEOPLE.drop(columns="health"))
    bounds = sb.frechet_bounds("health + race ~ age + education + bmi", data)
    truth = PEOPLE.groupby(["health", "race"], observed=True).size().loc[bounds.index] / len(PEOPLE)
    assert (
        np.diff(
            [bounds["marginal_lower"], bounds["lower"], truth, bounds["upper"], bounds["marginal_upper"]],
            axis=0,
        )
        > -1e-12
    ).all()
    assert any("'age' was cut" in note for note in bounds.attrs["notes"])


def test_a_cell_that_one_file_lacks_allows_anything():
    a = pd.DataFrame({"x": ["p", "q", "q"], "y": ["u", "u", "v"], "w": 5})
    b = pd.DataFrame({"x": ["p", "q"], "z": ["s", "t"], "w": [8, 0]})
    bounds = sb.frechet_bounds("y + z ~ x", sb.stack(a=a, b=b), design=sb.Design(weights="w"))
    assert_allclose(bounds[["lower", "independent", "upper"]], [[0.5, 0.75, 0.75], [0, 0.25, 0.25]])
    assert any("50.0%" in note for note in bounds.attrs["notes"])


def test_ranking_is_not_fooled_by_many_levels_or_a_copy():
    rng = np.random.default_rng(0)
    strong, weak = rng.integers(0, 2, (2, 3000))
    full = pd.DataFrame({"noise": rng.integers(0, 150, 3000), "weak": weak, "strong": strong, "copy": strong})
    full["noise"] = "n" + full["noise"].astype(str)
    y, z = rng.random((2, 3000)) < 0.05 + 0.4 * strong + 0.5 * strong * weak
    data = sb.stack(a=full.assign(y=y, own=1)[:1500], b=full.assign(z=z)[1500:])
    ranking = sb.rank_common_variables("y + z ~ .", data)
    assert ranking.index[ranking["chosen"]].tolist() == ["strong", "weak"]
    assert ranking["gain"].iloc[2:].abs().max() < 0.01 < ranking["gain"].iloc[1]
    bounds = sb.frechet_bounds("y + z ~ strong + weak", data)
    assert_allclose(ranking["width"].iloc[1], (bounds["upper"] - bounds["lower"]).mean())
    pd.testing.assert_frame_equal(sb.rank_common_variables("y + z ~ .", data[::-1]), ranking)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("health + race ~ 1", "no common variable"),
        ("health + bmi ~ age", "limit is 50"),
        ("race ~ age", "two"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(ValueError, match=message):
        sb.frechet_bounds(formula, FILES)
