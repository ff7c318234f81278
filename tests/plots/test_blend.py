import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb

plt.switch_backend("agg")


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(size=500), "g": rng.choice(["$1_$", "$2^$", "<b>"], 500)})
    samples = {"probability": frame[:90].query("g != '<b>'"), "_$a^$": frame[90:300], "b": frame[300:]}
    yield sb.BlendedRegression("y ~ g").fit(sb.stack(**samples))
    plt.close("all")


def test_marks_stand_at_the_tables_values(model):
    _, ax = plt.subplots()
    assert sb.plots.coefficients(model, level=0.9, standardize=False, ax=ax) is ax
    marks, table = {line.get_label(): line.get_xdata() for line in ax.lines}, model.summary(0.9)
    assert_allclose(marks["Blend"], table.estimate)
    assert_allclose(marks["Safe interval"], np.r_[table.safe_lower, table.safe_upper])
    assert_allclose(marks["Panel: b"], model.by_sample().loc["b", "estimate"])


def test_standardised_plot_renders_any_labels(model):
    ax = sb.plots.coefficients(model, terms=["g[T.$2^$]", "g[T.<b>]"])
    ax.figure.canvas.draw()
    assert_allclose(ax.lines[0].get_xdata(), [0, np.nan])
    assert len(ax.get_legend().get_texts()) == 5


def test_unknown_term(model):
    with pytest.raises(ValueError, match="Intercept"):
        sb.plots.coefficients(model, terms=["intercept"])
