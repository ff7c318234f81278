"""What every estimator promises."""

import inspect
import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import surveyblend as sb
from surveyblend.estimators.base import Estimator
from tests.cases import CASES, clean_fit, each, samples


def test_every_estimator_has_a_case():
    public = {name: getattr(sb, name) for name in sb.__all__}
    assert set(CASES) == {
        name for name, it in public.items() if inspect.isclass(it) and issubclass(it, Estimator)
    }


@each()
def test_the_constructor_only_stores(case):
    formula, *keywords = inspect.signature(getattr(sb, case.name)).parameters.values()
    assert formula.name == "formula"
    assert all(keyword.kind is keyword.KEYWORD_ONLY for keyword in keywords)
    defaults = {keyword.name: keyword.default for keyword in keywords}
    assert {"design": None, "draws": 1000, "chains": 4, "random_state": None}.items() <= defaults.items()
    given = {name: object() for name in ["formula", *defaults]}
    assert vars(getattr(sb, case.name)(**given)) == given


@each()
def test_results_need_a_fit(case):
    model = case.make()
    with pytest.raises(NotFittedError):
        model.summary()
    lazy = [name for name in dir(type(model)) if name.endswith("_") and not name.startswith("_")]
    for name in lazy:
        with pytest.raises(NotFittedError):
            getattr(model, name)
    assert "Not fitted" in model._repr_html_()


@each()
def test_a_refit_equals_a_fresh_fit_and_leaves_the_frame_alone(case):
    model = case.fit(*samples(seed=1))
    stale = model.idata_
    data = case.arrange(*samples())
    before = data.copy()
    assert model.fit(data) is model
    assert_frame_equal(data, before)
    data.loc[:, "y"] = 0.0  # nor does a later edit reach the fit
    assert_frame_equal(model.summary(), clean_fit(case.name).summary())
    assert model.idata_ is not stale
    assert model.idata_.posterior.equals(clean_fit(case.name).idata_.posterior)


@each()
def test_a_failed_refit_leaves_no_results(case):
    model = case.fit(*samples())
    with pytest.raises(sb.FormulaError):
        model.fit(case.arrange(*samples()).drop(columns="y"))
    with pytest.raises(NotFittedError):
        model.summary()


@each()
def test_summary(case):
    model = clean_fit(case.name)
    wide, narrow = model.summary(), model.summary(level=0.5)
    assert list(wide.columns[:4]) == ["estimate", "sd", "lower", "upper"]
    assert np.isfinite(wide.iloc[:, :4]).all(axis=None)
    assert ((wide.lower < narrow.lower) & (narrow.lower < narrow.upper) & (narrow.upper < wide.upper)).all()
    assert ((wide.lower < wide.estimate) & (wide.estimate < wide.upper) & (wide.sd > 0)).all()
    with pytest.raises(ValueError, match="level"):
        model.summary(95)


@each()
def test_clone_and_pickle(case):
    model = clean_fit(case.name)
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "notes_")
    copy = pickle.loads(pickle.dumps(model))
    assert_frame_equal(copy.summary(), model.summary())
    for name, draws in model.idata_.posterior.data_vars.items():
        assert_allclose(copy.idata_.posterior[name], draws, rtol=1e-9)


@each()
def test_pipeline_and_grid_search(case):
    data = case.arrange(*samples())
    shift = FunctionTransformer(lambda frame: frame.assign(x=frame.x * 2))
    piped = make_pipeline(shift, case.make()).fit(data)[-1]
    assert_frame_equal(piped.summary(), case.make().fit(shift.transform(data)).summary())
    rows = np.arange(len(data))
    search = GridSearchCV(
        case.make(),
        {"chains": [2, 3]},
        scoring=lambda model, X, y=None: model.idata_.posterior.sizes["chain"],
        cv=[(rows[5:], rows[:5])],
        error_score="raise",
        refit=False,
    )
    assert search.fit(data).best_params_ == {"chains": 3}


@each()
def test_arviz_reads_and_saves_the_result(case, tmp_path):
    idata = clean_fit(case.name).idata_
    assert type(idata).__name__ == ("InferenceData" if az.__version__.startswith("0.") else "DataTree")
    assert (idata.posterior.sizes["chain"], idata.posterior.sizes["draw"]) == (4, 200)
    assert len(az.summary(idata, kind="stats")) >= len(clean_fit(case.name).summary())
    idata.to_netcdf(str(tmp_path / "fit.nc"))
    posterior = az.from_netcdf(str(tmp_path / "fit.nc")).posterior
    assert all(posterior[name].equals(idata.posterior[name]) for name in idata.posterior.data_vars)
    assert posterior.attrs["surveyblend_format"] == 1
    kind = posterior.attrs["draws_are"]
    assert kind == "posterior" or "sampling distribution" in kind


@each()
def test_html_shows_the_fit_and_keeps_labels_as_text(case):
    label = "<b>$x$</b>"
    survey, panel = (frame.rename(columns={"x": label}) for frame in samples())
    model = case.make()
    model.set_params(formula=model.formula.replace(" x ", f" `{label}` ")).fit(case.arrange(survey, panel))
    html = model._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert "$x$" not in html
    assert all(word in html for word in ("Design", "used", "dropped", "estimate"))


@each()
def test_arguments_that_would_be_ignored_or_are_wrong(case):
    data = case.arrange(*samples())
    assert case.make().fit(data, data.y).summary().equals(clean_fit(case.name).summary())
    with pytest.raises(ValueError, match="would be ignored"):
        case.make().fit(data, pd.Series(0.5, data.index))
    with pytest.raises(sb.DataError, match="DataFrame"):
        case.make().fit(data.to_numpy())
    with pytest.raises(ValueError, match="draws"):
        case.make(draws=0).fit(data)


@each(lambda case: case.name in ("SurveyRegression", "BlendedRegression", "VendorAverage"))
def test_regressions_score_the_probability_rows(case):
    survey, panel = samples()
    model, data = clean_fit(case.name), case.arrange(survey, panel)
    expected = r2_score(survey["y"], model.predict(survey), sample_weight=survey["weight"])
    assert model.score(data) == pytest.approx(expected)
    assert cross_val_score(case.make(), data, cv=sb.ProbabilityKFold(3), error_score="raise").min() > 0.5
