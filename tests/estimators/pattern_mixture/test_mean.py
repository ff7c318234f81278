import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import surveyblend as sb
from tests.oracles.pattern_mixture import World

R = json.loads((Path(__file__).parents[2] / "reference" / "pattern_mixture.json").read_text())
RIGHT = "stype + meals + ell"
WORLD = World(0.5)
KNOWN = sb.Population.from_moments(*WORLD.moments())


@pytest.fixture(scope="module")
def schools():
    return sb.datasets.load_schools().eval("top = api00 > 800")


@pytest.fixture(scope="module")
def chosen(schools):
    return schools[schools.snum % 10 < np.where(schools.api00 > 700, 4, 2)]


@pytest.fixture(scope="module")
def people():
    return WORLD.people(np.random.default_rng(0), 2000)


def fit(formula, data, population=None, **settings):
    return sb.ProxyPatternMixture(formula, population=population, random_state=0, **settings).fit(data)


def curve(model, column="estimate"):
    return model.sensitivity()[column].to_numpy()


def test_continuous_outcome_matches_r(schools, chosen):
    model = fit(f"api00 ~ {RIGHT}", chosen, sb.Population.from_frame(schools))
    assert_allclose(curve(model, "smub"), R["smub"], rtol=1e-3)
    assert_allclose(curve(model, "smab"), R["smab"], rtol=1e-3)
    row, (lower, median, upper) = model.summary().iloc[0], R["mean_posterior"]
    assert_allclose(row["estimate"], median, atol=0.2)
    # R's interval is about a tenth wider. The coverage benchmark checks ours against finite populations.
    assert 0.85 < (row["upper"] - row["lower"]) / (upper - lower) < 1


def test_binary_outcome_matches_r(schools, chosen):
    model = fit(f"top ~ {RIGHT}", chosen, sb.Population.from_frame(schools))
    assert_allclose(curve(model), R["proportion"], atol=1e-4)
    assert_allclose(curve(model, "bias"), R["mubp"], atol=1e-4)
    row = model.summary().iloc[0]
    assert_allclose(row["rho"], R["rho"], atol=0.003)
    assert row["lower"] < schools.top.mean() < row["upper"]
    # R's sampler is no reference for the level: it excludes the share that the sample itself shows.
    assert R["sampler_selected_proportion"][2] < R["observed_proportion"] == pytest.approx(row["observed"])


def test_a_skewed_proxy_creates_no_bias_where_there_is_no_selection():
    rng = np.random.default_rng(1)
    everyone = pd.DataFrame({"z": rng.exponential(size=50_000) - 1})
    everyone["y"] = 1.5 * everyone.z + rng.normal(size=len(everyone)) > 0
    row = fit("y ~ z", everyone[:5000], sb.Population.from_frame(everyone)).summary().iloc[0]
    normal_theory = special.ndtr(1.5 * everyone.z.mean() / np.hypot(1, 1.5 * everyone.z.std()))
    assert row["lower"] < everyone.y.mean() < row["upper"] < normal_theory - 0.04


def test_a_near_census_stays_within_what_arithmetic_allows(schools):
    row = fit(f"top ~ {RIGHT}", schools[30:], sb.Population.from_frame(schools)).summary().iloc[0]
    seen = schools.top[30:].sum()
    assert seen - 1e-9 <= row["lower"] * len(schools) < row["upper"] * len(schools) <= seen + 30


@pytest.mark.parametrize("phi", [0.0, 0.3, 1.0])
def test_recovers_the_truth_at_the_true_phi(phi):
    world = World(phi)
    sample = world.people(np.random.default_rng(2), 100_000)
    model = fit(f"u + y ~ {world.right}", sample, sb.Population.from_moments(*world.moments()), phi=phi)
    for table in (model.summary(), model.sensitivity(phi).loc[phi]):
        assert ((table["estimate"] - world.truth()).abs() < 3 * table["sd"]).all()
        assert (table["sd"] < 0.008).all()


