import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import surveyblend as sb
from tests.oracles.vendors import FORMULA, samples


def fit(shift=0.0):
    frames = {name: frame.assign(y=frame.y + shift) for name, frame in samples().items()}
    frames[r"_$\odd$"] = frames.pop("a")
    model = sb.VendorAverage(FORMULA, method="lasso", costs={"b": 1, "c": 3}, random_state=0)
    return model.fit(sb.stack(**frames))


def draw(plot, model, **settings):
    ax = Figure().subplots()
    assert plot(model, ax=ax, **settings) is ax
    ax.figure.draw_without_rendering()
    return ax, {line.get_label(): line for line in ax.lines}


@pytest.mark.parametrize(("shift", "measure"), [(0, "rrmse"), (-5, "rmse")])
def test_subset_errors(shift, measure):
    model = fit(shift)
    ax, lines = draw(sb.plots.subset_errors, model)
    assert ax.get_ylabel() == measure.upper()
    assert len(ax.collections[0].get_offsets()) == 15
    assert_allclose(lines["Worst"].get_ydata(), model.worst_case()[measure])


def test_vendor_methods():
    model = fit()
    _, lines = draw(sb.plots.vendor_methods, model)
    assert len(lines) == 7
    assert_allclose(lines["LASSO, cross-fitted"].get_xdata(), model.crossfit_rrmse_)
    simple = model.compare().loc["simple", "rrmse"]
    assert_allclose(lines["Simple"].get_ydata(), (model.subsets()["rrmse"] <= simple + 1e-12).mean())


def test_vendor_weights():
    model = fit()
    ax, lines = draw(sb.plots.vendor_weights, model, replicates=30)
    assert len(ax.get_legend().get_texts()) == 4
    assert_allclose(lines["c"].get_xydata()[0], model.bootstrap(30).loc["c", ["selected", "mean"]])
