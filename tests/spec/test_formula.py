import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb
from surveyblend.spec.data import Data
from surveyblend.spec.model import compile_model, encode_new

rng = np.random.default_rng(0)
N = 200
FRAME = pd.DataFrame(
    {
        "y": rng.normal(size=N),
        "x": rng.uniform(1, 5, N),
        "z": rng.normal(size=N),
        "k": rng.integers(1, 4, N),
        "a": rng.choice(["p", "q", "r"], N),
        "b": rng.choice(["u", "v"], N),
    }
)


def matrix(formula, frame=FRAME):
    model = compile_model(Data(frame), formula, offset=True)
    return pd.DataFrame(model.samples["sample"].X.dense(), columns=model.terms)


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "0 + a + b",
        "a * b * x",
        "a:b",
        "x:a + z:x",
        "a / x",
        "(a + b + z)**2",
        "C(k) * a",
        "C(a, contr.sum) * b",
        "C(a, contr.helmert) + C(k, contr.poly)",
        "C(a, contr.treatment('q'))",
        "C(a, levels=['r', 'q', 'p'])",
        "poly(x, 3):b + scale(z)",
        "bs(x, df=5) + center(z) + np.log(x)",
    ],
)
def test_matrix_equals_that_of_formulaic(right):
    expected, ours = formulaic.model_matrix(right, FRAME), matrix(f"y ~ {right}")
    assert sorted(ours) == sorted(expected)
    assert_allclose(ours[list(expected)], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("I(x^2 + 1)", FRAME.x**2 + 1),
        ("I(-k^2)", -(FRAME.k**2)),
        ("sqrt(x)", np.sqrt(FRAME.x)),
        ("log(x, 2)", np.log2(FRAME.x)),
        ("I(x > 3 & b == 'u')", (FRAME.x > 3) & (FRAME.b == "u")),
        ("I(!(x > 3) | k %in% c(1, 2))", (FRAME.x <= 3) | (FRAME.k < 3)),
        ("I(b == 'U')", FRAME.b == "u"),
        ("ifelse(z > 0, x, 0)", FRAME.x * (FRAME.z > 0)),
        ("I(k %% 2)", FRAME.k % 2),
        ("I((x > 3) + (z > 0))", 1 * (FRAME.x > 3) + 1 * (FRAME.z > 0)),
        ("as.factor(k == 2)", FRAME.k == 2),
        ("relevel(b, ref='v')", FRAME.b == "u"),
        ("cut(x, c(0, 2, Inf))", FRAME.x > 2),
    ],
)
def test_code_means_what_it_does_in_r(code, expected):
    assert_allclose(matrix(f"y ~ {code}").iloc[:, 1], expected)


@pytest.mark.parametrize("name", ["a.b", "class", "log", "`größe in cm`"])
def test_awkward_names(name):
    frame = FRAME.rename(columns={"x": name.strip("`")})
    assert_allclose(matrix(f"y ~ {name} + log({name})", frame), matrix("y ~ x + log(x)"))


def test_small_integers_do_not_overflow():
    frame = pd.DataFrame({"y": 0.0, "age": np.arange(20, 90, dtype=np.int8)})
    frame["twin"] = frame.age
    assert_allclose(matrix("y ~ 0 + I(age**2) + age:twin", frame).T, [np.arange(20, 90) ** 2] * 2)


def test_dot_leaves_out_the_source_and_the_design():
    data = Data(sb.stack(probability=FRAME, panel=FRAME), sb.Design(weights="x", strata="a"))
    assert compile_model(data, "y ~ . - k").terms == ("Intercept", "z", "b[T.v]")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + (1 | a)", "random effects"),
        ("y ~ y + x", "both sides"),
        ("log(y) ~ y", "both sides"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ log(N)", "'N', which is not a column"),
        ("y ~ I(x * id)", "'id', which is not a column"),
        ("y ~ . - kk", "Did you mean 'k'"),
        ("y ~ sqr(x)", "Did you mean 'sqrt'"),
        ("y - z ~ x", r"I\(\.\.\.\)"),
        ("y ~ 2:x", "not a term"),
        ("y ~ x +", "cannot be parsed"),
        ("y ~ log(x", "cannot be parsed"),
        ("y + x", "needs one '~'"),
        ("y ~ 0", "no terms"),
        ("y + z ~ x", "one outcome"),
        ("y ~ I(a == 'pp')", "no level 'pp'"),
        ("y ~ I(k == '1')", "with text"),
        ("y ~ log(a)", "cannot be computed"),
        ("y ~ x + offset(z)", "ignore the offset"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(sb.FormulaError, match=message):
        compile_model(Data(FRAME), formula, "gaussian")


@pytest.mark.parametrize("term", ["scale(x)", "I(x > 3)", "C(x > 3)"])
def test_missing_values_are_dropped_before_any_transform(term):
    holed = FRAME.assign(x=FRAME.x.mask(FRAME.index < 7))
    assert_allclose(matrix(f"y ~ {term}", holed), matrix(f"y ~ {term}", FRAME[7:]))


def test_new_rows_get_the_fitted_encoding():
    model = compile_model(Data(FRAME), "y ~ scale(x) + poly(z, 2) + relevel(a, 'r') * C(k) + I(b == 'v')")
    new = FRAME[5:6].assign(a=lambda frame: frame.a.str.upper(), k=lambda frame: frame.k * 1.0)
    assert_allclose(encode_new(model.encoder, new).X.dense(), model.samples["sample"].X.dense()[5:6])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"a": "s"}, "lacks: 's'"), ({"a": 1}, "'a' is numeric"), ({"x": "1"}, "'x' is text")],
)
def test_new_rows_are_never_encoded_as_the_baseline(change, message):
    encoder = compile_model(Data(FRAME), "y ~ x + a").encoder
    with pytest.raises(sb.DataError, match=message):
        encode_new(encoder, FRAME.assign(**change))


def test_a_large_matrix_is_built_in_blocks(monkeypatch):
    expected = matrix("y ~ a * x + b").to_numpy()
    monkeypatch.setattr("surveyblend.core.matrix.KEPT_ENTRIES", 0)
    frame = pd.concat([FRAME] * 200)
    X = compile_model(Data(frame), "y ~ a * x + b").samples["sample"].X
    frame.iloc[:, 1] = 0.0  # the matrix holds views of the columns, which this must not reach
    assert len(list(X.blocks())) > 1
    assert_allclose(X.gram(), 200 * expected.T @ expected)
    assert_allclose(X.take(np.arange(200) + 400 * np.arange(200) % 40_000).dense(), expected)


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ("pmax(a, b, k)", 3),
        ("I(k %/% 2 * 2)", 2),
        ("I(2 * (k %% 2))", 2),
        ("I(2 * k %% 2)", "Add brackets"),
        ("I(a + b %in% c(1, 2))", "Add brackets"),
        ("I(answer == 1)", "has no level 1"),
        ("I(answer %in% c(1, 2))", "has no level 1"),
    ],
)
def test_an_expression_has_rs_value_or_is_refused(outcome, expected):
    frame = pd.DataFrame({"a": 1, "b": 2, "k": 3, "answer": ["Yes", "No"]})
    model = sb.SurveyMean(f"{outcome} ~ 1")
    if isinstance(expected, str):
        with pytest.raises(sb.FormulaError, match=expected):
            model.fit(frame)
    else:
        assert model.fit(frame).summary()["estimate"].item() == expected