def test_every_form_of_a_population_agrees(schools, chosen):
    columns = pd.get_dummies(schools[["stype"]], prefix="", prefix_sep="", drop_first=True, dtype=float)
    columns = columns.rename(columns="stype[T.{}]".format).assign(awards=schools.awards)
    cells = schools.groupby(["stype", "awards"], observed=True).size().rename("count").reset_index()
    shares = {name: schools[name].value_counts(normalize=True) for name in ("stype", "awards")}
    exact = [
        sb.Population.from_frame(schools),
        sb.Population.from_frame(cells, weights="count"),
        sb.Population.from_moments(columns.mean(), columns.cov(ddof=0), size=len(schools)),
    ]
    raked = [
        sb.Population.from_margins(shares, size=len(schools)),
        sb.Population.from_totals(columns.sum(), size=len(schools)),
    ]
    models = [fit("api00 + top ~ stype + awards", chosen, population) for population in exact + raked]
    for model in models[1:3]:
        assert_allclose(model.sensitivity(), models[0].sensitivity(), rtol=1e-6, atol=1e-12)
    for model in models[3:]:
        assert_allclose(curve(model)[::2], curve(models[0])[::2])  # a mean needs no covariances
        assert_allclose(curve(model)[1:4:2], curve(models[0])[1:4:2], atol=0.005)
        assert any("raked" in note for note in model.notes_)
    unsized = fit("api00 ~ stype + awards", chosen, sb.Population.from_margins(shares))
    assert_allclose(curve(unsized), curve(models[0])[::2])
    assert curve(unsized, "sd")[0] > 1.1 * curve(models[0], "sd")[0]


def test_a_reference_survey_adds_its_design_variance(schools, chosen):
    survey = sb.datasets.load_schools("clustered")
    design = sb.Design(weights="pw", psu="dnum")
    settings = {"phi": 0, "draws": 10_000}
    stacked = fit("api00 ~ meals", sb.stack(probability=survey, panel=chosen), design=design, **settings)
    mean = sb.SurveyRegression("meals ~ 1", design=design).fit(survey).summary().iloc[0]
    known = fit("api00 ~ meals", chosen, sb.Population.from_moments({"meals": mean["estimate"]}), **settings)
    assert_allclose(curve(stacked), curve(known))
    added = np.polyfit(chosen.meals, chosen.api00, 1)[0] ** 2 * mean["sd"] ** 2 * 14 / 12  # t on 14 df
    assert_allclose(stacked.summary()["sd"] ** 2, known.summary()["sd"] ** 2 + added, rtol=0.04)
    scaled = sb.stack(probability=survey.assign(pw=survey.pw / 1000), panel=chosen)
    assert_allclose(fit("api00 ~ meals", scaled, design=design, **settings).summary(), stacked.summary())


@pytest.mark.parametrize(
    ("phi", "cdf"),
    [
        ("uniform", stats.uniform.cdf),
        (stats.beta(2, 5), stats.beta(2, 5).cdf),
        (stats.Uniform(a=0, b=0.4), stats.uniform(0, 0.4).cdf),
    ],
)
def test_phi_follows_its_prior(people, phi, cdf):
    model = fit(f"y ~ {WORLD.right}", people, KNOWN, phi=phi)
    posterior = model.to_idata(pointwise=False).posterior
    assert stats.kstest(posterior["phi"].values.ravel(), cdf).pvalue > 0.001
    assert_allclose(posterior["population_mean"].median(), model.summary()["estimate"])
    assert_allclose(posterior["population_mean"] + posterior["bias"], people.y.mean())


@pytest.mark.parametrize(
    "phi", [-0.1, 2, np.nan, True, "high", [0, 1], stats.norm(), stats.beta, stats.Uniform]
)
def test_bad_phi(people, phi):
    with pytest.raises(ValueError, match="phi must be"):
        fit("y ~ z0", people, KNOWN, phi=phi)


def test_tipping_point(people):
    model = fit(f"y ~ {WORLD.right}", people, KNOWN)
    point = model.tipping_point(model.sensitivity(0.37)["estimate"].item())
    assert point == pytest.approx(0.37)
    assert "at phi = 0.370" in str(pickle.loads(pickle.dumps(point)))
    assert np.isnan(model.tipping_point(0.9))
    assert str(model.tipping_point(0.9)).startswith("No phi from 0 to 1 takes the estimate to 0.9")
    with pytest.raises(ValueError, match="proportion"):
        model.tipping_point(50)
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.sensitivity([0, 50])


