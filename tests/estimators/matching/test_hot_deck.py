import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import surveyblend as sb
from tests.oracles.matching import normal_files, reference

R, PEOPLE = reference()
FILES = sb.stack(a=PEOPLE[:150].drop(columns=["hdl", "health"]), b=PEOPLE[150:400].drop(columns="systolic"))
MEASURED = "hdl ~ age + bmi + waist"
WEIGHTED = sb.Design(weights="w")


@pytest.mark.parametrize(
    ("name", "formula", "settings"),
    [
        ("gower", "hdl ~ age + bmi + race + education", {}),
        ("manhattan", MEASURED, {"distance": "manhattan", "classes": ["female", "married"]}),
        ("euclidean", MEASURED, {"distance": "euclidean"}),
        ("mahalanobis", MEASURED, {"distance": "mahalanobis"}),
        ("rank", "hdl ~ bmi", {"method": "rank"}),
    ],
)
def test_distances_equal_statmatch(name, formula, settings):
    deck = sb.HotDeck(formula, random_state=0, **settings).fit(FILES)
    assert_allclose(deck.matches_["distance"], R[name], atol=1e-9)
    assert_allclose(deck.transform(FILES)["hdl"][:150], FILES["hdl"].iloc[deck.matches_["donor"]])


def test_weighted_ranks_are_statmatchs_but_the_covering_donor_serves():
    """StatMatch takes the nearest percentile, which is the covering donor's about half the time."""
    deck = sb.HotDeck("hdl ~ bmi", method="rank", classes="female", design=WEIGHTED).fit(FILES)
    share = FILES.groupby(["source", "female"]).apply(
        lambda d: d["bmi"].map(d.groupby("bmi")["w"].sum().cumsum() / d["w"].sum())
    )
    share = share.droplevel([0, 1]).sort_index().to_numpy()
    gaps = np.where(FILES["female"][:150].to_numpy()[:, None] == FILES["female"][150:].to_numpy(), 0, 9)
    gaps = gaps + share[150:] - share[:150, None]
    assert_allclose(np.abs(gaps).min(axis=1), R["weighted_rank"], atol=1e-9)
    assert_allclose(deck.matches_["distance"], np.where(gaps > -1e-9, gaps, 9).min(axis=1), atol=1e-9)


@pytest.mark.parametrize(
    "settings", [{}, {"method": "random"}, {"method": "rank"}, {"ties": "average"}, None]
)
def test_weights_undo_an_oversample_of_donors(settings):
    rng = np.random.default_rng(0)
    x = rng.normal(size=100_000)
    people = pd.DataFrame({"x": x, "y": x + rng.normal(size=len(x)), "z": x + rng.normal(size=len(x))})
    chance = np.where(people["z"] > 0, 0.4, 0.1)
    donors = people.assign(w=1 / chance)[rng.random(len(x)) < chance]
    data = sb.stack(a=people[:20_000].drop(columns="z"), b=donors.drop(columns="y"))
    if settings is None:
        model = sb.BayesianMatching("y + z ~ x", partial_correlation=0, design=WEIGHTED, random_state=0)
        fused = sum(file[["z"]] for file in model.fit(data).impute(5, method="pmm")) / 5
    else:
        deck = sb.HotDeck("z ~ x", design=WEIGHTED, random_state=0, **settings)
        fused = deck.fit_transform(data)
        assert np.mean([file["z"][:20_000] for file in deck.impute(3)]) == pytest.approx(0, abs=0.04)
    assert fused["z"][:20_000].mean() == pytest.approx(0, abs=0.04)  # the nearest donors' is 0.3


def test_gaps_in_one_outcome_do_not_bias_another():
    rng = np.random.default_rng(0)
    u = rng.normal(size=4000)
    v = np.where((u > 0) & (rng.random(4000) < 0.5), np.nan, 2 * u)
    donors = pd.DataFrame({"x": rng.integers(3, size=4000), "u": u, "v": v})
    data = sb.stack(a=donors[["x"]], b=donors)
    deck = sb.HotDeck("v + u ~ x", random_state=0).fit(data)
    for fused in (deck.transform(data), *deck.impute(1), deck.transform(donors[["x"]][::-1])):
        assert fused["u"][:4000].mean() == pytest.approx(0, abs=0.07)  # complete donors' is -0.27
        assert (fused["v"] == 2 * fused["u"])[:4000].mean() == pytest.approx(0.75, abs=0.04)
    with pytest.raises(sb.DataError, match="missing in different rows"):
        deck.set_params(max_uses=3).fit(data)


@pytest.mark.parametrize(("name", "uses"), [("once", 1), ("twice", 2)])
def test_constrained_total_equals_statmatch(name, uses):
    deck = sb.HotDeck(MEASURED, distance="euclidean", max_uses=uses, random_state=0).fit(FILES)
    assert_allclose(deck.matches_["distance"].sum(), R[name])
    assert deck.reuse().index.max() == uses
    assert deck.reuse().sum().tolist() == [250, 150]


