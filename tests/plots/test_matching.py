import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import surveyblend as sb
from tests.oracles.matching import normal_files

DATA = normal_files(np.random.default_rng(0))[0]
DATA["band"] = (DATA["z"] > 150).map({True: r"$\high$", False: "low"}).where(DATA["z"].notna())


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()  # fails if a label is read as maths
    assert axes.get_xlabel()
    assert axes.get_ylabel()


def test_correlation_bounds(ax):
    model = sb.BayesianMatching("y + z ~ x").fit(DATA)
    assert sb.plots.bounds(model, ax=ax) is ax
    assert_allclose([line.get_xdata()[0] for line in ax.lines[:2]], model.bounds_)


def test_frechet_bounds(ax):
    table = sb.frechet_bounds("I(y > 50) + band ~ x", DATA, bins=3)
    segments = np.array(sb.plots.bounds(table, ax=ax).collections[1].get_segments())
    assert_allclose(segments[..., 0], table[["lower", "upper"]])


def test_margins_of_categories(ax):
    deck = sb.HotDeck("band ~ x", random_state=0).fit(DATA)
    imputed = deck.transform(DATA)["band"][:60].value_counts(normalize=True).sort_index()
    assert_allclose(sb.plots.margins(deck, ax=ax).lines[1].get_xdata(), imputed)


def test_margins_of_numbers(ax):
    x, y = sb.plots.margins(sb.RegressionMatching("y + z ~ x").fit(DATA), "y", ax=ax).lines[0].get_data()
    assert_allclose(y, [(DATA["y"][:60] <= value).mean() for value in x])
