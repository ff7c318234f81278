import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import surveyblend as sb


@pytest.fixture(scope="module")
def model():
    data = sb.simulate_selection(150, gamma=(4, 2), names=(r"$\bad$", "y"), random_state=0)
    return sb.WeightedBivariate(r"`$\bad$` + y ~ 1", draws=200, random_state=0).fit(data)


@pytest.mark.parametrize("name", ["selected_density", "weight_surface"])
def test_planes_use_the_given_axes_and_keep_labels_as_text(model, name):
    ax = Figure().add_subplot()
    assert getattr(sb.plots, name)(model, ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"\$\bad\$", "y")
    assert ax.get_ylim()[0] < model.data_["y"].min()


def test_prior_curves_are_the_priors(model):
    ax = sb.plots.prior_posterior(model, "gamma[y]", ax=Figure().add_subplot())
    gamma, density = ax.lines[0].get_data()
    mass = np.diff(model.priors_["gamma_y"].cdf(gamma[[0, -1]]))
    assert np.trapezoid(density, np.log10(gamma)) == pytest.approx(mass[0], abs=1e-3)
    panels = sb.plots.prior_posterior(model)
    plt.close(panels[0].figure)
    assert len(panels) == 7
    with pytest.raises(ValueError, match="Did you mean 'rho'"):
        sb.plots.prior_posterior(model, "rh")