def test_a_files_outcomes_come_from_one_donor_and_keep_their_types():
    data = FILES.assign(day=pd.to_datetime(FILES["hdl"], unit="D"), code=FILES["hdl"].astype("Int64"))
    data.index = [7] * len(data)
    deck = sb.HotDeck("hdl + health + day + code + systolic ~ age + race", random_state=0).fit(data)
    fused, given = deck.transform(data), ["hdl", "health", "day", "code"]
    assert fused.dtypes.equals(data.dtypes)
    assert_frame_equal(fused.where(data.notna().to_numpy()), data)
    for names, pairs in deck.matches_.groupby("outcomes"):
        columns = names.split(" + ")
        assert columns in (given, ["systolic"])
        assert_frame_equal(fused[columns].iloc[pairs["recipient"]], data[columns].iloc[pairs["donor"]])
    assert deck.summary().filter(like="health[", axis=0)["estimate"].sum() == pytest.approx(1)


def test_a_partly_known_row_keeps_what_it_has():
    data = pd.DataFrame({"x": [0, 1, 5], "u": [10, 11, 12], "v": ["p", None, "q"]})
    assert sb.HotDeck("u + v ~ x").fit_transform(data).loc[1].tolist() == [1, 11, "p"]


def tied(recipients=1):
    donors = pd.DataFrame({"x": [0.1, 0.5, 0.5, 0.3, 0.9], "z": [1.0, 2, 6, 50, 99], "w": [1, 1, 2, 0, 1]})
    return sb.stack(a=pd.DataFrame({"x": [0.3] * recipients}), b=donors)


def test_ties_are_averaged_or_drawn_by_weight():
    assert sb.HotDeck("z ~ x", ties="average").fit_transform(tied().drop(index=4))["z"][0] == pytest.approx(3)
    averaged = sb.HotDeck("z ~ x", ties="average", design=WEIGHTED).fit_transform(tied())
    assert averaged["z"][0] == pytest.approx(15 / 4)
    drawn = sb.HotDeck("z ~ x", design=WEIGHTED, random_state=0).fit_transform(tied(8000))["z"][:8000]
    assert_allclose(drawn.value_counts(normalize=True).sort_index(), [0.25, 0.25, 0.5], atol=0.02)


def test_random_method_draws_among_the_k_nearest():
    data = sb.stack(a=pd.DataFrame({"x": [0.0] * 300}), b=pd.DataFrame({"x": range(9), "z": range(9)}))
    fused = sb.HotDeck("z ~ x", method="random", k=3, random_state=0).fit_transform(data)
    assert set(fused["z"][:300]) == {0, 1, 2}


def test_classes_alone_give_a_random_hot_deck():
    pairs = sb.HotDeck("hdl ~ 1", classes=["race", "female"], random_state=0).fit(FILES).matches_
    classes = FILES[["race", "female"]].to_numpy()
    assert (classes[pairs["recipient"]] == classes[pairs["donor"]]).all()
    assert pairs["donor"].nunique() > 90


@pytest.mark.parametrize("settings", [{}, {"distance": "mahalanobis"}, {"classes": "female"}])
def test_row_order_units_and_weight_scale_do_not_matter(settings):
    deck = sb.HotDeck("hdl ~ age + bmi + race", ties="average", design=WEIGHTED, **settings)
    before, summary = deck.fit_transform(FILES)["hdl"], deck.summary()
    other = FILES.assign(bmi=FILES["bmi"] * 0.7 + 3, w=FILES["w"] * np.where(FILES["source"] == "a", 1, 90))
    assert_allclose(deck.fit_transform(other.sample(frac=1, random_state=1))["hdl"].sort_index(), before)
    assert_allclose(deck.summary(), summary)


@pytest.mark.parametrize("settings", [{"classes": "female"}, {"distance": "mahalanobis"}, {"max_uses": 1}])
def test_new_rows_are_matched_as_the_fitted_ones(settings):
    deck = sb.HotDeck("hdl + health ~ log(bmi) + waist + race", random_state=0, **settings).fit(FILES)
    new = PEOPLE.loc[PEOPLE.index[160:170], ["bmi", "waist", "race", "female"]]
    assert_frame_equal(deck.transform(new)[["hdl", "health"]], FILES[["hdl", "health"]][160:170])


def test_a_level_that_no_donor_has_is_a_mismatch_with_all():
    donors = pd.DataFrame({"x": [0.0, 1, 2], "g": ["p", "q", "q"], "z": [5, 6, 7]})
    assert sb.HotDeck("z ~ x + g").fit(donors).transform(pd.DataFrame({"x": [1.9], "g": ["r"]}))["z"][0] == 7


@pytest.mark.parametrize("settings", [{}, {"ties": "average"}, {"method": "random"}])
def test_standard_error_is_that_of_the_donors_when_x_says_nothing(settings):
    rng = np.random.default_rng(0)
    donors = pd.DataFrame({"x": rng.integers(0, 5, 2000), "z": rng.normal(size=2000)})
    data = sb.stack(a=pd.DataFrame({"x": rng.integers(0, 5, 60_000)}), b=donors)
    deck = sb.HotDeck("z ~ x", random_state=0, **settings).fit(data)
    assert_allclose(deck.summary()["sd"], donors["z"].sem(), rtol=0.05)