def test_units_row_order_and_the_choice_of_event_do_not_matter(people):
    formula, population = (
        f"u + y ~ {WORLD.right}",
        WORLD.people(np.random.default_rng(3), 9000, selected=False),
    )
    base = fit(formula, people, sb.Population.from_frame(population))

    def change(frame):
        return frame.assign(z0=1e4 * frame.z0 + 1e6, u=100 * frame.u + 5).sample(frac=1, random_state=0)

    changed = fit(formula, change(people), sb.Population.from_frame(change(population)))
    assert_allclose(changed.summary()["upper"], base.summary()["upper"] * [100, 1] + [5, 0], rtol=1e-5)
    flipped = fit(formula, people.assign(y=1 - people.y), sb.Population.from_frame(population))
    assert_allclose(curve(flipped)[1::2], 1 - curve(base)[1::2], atol=1e-6)


def test_waves_and_outcomes_equal_separate_fits(people):
    data = people.assign(
        wave=np.resize([2, 1, 1, 2, np.nan], len(people)), u=people.u.mask(people.index < 100)
    )
    model = fit(f"u + y ~ {WORLD.right}", data, KNOWN, by="wave")
    assert model.summary().index.tolist() == [(1, "u"), (1, "y"), (2, "u"), (2, "y")]
    assert model.summary()["n"].tolist() == [760, 800, 760, 800]
    assert model.samples_["dropped"].item() == 400
    for wave, outcome in model.summary().index:
        alone = fit(f"{outcome} ~ {WORLD.right}", data[data.wave == wave], KNOWN)
        assert_allclose(model.sensitivity()["estimate"].loc[:, wave, outcome], curve(alone))
        draws = model.idata_.posterior["population_mean"].sel(group=wave, outcome=outcome)
        assert_allclose(draws.median(), model.summary().loc[(wave, outcome), "estimate"])
    assert model.tipping_point(0.3).index.equals(model.summary().index)


def test_a_group_stands_for_its_own_part_of_the_population(schools, chosen):
    parts = {name: sb.Population.from_frame(part) for name, part in schools.groupby("stype", observed=True)}
    alone = [curve(fit("api00 ~ meals", chosen[chosen.stype == name], part)) for name, part in parts.items()]
    models = [
        fit("api00 ~ meals", chosen, sb.Population.from_frame(schools), by="stype"),
        fit("api00 ~ meals", chosen, parts, by="stype"),
        fit("api00 ~ meals", sb.stack(probability=schools, panel=chosen), by="stype"),
    ]
    for model in models:
        assert_allclose(curve(model), np.ravel(alone, order="F"))
    assert_allclose(models[0].summary(), models[1].summary())
    margins = sb.Population.from_margins({"stype": {"E": 0.7, "H": 0.1, "M": 0.2}, "meals": 48})
    with pytest.raises(sb.DataError, match="do not describe each level of 'stype'"):
        fit("api00 ~ meals", chosen, margins, by="stype")


def test_panels_are_pooled_or_split_by_source(people):
    reference = WORLD.people(np.random.default_rng(4), 500, selected=False)[WORLD.names]
    data = sb.stack(a=people[:900], probability=reference, b=people[900:])
    pooled = fit(f"y ~ {WORLD.right}", data)
    assert_allclose(
        curve(pooled), curve(fit(f"y ~ {WORLD.right}", sb.stack(probability=reference, ab=people)))
    )
    assert any("pooled" in note for note in pooled.notes_)
    assert fit(f"y ~ {WORLD.right}", data, by="source").summary()["n"].tolist() == [900, 1100]


def test_pointwise_groups_describe_the_regression_among_the_selected(people):
    idata = fit(f"u + y ~ {WORLD.right}", people[:300], KNOWN, draws=200).idata_
    rss = np.linalg.lstsq(people[WORLD.names][:300].assign(one=1), people.u[:300])[1][0]
    best = -150 * (np.log(2 * np.pi * rss / 300) + 1)
    assert_allclose(idata.log_likelihood["u"].sum("row").mean(), best - 5 / 2, atol=0.3)
    assert_allclose(idata.posterior_predictive["y"].mean(), people.y[:300].mean(), atol=0.01)


