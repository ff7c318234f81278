import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.metrics import mean_poisson_deviance, mean_squared_error

import surveyblend as sb

F = "y ~ x + g"
WEIGHTED = sb.Design(weights="w")


def draw(rng, n, shift=0.0):
    x, g = rng.normal(3, 1, n), rng.choice(list("abcd"), n, p=[0.15, 0.4, 0.25, 0.2])
    eta, time = -1.5 + 0.5 * x + (0.4 + shift) * (g == "a"), rng.uniform(1, 3, n)
    outcomes = {"y": eta + rng.normal(size=n), "yes": rng.binomial(1, special.expit(eta))}
    outcomes["count"] = rng.poisson(time * np.exp(eta))
    return pd.DataFrame(
        {**outcomes, "x": x, "z": rng.normal(size=n), "g": g, "h": rng.choice(["u", "v"], n), "time": time}
    )


@pytest.fixture(scope="module")
def frames():
    rng = np.random.default_rng(4)
    return draw(rng, 120).assign(w=rng.uniform(1, 3, 120)), draw(rng, 1500, 0.5)


@pytest.fixture(scope="module")
def data(frames):
    return sb.stack(probability=frames[0], panel=frames[1])


def fit(data, formula=F, **settings):
    return sb.BlendedRegression(formula, random_state=0, **settings).fit(data)


def test_units_origins_weight_scale_and_order_change_nothing(data):
    first = fit(data, "y ~ x + z + g", design=WEIGHTED).summary()
    other = data.assign(y=data.y * 1e4 + 7, x=(data.x + 1000) * 1e-3, w=data.w * 1e3).sample(
        frac=1, random_state=0
    )
    second = fit(other, "y ~ g + z + x", design=WEIGHTED).summary().loc[first.index] / 1e4
    second.loc["x"] *= 1e-3
    assert_allclose(second[1:], first[1:], rtol=1e-5)


@pytest.mark.parametrize("formula", [F, "y ~ x * g", "y ~ g * h + x", "y ~ 0 + g + x", "y ~ x + x:g"])
def test_the_order_of_levels_changes_no_prediction(data, formula):
    other = data.assign(g=pd.Categorical(data.g, list("dcab")), h=pd.Categorical(data.h, list("vu")))
    assert_allclose(fit(other, formula).predict(data), fit(data, formula).predict(data), atol=1e-8)


@pytest.mark.parametrize("prior", ["adaptive", "power", "zellner"])
def test_a_raw_year_and_its_square_predict_like_centred_ones(data, prior):
    data = data.assign(year=2010 + 5 * data.z)
    raw, centred = (fit(data, f"y ~ I({t}) + I({t}**2) + g", prior=prior) for t in ("year", "(year - 2010)"))
    expected = centred.predict(data[:5], 0.9)
    assert_allclose(raw.predict(data[:5], 0.9), expected, atol=0.4 * expected.sd.min())
    shuffled = fit(data.sample(frac=1, random_state=0), raw.formula, prior=prior)
    assert_allclose(shuffled.predict(data[:5]), raw.predict(data[:5]), atol=0.01 * expected.sd.min())


def test_contrasts_change_no_prediction(data):
    assert_allclose(fit(data, "y ~ x + C(g, contr.sum)").predict(data), fit(data).predict(data), atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (F, "gaussian"),
        ("yes ~ x + g", "binomial"),
        ("yes ~ x", "probit"),
        ("count ~ x + offset(log(time))", "poisson"),
    ],
)
def test_each_family_starts_from_the_samples_own_fits_and_gains(data, frames, formula, family):
    model = fit(data, formula, family=family, design=WEIGHTED)
    alone = sb.SurveyRegression(formula, family=family, design=WEIGHTED).fit(data).summary()
    samples = model.by_sample()
    assert_allclose(samples.loc["probability", "estimate"], alone.estimate, atol=1e-7)
    assert_allclose(samples.loc["probability", "sd"], alone.sd, rtol=0.2)
    panel = sb.SurveyRegression(formula, family=family).fit(frames[1]).summary()
    assert_allclose(samples.loc["panel", "estimate"], panel.estimate, atol=1e-7)
    assert_allclose(samples.loc["panel", "sd"], panel.sd, rtol=0.15)
    assert model.summary().sd["x"] < alone.sd["x"]
    assert_allclose(
        fit(data, formula, family=family, design=WEIGHTED, prior="power", power=0).coef_, alone.estimate
    )
    assert np.isfinite(fit(data, formula, family=family, design=WEIGHTED, prior="zellner").summary()).all(
        axis=None
    )