@pytest.mark.parametrize("method", ["nearest", "rank"])
def test_clustered_donors_pass_on_their_clusters_variance(method):
    rng = np.random.default_rng(0)
    effects, area = rng.normal(size=40), np.arange(4000) % 40
    donors = pd.DataFrame({"x": rng.random(4000), "z": effects[area], "area": area})
    data = sb.stack(a=pd.DataFrame({"x": rng.random(8000)}), b=donors)
    summary = (
        sb.HotDeck("z ~ x", method=method, design=sb.Design(psu="area"), random_state=0).fit(data).summary()
    )
    assert_allclose(summary[["sd", "df"]], [[effects.std(ddof=1) / 40**0.5, 39]], rtol=0.06)


def test_imputations_vary_as_the_donors_sample_does():
    data, _ = normal_files(np.random.default_rng(0), 1500, 300)
    deck = sb.HotDeck("z ~ x", random_state=0).fit(data)
    pooled = sb.pool(deck.impute(60), lambda file: (file["z"].mean(), file["z"].sem()))
    assert_allclose(pooled["sd"], deck.summary()["sd"], rtol=0.25)


def test_imputations_keep_the_cap_and_say_what_that_costs():
    with pytest.warns(UserWarning, match="too narrow"):
        files = (
            sb.HotDeck("z ~ x", max_uses=1).fit(normal_files(np.random.default_rng(0), 30, 40)[0]).impute(3)
        )
    assert all(file["z"][:30].is_unique for file in files)


def test_two_codes_are_shares_and_not_a_mean():
    summary = sb.HotDeck("z ~ x").fit(pd.DataFrame({"x": range(10), "z": [1] * 8 + [2] * 2})).summary()
    assert summary["estimate"].to_dict() == pytest.approx({"z[1]": 0.8, "z[2]": 0.2})


def test_numbers_saved_as_text_are_refused_unless_declared_categories():
    data = FILES.assign(hdl=FILES["hdl"].astype(object).mask(FILES.index == 200, "refused"))
    with pytest.raises(sb.DataError, match="'refused'"):
        sb.HotDeck("hdl ~ age").fit(data)
    assert sb.HotDeck("C(hdl) ~ age").fit_transform(data)["hdl"].notna().all()
    assert sb.HotDeck("C(w) ~ age").fit(FILES).summary().index.tolist() == [f"w[{k}]" for k in range(1, 6)]


def test_a_class_without_donors_is_named():
    data = FILES[(FILES["source"] == "a") | (FILES["race"] != "Asian")]
    with pytest.raises(sb.DataError, match=r"no donor of 'hdl' in the class 'race=Asian' \(\d+ rows of 'a'"):
        sb.HotDeck(MEASURED, classes="race").fit(data)
    deck = sb.HotDeck(MEASURED, classes="race").fit(FILES)
    with pytest.raises(sb.DataError, match="race=Pacific"):
        deck.transform(FILES[:3].assign(race="Pacific"))


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("systolic ~ age", {"max_uses": 1}, "max_uses=1: 150 donors for 250 recipients. Raise max_uses to 2"),
        ("systolic ~ age", {"max_uses": 1, "classes": "female"}, "too few donors .* class 'female="),
        ("health ~ age", {"ties": "average"}, "'health' must be numeric"),
        ("hdl ~ age * bmi", {}, "interaction"),
        (MEASURED, {"method": "rank"}, "one numeric"),
        ("hdl ~ age + I(2 * age)", {"distance": "mahalanobis"}, "collinear"),
        ("hdl ~ I(0 * age)", {}, "constant"),
        (MEASURED, {"k": 3}, "ignore k"),
        (MEASURED, {"method": "random", "max_uses": 2}, "ignore max_uses"),
        (MEASURED, {"ties": "average", "max_uses": 2}, "ignore ties"),
        ("hdl ~ bmi", {"method": "rank", "distance": "euclidean"}, "ignore distance"),
        (MEASURED, {"max_uses": 2, "design": WEIGHTED}, "ignore the unequal weights"),
        (MEASURED, {"max_uses": 0}, "max_uses must be"),
        (MEASURED, {"classes": "femal"}, "Did you mean 'female'"),
    ],
)
def test_refusals(formula, settings, message):
    with pytest.raises(ValueError, match=message):
        sb.HotDeck(formula, **settings).fit(FILES)


def test_a_heavy_donor_of_another_category_is_not_preferred():
    state = np.repeat(list("abcd"), 3)
    donors = pd.DataFrame({"state": state, "z": state, "w": np.repeat([1, 10, 1, 10], 3)})
    data = sb.stack(a=pd.DataFrame({"state": np.tile(state, 20)}), b=donors)
    fused = sb.HotDeck("z ~ state", design=WEIGHTED, random_state=0).fit_transform(data)
    assert (fused["z"].astype(str) == fused["state"].astype(str)).all()
