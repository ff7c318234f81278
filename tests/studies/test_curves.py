import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

from surveyblend.studies import plot_curves, simulate
from tests.studies.toy import TRUTH, Mean, normal


@pytest.fixture(scope="module")
def table():
    yield simulate(
        {"_plain": Mean(), r"$\oops$": Mean(shift=1)},
        lambda rng, n, kind: normal(rng, n),
        TRUTH,
        scenarios={"n": [100, 5, 20], "kind": ["a", None]},
        replications=4,
        random_state=0,
    )
    plt.close("all")


def test_one_panel_shows_the_table_in_order_of_x(table):
    ax = plot_curves(table, "bias", where={"kind": "a"})
    expected = table.xs(("a", "_plain"), level=["kind", "estimator"]).iloc[[1, 2, 0]]
    line, _, (bars,) = ax.containers[0]
    assert_allclose(line.get_xydata().T, [[5, 20, 100], expected["bias"]])
    assert_allclose([top[1] - bottom[1] for bottom, top in bars.get_segments()], 4 * expected["bias_mcse"])
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.get_legend().texts)) == ("n", "Bias", 2)
    ax.figure.canvas.draw()  # fails if a label is read as maths


def test_other_settings_become_panels(table):
    assert plot_curves(table).shape == (1, 2)
    assert [ax.get_title() for ax in plot_curves(table, x="kind").flat] == ["n = 100", "n = 5", "n = 20"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"measure": "coverge"}, "Did you mean 'coverage'"),
        ({"x": "m"}, "no x 'm'"),
        ({"where": {"n": 6}}, "no n 6"),
        ({"ax": object()}, "2 panels"),
    ],
)
def test_bad_input(table, settings, message):
    with pytest.raises(ValueError, match=message):
        plot_curves(table, **settings)
