"""Data as users bring it, through every estimator: the clean result, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb
from tests.cases import RIGHT, clean_fit, each, samples

SHARED = ["estimate", "sd", "lower", "upper"]


def assert_same(model, expected):
    assert list(model.summary().index) == list(expected.summary().index)
    assert_allclose(model.summary()[SHARED], expected.summary()[SHARED], rtol=1e-5)


def from_csv(frame, path):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)))


def from_stata(frame, path):
    frame.astype({"region": "category", "age": "int8", "female": "int8"}).to_stata(path, write_index=False)
    return pd.read_stata(path)


def from_spss(frame, path):
    labels = dict(enumerate(sorted(set(frame.region)), start=1))
    coded = frame.assign(region=frame.region.map({label: code for code, label in labels.items()}))
    pyreadstat.write_sav(coded, str(path), variable_value_labels={"region": labels})
    return pd.read_spss(path)


def from_parquet(frame, path):
    frame.to_parquet(path)
    return pd.read_parquet(path, dtype_backend="pyarrow")


def from_polars(frame, path):
    return pl.from_pandas(frame).cast({"region": pl.Categorical, "female": pl.Boolean})


@each()
@pytest.mark.parametrize("read", [from_csv, from_stata, from_spss, from_parquet, from_polars])
def test_file_formats(case, read, tmp_path):
    survey, panel = (read(frame, tmp_path / f"{k}.dta") for k, frame in enumerate(samples()))
    model = case.fit(survey, panel)
    if (case.name, read) == ("HotDeck", from_stata):  # labels come ordered, which a distance must heed
        assert any("write C(region)" in note for note in model.notes_)
        model = case.fit(survey, panel, RIGHT.replace("region", "C(region)"))
    assert_same(model, clean_fit(case.name))


def misspelt(frame):
    return frame.assign(region=frame.region.mask(frame.index % 5 == 0, " " + frame.region.str.lower() + " "))


def unchanged(frame):
    return frame


HARMLESS = {
    "level order": (
        unchanged,
        lambda f: f.astype({"region": pd.CategoricalDtype(["West", "Nil", "North", "East"])}),
    ),
    "unused level": (lambda f: f.astype({"region": pd.CategoricalDtype(["Nil", "East", "North", "West"])}),)
    * 2,
    "spellings": (misspelt, misspelt),
    "truth values": (lambda f: f.astype({"female": bool}), lambda f: f.astype({"female": float})),
    "nullable dtypes": (pd.DataFrame.convert_dtypes, unchanged),
    "objects": (lambda f: f.astype(object),) * 2,
    "unused columns": (lambda f: f.assign(note=f.x.where(f.x > 5), id="a"), lambda f: f.assign(id=1)),
    "repeated index": (lambda f: f.set_axis([7] * len(f)),) * 2,
    "row order": (lambda f: f.sample(frac=1, random_state=1),) * 2,
    "column order": (lambda f: f.iloc[:, ::-1], unchanged),
}


@each()
@pytest.mark.parametrize("change", HARMLESS)
def test_harmless_changes(case, change):
    survey, panel = (edit(frame) for edit, frame in zip(HARMLESS[change], samples(), strict=True))
    model = case.fit(survey, panel)
    assert_same(model, clean_fit(case.name))
    if change == "spellings" and case.has_terms:
        assert any("' east '" in note for note in model.notes_)


@each(lambda case: case.reads_panel)
def test_samples_may_be_interleaved(case):
    data = case.arrange(*samples()).sample(frac=1, random_state=2)
    assert_same(case.make().fit(data), clean_fit(case.name))


@each(lambda case: case.make().design)
def test_the_scale_of_the_weights(case):
    survey, panel = samples()
    scaled = case.fit(survey.assign(weight=survey.weight * 1000), panel).summary()
    clean = clean_fit(case.name).summary()
    # The weights' sum is the population's size, of which the panel here is 3%; a few methods use that.
    uses_size = case.name in (
        "ProxyPatternMixture",
        "PatternMixtureRegression",
        "PropensityWeighting",
        "DoublyRobust",
    )
    assert (abs(scaled.estimate - clean.estimate) < (0.25 if uses_size else 1e-5) * clean.sd).all()
    assert_allclose(scaled.sd, clean.sd, rtol=0.1 if uses_size else 1e-5)


@each()
def test_units(case):
    survey, panel = (frame.assign(y=frame.y * 1024, x=frame.x / 4096) for frame in samples())
    scaled, clean = case.fit(survey, panel).summary(), clean_fit(case.name).summary()
    assert_allclose(scaled.estimate / scaled.sd, clean.estimate / clean.sd, rtol=1e-4)


@each(lambda case: case.has_terms)
def test_formulas_mean_what_they_do_in_r(case):
    plain = [frame.assign(sq=frame.age**2, root=np.sqrt(frame.x + 9)) for frame in samples()]
    odd = [frame.astype({"age": "int8"}).rename(columns={"x": "a.b"}) for frame in samples()]
    expected = case.fit(*plain, "sq + root + C(female)").summary()
    ours = case.fit(*odd, "I(age^2) + sqrt(a.b + 9) + factor(female)").summary()
    assert_allclose(ours[SHARED], expected[SHARED], rtol=1e-5)


@each(lambda case: case.has_terms and "y + z" not in case.formula)
def test_missing_values_are_dropped_and_counted(case):
    holed = [frame.assign(x=frame.x.mask(frame.index < 6)) for frame in samples()]
    right = "scale(x) + I(x > 3) + region"
    model, expected = case.fit(*holed, right), case.fit(*(frame[6:] for frame in samples()), right)
    assert_allclose(model.summary().estimate, expected.summary().estimate, rtol=2e-3)
    assert model.samples_.loc["probability", "dropped"] == 6
    assert any("'x' in 6" in note for note in model.notes_)


@each(lambda case: case.make().design)
def test_single_zero_weights(case):
    survey, panel = samples()
    table = case.fit(survey.assign(weight=survey.weight * (survey.index > 2)), panel).summary()
    expected = case.fit(survey[3:], panel).summary()
    assert (abs(table.estimate - expected.estimate) < 0.2 * expected.sd).all()


def both(edit):
    return lambda survey, panel: (edit(survey), edit(panel))


def in_survey(edit):
    return lambda survey, panel: (edit(survey), panel)


def stray(frame, value):
    return frame.assign(x=frame.x.astype(type(value)).mask(frame.index == 3, value))


REFUSED = {
    "decimal commas": (both(lambda f: f.assign(x=f.x.astype(str).str.replace(".", ","))), r"'x'.*'\d,\d+'"),
    "stray text": (both(lambda f: stray(f, "refused")), "'x'.*'refused'"),
    "infinity": (both(lambda f: stray(f, np.inf)), "'x' is (not finite|infinite)"),
    "empty sample": (in_survey(lambda f: f[:0]), "empty"),
    "empty column": (in_survey(lambda f: f.assign(x=np.nan)), "'x'"),
}
REFUSED_DESIGNS = {
    "negative weight": (in_survey(lambda f: f.assign(weight=f.weight - 60)), "'weight' is negative"),
    "missing weight": (in_survey(lambda f: f.assign(weight=f.weight.mask(f.x > 4))), "'weight' is missing"),
    "zero weights": (in_survey(lambda f: f.assign(weight=0)), "'weight' is zero"),
}


@each()
@pytest.mark.parametrize("fault", REFUSED)
def test_refused_data(case, fault):
    edit, message = REFUSED[fault]
    with pytest.raises(sb.DataError, match=message):
        case.fit(*edit(*samples()))


@each(lambda case: case.make().design)
@pytest.mark.parametrize("fault", REFUSED_DESIGNS)
def test_refused_weights(case, fault):
    edit, message = REFUSED_DESIGNS[fault]
    with pytest.raises(sb.DataError, match=message):
        case.fit(*edit(*samples()))


@each(lambda case: case.make().design)
def test_a_lonely_psu(case):
    survey, panel = samples()
    survey = survey.assign(stratum=np.where(survey.index < 4, "alone", "rest"), psu=survey.index // 4)
    columns = {"weights": "weight", "strata": "stratum", "psu": "psu"}
    with pytest.raises(sb.DataError, match=r"'alone'.*lonely_psu"):
        case.fit(survey, panel, design=sb.Design(**columns))
    assert (case.fit(survey, panel, design=sb.Design(**columns, lonely_psu="adjust")).summary().sd > 0).all()


@each(lambda case: case.make().design)
def test_replicate_weights_agree_with_their_psus(case):
    survey, panel = samples()
    survey["psu"] = survey.index // 3
    replicates = pd.DataFrame({f"r{k}": survey.weight * (survey.psu != k) * 50 / 49 for k in range(50)})
    design = sb.Design(weights="weight", replicates=list(replicates), replicate_type="jk1")
    jackknife = case.fit(survey.join(replicates), panel, design=design).summary()
    linearised = case.fit(survey, panel, design=sb.Design(weights="weight", psu="psu")).summary()
    assert (abs(jackknife.estimate - linearised.estimate) < 0.25 * linearised.sd).all()
    assert_allclose(jackknife.sd, linearised.sd, rtol=0.2)


@each(lambda case: case.has_terms)
@pytest.mark.parametrize(
    ("right", "error", "message"),
    [
        ("x + (1 | region)", sb.FormulaError, "random effects"),
        ("x + y", sb.FormulaError, "both sides"),
        ("x + regoin", sb.FormulaError, "Did you mean 'region'"),
        ("x + log(female)", sb.DataError, r"'log\(female\)' is not finite"),
        ("x + one", sb.DataError, "'one'"),
    ],
)
def test_refused_formulas(case, right, error, message):
    with pytest.raises(error, match=message):
        case.fit(*(frame.assign(one=1) for frame in samples()), right)


@each(lambda case: case.has_terms and case.name != "HotDeck")  # distances need no model matrix
@pytest.mark.parametrize(
    ("right", "rows", "message"),
    [
        ("x + twice", None, "'twice'"),
        ("poly(x, 4) + age + female", 5, "rows"),
        ("x + id", None, "rows|level"),
    ],
)
def test_models_that_the_rows_cannot_support(case, right, rows, message):
    frames = [
        frame.assign(twice=2 * frame.x, id=[f"n{k}" for k in frame.index])[:rows] for frame in samples()
    ]
    with pytest.raises(sb.DataError, match=message):
        case.fit(*frames, right)


@each(lambda case: case.has_terms)
def test_text_in_one_sample_and_numbers_in_another(case):
    survey, panel = samples()
    with pytest.raises(
        sb.DataError, match=r"'female' is text or categorical in 'panel.*numeric in 'probability'"
    ):
        case.fit(survey, panel.astype({"female": "category"}))


@each(lambda case: case.has_terms and case.reads_panel and case.name not in ("BlendedRegression", "HotDeck"))
def test_a_level_that_the_panel_lacks(case):
    survey, panel = samples()
    with pytest.raises(sb.DataError, match="West"):
        case.fit(survey, panel[panel.region != "West"])


@each(lambda case: case.has_terms and case.name != "PatternMixtureRegression" and "y + z" not in case.formula)
def test_a_dot_leaves_out_the_source_and_the_design(case):
    data = case.arrange(*samples())[["y", *RIGHT.split(" + "), "weight", "source"]]
    assert_same(case.make(".").fit(data), clean_fit(case.name))


@each(
    lambda case: (
        case.name not in ("PatternMixtureRegression", "WeightedBivariate") and "z" not in case.formula
    )
)
@pytest.mark.parametrize("codes", [(1, 2), ("no", "yes")])
def test_the_event_of_a_binary_outcome_is_stated(case, codes):
    binary = {"family": "binomial"} if "family" in case.make().get_params() else {}
    noisy = [frame.assign(y=frame.y + 9 * (frame.index % 3 == 0) > 16) for frame in samples()]
    model = case.fit(*(frame.assign(y=np.where(frame.y, codes[1], codes[0])) for frame in noisy), **binary)
    assert_allclose(model.summary().estimate, case.fit(*noisy, **binary).summary().estimate)
    assert any(f"is {codes[1]!r}" in note for note in model.notes_)


@each(lambda case: "family" in case.make().get_params())
def test_separation_gives_finite_estimates_or_names_the_term(case):
    frames = [frame.assign(y=frame.female * (frame.index % 3 > 0)) for frame in samples()]
    try:
        table, refusal = case.fit(*frames, family="binomial").summary(), None
    except sb.DataError as error:
        table, refusal = None, str(error)
    assert "'female'" in refusal if refusal else (table[["estimate", "sd"]].abs() < 50).all(axis=None)
