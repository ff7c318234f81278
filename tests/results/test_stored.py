"""netCDF files of format 1, written under each ArviZ, open whole. They are never regenerated."""

from pathlib import Path

import arviz as az
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb

GROUPS = ["posterior", "log_likelihood", "posterior_predictive", "observed_data"]
stored = pytest.mark.parametrize("name", ["v1_arviz_0.nc", "v1_arviz_1.nc"])


def fit():
    survey, panel = sb.datasets.simulate_nhanes_samples(n_survey=20, n_panel=50, random_state=0)
    model = sb.BlendedRegression("bmi ~ age", draws=4, chains=2, random_state=0)
    return model.fit(sb.stack(probability=survey, panel=panel))


def layout(idata):
    variables = {(group, name): array.dims for group in GROUPS for name, array in idata[group].items()}
    return variables, set(idata["posterior"].attrs)


@stored
def test_a_stored_result_opens_whole(name):
    idata = az.from_netcdf(Path(__file__).with_name(name))
    posterior = idata["posterior"]
    assert posterior.attrs["surveyblend_format"] == 1
    assert posterior.attrs["formula"] == "bmi ~ age"
    assert list(posterior["term"].values) == ["Intercept", "age"]
    sums = [float(array.sum()) for group in GROUPS for array in idata[group].values()]
    assert_allclose(sums, [230.650785, 65.028505, -554.195172, 4754.834075, 619.0])


@stored
def test_the_layout_changes_only_with_the_format_version(name):
    today = fit().idata_
    assert today["posterior"].attrs["surveyblend_format"] == 1
    assert layout(today) == layout(az.from_netcdf(Path(__file__).with_name(name)))
