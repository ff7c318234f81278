import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surveyblend as sb
from surveyblend.spec.data import Data
from surveyblend.spec.model import compile_model
from surveyblend.spec.targets import Targets

rng = np.random.default_rng(0)
EVERYONE = pd.DataFrame(
    {"a": rng.choice(["p", "q", "r"], 3000), "f": rng.integers(0, 2, 3000), "x": rng.integers(0, 9, 3000)}
)
SAMPLE = EVERYONE[rng.random(3000) < 0.1 + 0.2 * EVERYONE.f]
RIGHT = "a * f + x"
MATRIX = pd.DataFrame(formulaic.model_matrix(RIGHT, EVERYONE))
A = {"p": 0.5, "q": 0.3, "r": 0.2}


def read(population, right=RIGHT):
    data = Data(SAMPLE)
    model = compile_model(data, f"~ {right}")
    targets = Targets(population, model, data)
    targets.require_levels(model.samples["sample"], both_ways=True)
    return targets, targets.covariance(model.samples["sample"]), data.notes


@pytest.mark.parametrize(
    ("population", "exact"),
    [
        (sb.Population.from_frame(EVERYONE), True),
        (sb.Population.from_frame(EVERYONE.value_counts().reset_index(), "count"), True),
        (sb.Population.from_moments(MATRIX.mean(), MATRIX.cov(ddof=0).iloc[::-1], 3000), True),
        (sb.Population.from_totals(MATRIX.sum()), False),
        (
            sb.Population.from_margins(
                {("a", "f"): EVERYONE.value_counts(["a", "f"]), "x": MATRIX.x.mean()}, 3000
            ),
            False,
        ),
    ],
)
def test_every_form_gives_the_same_figures(population, exact):
    targets, covariance, notes = read(population)
    assert targets.size == 3000
    assert_allclose(targets.mean, MATRIX.mean())
    assert any("raked" in note for note in notes) != exact
    known = slice(None) if exact else [0, 1, 2, 3, 5, 6]  # raking fixes the covariances of a joint margin
    assert_allclose(covariance[known][:, known], MATRIX.cov(ddof=0).iloc[known, known], atol=1e-8)


@pytest.mark.parametrize("total", [0.999, 100])
def test_margins_are_rescaled(total):
    margins = {
        "a": {level.upper(): share * total for level, share in A.items()},
        "f": {True: 0.4, False: 0.6},
    }
    assert_allclose(read(sb.Population.from_margins(margins), "a + f")[0].mean, [1, 0.3, 0.2, 0.4])


def test_totals_of_a_full_set_of_dummies_give_the_size():
    assert read(sb.Population.from_totals({"a[p]": 50, "a[q]": 30, "a[r]": 20}), "0 + a")[
        0
    ].size == pytest.approx(100)


@pytest.mark.parametrize(
    ("make", "right", "message"),
    [
        (lambda: sb.Population.from_margins({"a": {"p": 0.5, "q": 0.3}}), "a", "sums to 0.8"),
        (lambda: sb.Population.from_margins({"a": A | {"r": 0.1, "s": 0.1}}), "a", r"lacks: 's' \(10% of"),
        (lambda: sb.Population.from_margins({"a": {"p": 0.5, "q": 0.5}}), "a", "population lacks: 'r'"),
        (lambda: sb.Population.from_margins({"a": A}), "a + f", "no figure for 'f'"),
        (lambda: sb.Population.from_margins({"a": A, "f": {0: 0.5, 1: 0.5}}), "a * f", "joint margin"),
        (
            lambda: sb.Population.from_totals({"Intercept": 9, "aq": 3, "a[T.r]": 3}),
            "a",
            r"no figure for 'a\[T.q",
        ),
        (lambda: sb.Population.from_totals({"x": 100}), "x", "size"),
        (lambda: sb.Population.from_frame(EVERYONE.assign(a=1)), "a", "'a' is numeric"),
        (
            lambda: sb.Population.from_moments({"x": 1, "f": 0.5}, [[1, 2], [2, 1]]),
            "x + f",
            "not a covariance",
        ),
    ],
)
def test_refusals(make, right, message):
    with pytest.raises(sb.DataError, match=message):
        read(make(), right)
