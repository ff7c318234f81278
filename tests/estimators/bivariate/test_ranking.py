import pytest
from numpy.testing import assert_allclose
from scipy import stats

import surveyblend as sb


def test_finds_the_true_family_by_every_criterion():
    data = sb.simulate_selection(
        250, gamma=(8, 5), favours=("high", "low"), names=("a<b>", "b"), random_state=0
    )
    priors = {"gamma_y": stats.expon(scale=5)}
    ranking = sb.rank_selections("`a<b>` + b ~ 1", data, priors=priors, draws=100, random_state=0)
    table = ranking.table
    assert len(table) == 9
    assert ranking.best.favours == ("high", "low")
    assert (
        table.index[0] == table["elpd_loo"].idxmax() == table["probability"].idxmax() == "high a<b> or low b"
    )
    assert table["dic"].is_monotonic_increasing
    assert_allclose(table["dic"], -2 * table["elpd_loo"], atol=1.5)
    assert (table["p_dic"] > 3).all()
    assert_allclose(ranking.directions().sum(axis=1), 1)
    assert ranking.directions().loc["b", "low"] > 0.95
    assert ranking.contributions().equals(ranking.best.contributions())
    assert "<b>" not in ranking._repr_html_()


def test_says_when_nothing_points_to_selection():
    data = sb.simulate_selection(100, favours=(None, None), random_state=0)
    ranking = sb.rank_selections("x + y ~ 1", data, by="probability", loo=False, draws=100, random_state=0)
    assert "no clear sign of selection" in ranking.notes[0]
    assert ranking.table["probability"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"favours": ("high", None)}, "would ignore"),
        ({"by": "loo", "loo": False}, "by must be"),
        ({"by": "probability", "sampler": "abc"}, "by must be"),
    ],
)
def test_refuses_settings_that_conflict(settings, message):
    with pytest.raises(ValueError, match=message):
        sb.rank_selections("x + y ~ 1", sb.simulate_selection(20, gamma=(1, 1)), **settings)
