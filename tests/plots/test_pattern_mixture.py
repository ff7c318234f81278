import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb
from tests.oracles.pattern_mixture import World

WORLD = World(0.5)
KNOWN = sb.Population.from_moments(*WORLD.moments())
SETTINGS = {"population": KNOWN, "draws": 100, "random_state": 0}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def people():
    people = WORLD.people(np.random.default_rng(0), 3000)
    return people.assign(wave=np.resize([1, 2, 5], 3000), poll=np.resize(["$a$", "_b"], 3000))


def lines(ax):
    ax.figure.canvas.draw()
    return {line.get_label(): line for line in ax.lines}


def test_sensitivity_draws_the_curve_and_the_tipping_point(people):
    model = sb.ProxyPatternMixture(f"y ~ {WORLD.right}", **SETTINGS).fit(people)
    drawn = lines(sb.plots.sensitivity(model, value=model.sensitivity(0.4)["estimate"].item()))
    assert_allclose(drawn["Estimate, with 95% interval"].get_ydata()[::25], model.sensitivity()["estimate"])
    assert_allclose(drawn["Tipping point: φ = 0.40"].get_xdata(), 0.4)


def test_sensitivity_of_one_term(people):
    model = sb.PatternMixtureRegression("u ~ z0", auxiliary="z1 + z2", **SETTINGS).fit(people)
    ax = plt.subplots()[1]
    assert sb.plots.sensitivity(model, 0, select={"term": "z0"}, ax=ax) is ax
    assert_allclose(ax.lines[0].get_ydata()[::25], model.sensitivity()["estimate"].loc[:, "z0"])
    assert ax.get_ylabel() == "Population coefficient of z0"
    assert_allclose(sb.plots.proxy_strength(model).lines[0].get_ydata(), model.summary()["rho"].iloc[0])
    with pytest.raises(ValueError, match="Did you mean 'z0'"):
        sb.plots.sensitivity(model, select={"term": "z00"})


def test_sensitivity_marks_where_the_model_ends(people, recwarn):
    mean, covariance = WORLD.moments()
    narrow = sb.Population.from_moments(mean, covariance / 2)
    model = sb.ProxyPatternMixture(f"y ~ {WORLD.right}", population=narrow, draws=100).fit(people)
    limit = lines(sb.plots.sensitivity(model))["Negative variance beyond"]
    assert_allclose(limit.get_xdata(), model.summary()["max_phi"].item())
    assert not [warning for warning in recwarn if "phi above" in str(warning.message)]


def test_each_poll_is_a_series_along_the_waves(people):
    model = sb.ProxyPatternMixture(f"y ~ {WORLD.right}", by=["poll", "wave"], **SETTINGS).fit(people)
    summary = model.summary()
    strength = lines(sb.plots.proxy_strength(model))
    assert_allclose(strength[r"\$a\$"].get_ydata(), summary.loc["$a$", "rho"])
    drawn = lines(sb.plots.against_benchmark(model, {5: 0.2, 1: 0.25}))
    assert_allclose(drawn[" _b: Estimate, 95% interval"].get_ydata(), summary.loc["_b", "estimate"])
    assert_allclose(drawn["Benchmark"].get_xydata(), [[1, 0.25], [5, 0.2]])
    with pytest.raises(ValueError, match="none of the labels"):
        sb.plots.against_benchmark(model, {"May": 0.2})


@pytest.mark.parametrize(
    ("waves", "places"),
    [
        (pd.to_datetime(["2021-01-04", "2021-01-11", "2021-02-01"]), [0, 7, 28]),
        (pd.Categorical(["Jan", "Feb", "Mar"], ["Jan", "Feb", "Mar"]), [0, 1, 2]),
    ],
)
def test_waves_keep_their_order_and_spacing(people, waves, places):
    data = people.assign(wave=waves.take(np.resize([2, 0, 1], len(people))))
    ax = sb.plots.against_benchmark(
        sb.ProxyPatternMixture(f"u ~ {WORLD.right}", by="wave", **SETTINGS).fit(data)
    )
    assert_allclose(ax.lines[0].get_xdata(), places)
    assert [label.get_text() for label in ax.get_xticklabels()] == list(waves.astype(str))