@pytest.mark.parametrize("prior", ["adaptive", "power", "noninformative"])
def test_copies_of_rows_within_psus_add_no_precision(frames, prior):
    survey = frames[0].assign(psu=range(120))
    once = fit(sb.stack(probability=survey, panel=frames[1]), prior=prior, design=sb.Design(psu="psu"))
    copied = sb.stack(probability=pd.concat([survey] * 5), panel=frames[1])
    assert_allclose(
        fit(copied, prior=prior, design=sb.Design(psu="psu")).summary().sd, once.summary().sd, rtol=0.05
    )
    assert (fit(copied, prior=prior).summary().sd < once.summary().sd).all()


def test_replicate_weights_agree_with_the_psus_they_come_from(frames):
    survey = frames[0].assign(psu=np.arange(120) // 3)
    replicates = {f"r{k}": survey.w * (survey.psu != k) * 40 / 39 for k in range(40)}
    data = sb.stack(probability=survey.assign(**replicates), panel=frames[1])
    first = fit(data, design=sb.Design(weights="w", psu="psu")).summary()
    second = fit(
        data, design=sb.Design(weights="w", replicates=list(replicates), replicate_type="jk1")
    ).summary()
    assert_allclose(second.sd, first.sd, rtol=0.1)


def test_rows_of_zero_weight_count_for_nothing(data):
    zeroed = fit(data.assign(w=data.w.mask(data.index < 10, 0.0)), design=WEIGHTED)
    assert_allclose(zeroed.summary(), fit(data[10:], design=WEIGHTED).summary(), atol=0.002)


def test_borrowing_names_the_conflict(frames):
    survey, panel = frames[0], pd.concat([frames[0]] * 10)
    off = panel.assign(y=panel.y + 0.7 * panel.z)
    model = fit(sb.stack(probability=survey, off=off), "y ~ x + z")
    table = model.borrowing_
    assert table.conflict["z"] > 5
    assert table.p_value["z"] < 1e-4
    assert table.interviews["z"] < 10 < 40 < table.interviews["x"]
    assert model.hotelling_.p_value["off"] < 1e-4
    both = fit(sb.stack(probability=survey, good=panel, off=off), "y ~ x + z").borrowing_
    assert both.panel["z"] == "off"
    assert both.interviews["z"] > 40


def test_interviews_count_what_a_trusted_panel_adds(data):
    assert_allclose(fit(data, "y ~ x", prior="noninformative").borrowing_.interviews, 0, atol=0.5)
    panel = data[:120].assign(source="panel")
    tenfold = fit(pd.concat([data[:120], *[panel] * 10]), "y ~ x", prior="zellner")
    assert_allclose(tenfold.borrowing_.interviews, 1200)


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize(
    ("formula", "family"), [(F, "gaussian"), ("yes ~ x + g", "binomial"), ("y ~ x * g", "gaussian")]
)
def test_a_level_that_the_survey_missed(frames, level, formula, family):
    survey, panel = frames
    data = sb.stack(probability=survey[survey.g != level], panel=panel)
    model = fit(data, formula, family=family)
    table = model.summary()
    assert np.isfinite(table.iloc[:, :4]).all(axis=None)
    assert table.safe_upper["g[T.c]"] == np.inf
    assert np.isfinite(table.safe_upper["g[T.b]"]) == (level != "a")
    assert any("too few rows of some level" in note for note in model.notes_)
    new = pd.DataFrame({"x": 3.0, "g": list("abcd")}, index=list("abcd"))
    predicted = model.predict(new, 0.95)
    assert predicted.sd.idxmax() == level
    gap = predicted.estimate - sb.SurveyRegression(formula, family=family).fit(panel).predict(new)
    assert abs(gap[level] - gap.drop(level).mean()) < 0.3 * predicted.sd[level]
    reordered = fit(data.assign(g=pd.Categorical(data.g, list("dbca"))), formula, family=family)
    assert_allclose(reordered.predict(new), predicted.estimate, atol=1e-6)


@pytest.mark.parametrize("level", ["a", "b", "c"])
def test_a_level_that_the_panel_missed_rests_on_the_survey(frames, level):
    survey, panel = frames
    model = fit(sb.stack(probability=survey, panel=panel[panel.g != level]))
    new = pd.DataFrame({"x": [3.0], "g": level})
    alone, blend = sb.SurveyRegression(F).fit(survey).predict(new, 0.95), model.predict(new, 0.95)
    assert_allclose(blend.estimate, alone.estimate, atol=0.4 * alone.sd[0])
    assert_allclose(blend.sd, alone.sd, rtol=0.25)
    assert model.borrowing_.interviews["x"] > 40
    assert model.hotelling_.p_value.isna().all()


def test_a_level_with_one_survey_row_borrows_its_slope(frames):
    survey, panel = frames
    survey = pd.concat([survey[survey.g != "c"], survey[survey.g == "c"][:1]])
    table = fit(sb.stack(probability=survey, panel=panel), "y ~ x * g").summary()
    assert list(table.index[np.isinf(table.safe_upper)]) == ["g[T.c]", "x:g[T.c]"]
    assert table.lower["x:g[T.c]"] < 0 < table.upper["x:g[T.c]"]


@pytest.mark.parametrize("formula", ["yes ~ 1", "yes ~ z"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_survey_with_no_events_allows_the_rates_that_the_exact_interval_does(frames, formula, family):
    model = fit(sb.stack(probability=frames[0].assign(yes=0), panel=frames[1]), formula, family=family)
    exact = stats.binomtest(0, 120).proportion_ci().high
    assert exact < np.exp(model.by_sample().upper["probability", "Intercept"]) < 3 * exact
    assert exact < np.exp(model.summary().safe_upper["Intercept"])


def test_separation_gives_finite_and_wide_intervals(data):
    separated = data.assign(yes=data.yes.mask((data.g == "d") & (data.source == "probability"), 0))
    model = fit(separated, "yes ~ x + g", family="binomial")
    row = model.summary().loc["g[T.d]"]
    assert np.isfinite(row).all()
    assert row.safe_upper - row.safe_lower > 4
    assert any("separated in 'probability'" in note for note in model.notes_)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda d: d, {"prior": "flat"}, "prior must be one of"),
        (lambda d: d, {"family": "auto"}, "family must be one of"),
        (lambda d: d, {"power": 0.3}, "would ignore power"),
        (lambda d: d, {"prior": "power", "power": 2}, "from 0 to 1"),
        (lambda d: d[:120], {}, "no nonprobability sample"),
        (lambda d: d[120:], {}, "No rows are labelled"),
        (lambda d: d[117:], {}, "'probability' has 3 usable rows"),
        (lambda d: d[:122], {}, "'panel' has 2 usable rows"),
        (lambda d: d.assign(x=d.x.mask(d.index < 120, 1.0)), {}, "'x' is constant in 'probability'"),
        (lambda d: d.assign(x=d.x.mask(d.index >= 120, 1.0)), {}, "'x' is constant in 'panel'"),
        (lambda d: d.assign(y=d.y.mask(d.index >= 120, 2.0)), {}, "exactly in 'panel'"),
        (lambda d: d.assign(y=2 * d.x), {}, "exactly in 'probability'"),
        (lambda d: d.assign(w=1.0), {"design": sb.Design(fpc="w")}, "census"),
        (lambda d: d[(d.g != "c") | (d.index >= 120)], {"prior": "zellner"}, "lacks: 'c'.*adaptive"),
        (
            lambda d: d.assign(source=np.where(d.index > 900, "b", d.source)),
            {"prior": "zellner"},
            "one panel",
        ),
    ],
)
def test_refusals(data, change, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(change(data), **settings)


@pytest.mark.parametrize("prior", ["adaptive", "zellner"])
def test_prediction_at_the_origin_is_the_intercept(data, prior):
    model = fit(data, prior=prior, draws=5000)
    predicted = model.predict(pd.DataFrame({"x": [0, np.nan], "g": "a"}, index=[7, 3]), 0.9)
    expected = model.summary(0.9).loc["Intercept"]
    assert_allclose(predicted.loc[7], expected[:4], atol=0.06 * expected.sd)
    assert predicted.loc[3].isna().all()
    with pytest.raises(ValueError, match="ignored"):
        model.predict(data, interval="observation")


@pytest.mark.parametrize("prior", ["adaptive", "conjugate_distance"])
def test_observation_intervals_cover_new_respondents(prior):
    rng = np.random.default_rng(0)
    model = fit(sb.stack(probability=draw(rng, 3000), panel=draw(rng, 1000)), prior=prior, draws=200)
    new = draw(rng, 2000)
    table = model.predict(new, 0.9, "observation")
    assert new.y.between(table.lower, table.upper).mean() == pytest.approx(0.9, abs=0.02)


def test_observation_intervals_allow_for_overdispersion():
    rng = np.random.default_rng(0)
    survey, panel = (pd.DataFrame({"y": rng.negative_binomial(5, 0.2, 2000)}) for _ in range(2))
    model = fit(sb.stack(probability=survey, panel=panel), "y ~ 1", family="poisson")
    assert_allclose(
        model.predict(survey[:1], 0.9, "observation").iloc[0, 2:], stats.nbinom.interval(0.9, 5, 0.2), atol=2
    )


@pytest.mark.parametrize(
    ("outcome", "family", "loss"),
    [("y", "gaussian", mean_squared_error), ("count", "poisson", mean_poisson_deviance)],
)
def test_score_is_weighted_deviance_explained_on_probability_rows(data, outcome, family, loss):
    model, survey = fit(data, f"{outcome} ~ x", family=family, design=WEIGHTED), data[:120]
    level = np.full(120, np.average(survey[outcome], weights=survey.w))
    fitted, null = (
        loss(survey[outcome], guess, sample_weight=survey.w) for guess in (model.predict(survey), level)
    )
    assert model.score(data) == pytest.approx(1 - fitted / null)
    assert model.score(survey.drop(columns="source")) == pytest.approx(1 - fitted / null)
    with pytest.raises(sb.DataError, match="No rows are labelled"):
        model.score(data[120:])


def test_a_saved_fit_holds_no_panel_rows(frames):
    model = fit(sb.stack(probability=frames[0], panel=pd.concat([frames[1]] * 20)))
    saved = pickle.dumps(model)
    assert len(saved) < 40_000
    assert_allclose(
        pickle.loads(saved).predict(frames[0][:3], 0.9, "observation"),
        model.predict(frames[0][:3], 0.9, "observation"),
    )


def test_log_likelihood_and_sigma(data):
    model = fit(data, "y ~ x", draws=500)
    posterior, survey = model.idata_.posterior, data[:120]
    beta, sigma = posterior["beta"].values[1, 5], posterior["sigma"].values
    expected = stats.norm.logpdf(survey.y, beta[0] + beta[1] * survey.x, sigma[1, 5])
    assert_allclose(model.idata_.log_likelihood["y"].values[1, 5], expected)
    assert sigma.mean() == pytest.approx((survey.y - model.predict(survey)).std(), rel=0.02)
    assert sigma.std() == pytest.approx(sigma.mean() / np.sqrt(240), rel=0.1)


@pytest.mark.parametrize(
    ("outcome", "family"), [("y", "gaussian"), ("yes", "binomial"), ("count", "poisson")]
)
def test_arviz_compares_plots_and_saves(data, outcome, family, tmp_path):
    import arviz as az
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    fits = {
        right: fit(data, f"{outcome} ~ {right}", family=family, draws=200, chains=2).idata_ for right in "xz"
    }
    assert az.compare(fits).index[0] == "x"
    idata = fits["x"]
    assert len(az.summary(idata)) == 2 + (family == "gaussian")
    idata.to_netcdf(str(tmp_path / "fit.nc"))
    saved = az.from_netcdf(str(tmp_path / "fit.nc"))
    assert_allclose(saved.posterior_predictive[outcome], idata.posterior_predictive[outcome])
    if az.__version__.startswith("0."):
        az.plot_ppc(idata, num_pp_samples=5)
    elif family == "gaussian":
        az.plot_ppc_dist(idata, num_samples=5)
    else:
        (az.plot_ppc_pava if family == "binomial" else az.plot_ppc_rootogram)(idata)
    if family == "gaussian":
        az.plot_trace(idata)
        az.plot_forest(idata)
    assert plt.get_fignums()
    plt.close("all")


def test_a_panels_own_interval_allows_for_unequal_variances():
    rng = np.random.default_rng(0)
    group = np.arange(2200) % 10 == 0
    frame = pd.DataFrame({"g": 1 * group, "y": rng.normal(size=2200) * np.where(group, 5, 1)})
    model = sb.BlendedRegression("y ~ g").fit(sb.stack(probability=frame[:200], panel=frame[200:]))
    welch = np.sqrt(np.square(frame[200:].groupby("g")["y"].sem()).sum())
    assert model.by_sample().loc[("panel", "g"), "sd"] == pytest.approx(welch, rel=0.01)
