import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import surveyblend as sb
from tests.oracles.population import DESIGN, samples

REFERENCE, PANEL = samples()
DATA = sb.stack(probability=REFERENCE, panel=PANEL).replace({"region": {"west": r"$\odd$"}})


def draw(plot, *arguments, **settings):
    ax = Figure().subplots()
    assert plot(*arguments, ax=ax, **settings) is ax
    ax.figure.draw_without_rendering()
    return ax, {line.get_label(): line.get_xdata() for line in ax.lines}


def test_balance_shows_the_gaps():
    model = sb.PropensityWeighting("~ x + region", design=DESIGN).fit(DATA)
    _, lines = draw(sb.plots.balance, model)
    assert_allclose([lines["Before"], lines["After"]], model.balance()[["gap_before", "gap_after"]].T)
    ax, _ = draw(sb.plots.balance, model, most=1)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x"]


@pytest.mark.parametrize(("method", "scale"), [("raking", "log"), ("linear", "linear")])
def test_weights_shows_every_row(method, scale):
    ax, _ = draw(sb.plots.weights, sb.Calibration("~ x + sex", method=method, design=DESIGN).fit(DATA))
    assert sum(bar.get_height() for bar in ax.patches) == len(PANEL)
    assert ax.get_xscale() == scale


@pytest.mark.parametrize("outcomes", ["y", "y + yes"])
def test_estimates_shows_intervals_and_the_range_over_phi(outcomes):
    mixture = sb.ProxyPatternMixture(f"{outcomes} ~ x + sex", design=DESIGN, random_state=0).fit(DATA)
    blend = sb.BlendedMean("y ~ x", design=DESIGN).fit(DATA)
    _, lines = draw(sb.plots.estimates, {r"$\blend$": blend, "Mixture": mixture}, benchmark=6.8)
    row = blend.summary().iloc[0]
    assert list(lines["95% interval"]) == [row["lower"], row["upper"]]
    assert list(lines["Safe interval"]) == [row["safe_lower"], row["safe_upper"]]
    ends = mixture.sensitivity([0, 1])["estimate"].to_numpy().reshape(2, -1)[:, 0]
    assert_allclose(lines["Range over φ"], ends, 1e-3)


def test_refusals():
    model = sb.SurveyMean("y + yes ~ 1", design=DESIGN).fit(DATA)
    with pytest.raises(ValueError, match="no weights"):
        sb.plots.weights(model)
    with pytest.raises(ValueError, match="Choose an outcome"):
        sb.plots.estimates({"Survey": model})
    with pytest.raises(sb.DataError, match="Did you mean 'yes'"):
        sb.plots.estimates({"Survey": model}, "yess")