@pytest.mark.parametrize("outcome", ["u", "y"])
def test_a_zero_proxy_is_refused_and_a_weak_one_is_wide(people, outcome):
    noise = people.assign(**{outcome: people[outcome].to_numpy()[::-1]})
    with pytest.raises(sb.DataError, match=f"For '{outcome}': There is no usable proxy"):
        fit(f"{outcome} ~ {WORLD.right}", noise, KNOWN)
    weak = World(1.0, rho=0.1, shift=-1.0)
    model = fit(
        f"{outcome} ~ {weak.right}",
        weak.people(np.random.default_rng(5), 3000),
        sb.Population.from_moments(*weak.moments()),
    )
    ignorable, extreme = model.sensitivity([0, 1]).to_dict("records")
    assert extreme["lower"] < weak.truth()[outcome] < extreme["upper"]
    assert extreme["upper"] - extreme["lower"] > 5 * (ignorable["upper"] - ignorable["lower"])


def test_overfitting_does_not_inflate_the_proxy():
    world, rng = World(1.0, covariates=20), np.random.default_rng(6)
    population = sb.Population.from_moments(*world.moments())
    rho = [
        fit(f"u + y ~ {world.right}", world.people(rng, 400), population, draws=100).summary()["rho"]
        for _ in range(25)
    ]
    assert_allclose(np.mean(rho, axis=0), world.rho, atol=0.03)


def test_a_negative_implied_variance(people):
    mean, covariance = WORLD.moments()
    narrow = sb.Population.from_moments(mean, covariance * 0.5)
    model = fit(f"y ~ {WORLD.right}", people, narrow)
    limit = model.summary()["max_phi"].item()
    assert 0.6 < limit < 0.9
    assert model.to_idata(pointwise=False).posterior["phi"].max() < limit + 0.1
    assert any("negative variance" in note for note in model.notes_)
    assert "negative variance" in str(model.tipping_point(0.9))
    with pytest.warns(UserWarning, match="negative variance"):
        table = model.sensitivity([0.3, 1])
    assert table["outside"].tolist() == [0, 1]
    assert table.loc[0.3].notna().all()
    assert table.loc[1].drop("outside").isna().all()
    with pytest.raises(sb.DataError, match="negative variance"):
        fit(f"y ~ {WORLD.right}", people, narrow, phi=1)


def test_data_that_cannot_support_a_proxy(schools, chosen):
    population = sb.Population.from_frame(schools)
    cases = {
        "separated.*stype": (
            "top ~ stype + meals",
            chosen.assign(top=chosen.top & (chosen.stype != "H")),
            population,
        ),
        "too rare.*4 events": ("top ~ meals", chosen.assign(top=np.arange(len(chosen)) < 4), population),
        "in all .* rows": ("api00 ~ meals", chosen.assign(api00=7), population),
        "too few": ("api00 ~ meals + ell", chosen[::300][:4], population),
        "no figure for 'ell'": (
            "top ~ meals + ell",
            chosen,
            sb.Population.from_frame(schools.drop(columns="ell")),
        ),
        "'probability' has no values of 'ell'": (
            "top ~ ell",
            sb.stack(probability=schools[["meals"]], panel=chosen),
            None,
        ),
        "level in the population.*'H'": ("top ~ stype + ell", chosen[chosen.stype != "H"], population),
        "level in 'probability'.*'H'": (
            "top ~ stype",
            sb.stack(probability=schools, panel=chosen[chosen.stype != "H"]),
            None,
        ),
        "must contain the sample": ("top ~ meals", chosen, sb.Population.from_frame(schools[:100])),
        "cannot contain.*'awards'": (
            "top ~ awards",
            chosen,
            sb.Population.from_margins({"awards": 0.1}, size=2500),
        ),
        "Nothing is known": ("top ~ meals", chosen, None),
    }
    for message, arguments in cases.items():
        with pytest.raises(sb.DataError, match=message):
            fit(*arguments)


def test_settings_that_make_no_sense(people):
    cases = {
        "no covariates": ("y ~ 1", people, {}),
        "intercept": ("y ~ 0 + z0", people, {}),
        "needs an outcome": ("~ z0", people, {}),
        "family must be": ("y ~ z0", people, {"family": "poisson"}),
        "design would be ignored": ("y ~ z0", people.assign(w=2), {"design": sb.Design(weights="w")}),
        "one or the other": ("y ~ z0", sb.stack(probability=people, panel=people), {}),
        "constant in each group": ("y ~ z0", people, {"by": "z0"}),
        "Rename that column": ("y ~ z0", people.assign(term=1), {"by": "term"}),
        "limit is 1,000": ("y ~ z0", people, {"by": "z1"}),
    }
    for message, (formula, data, settings) in cases.items():
        with pytest.raises(ValueError, match=message):
            fit(formula, data, KNOWN, **settings)
