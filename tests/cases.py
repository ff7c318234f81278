"""One small simulated job for every estimator, shared by the contract and input tests."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import surveyblend as sb

RIGHT = "x + age + female + region"
WEIGHTED = sb.Design(weights="weight")


def people(rng, n, lean):
    frame = pd.DataFrame(
        {
            "x": rng.normal(3 + lean, 1, n).round(3),
            "age": rng.integers(18, 90, n),
            "female": rng.integers(0, 2, n),
            "region": rng.choice(["East", "North", "West"], n, p=[0.4 + lean / 2, 0.3, 0.3 - lean / 2]),
        }
    )
    frame["z"] = (frame.x + rng.normal(lean, 1, n)).round(3)
    frame["y"] = (5 + frame.x + frame.z + frame.age / 30 - frame.female + rng.normal(size=n)).round(3)
    return frame


def samples(seed=0):
    rng = np.random.default_rng(seed)
    survey, panel = people(rng, 150, 0.0), people(rng, 400, 0.2)
    return survey.assign(weight=rng.uniform(50, 150, 150).round(1)), panel.assign(vendor=np.arange(400) % 2)


def blended(survey, panel):
    return sb.stack(probability=survey, panel=panel)


def vendors(survey, panel):
    data = blended(survey, panel)
    return data.assign(source=data.source.astype(str) + data.vendor.map({0: " a", 1: " b"}).fillna(""))


def files(survey, panel):
    data = blended(survey, panel)
    first = data.source == "probability"
    return data.assign(z=data.z.mask(first), y=data.y.where(first))


def alone(survey, panel):
    return survey


class Case(NamedTuple):
    name: str
    formula: str = "y ~ {right}"
    arrange: object = blended
    settings: dict | None = None
    reads_panel: bool = True

    @property
    def has_terms(self):
        return "{right}" in self.formula

    def make(self, right=RIGHT, **settings):
        settings = {"design": WEIGHTED, "draws": 200, "random_state": 0, **(self.settings or {}), **settings}
        return getattr(sb, self.name)(self.formula.format(right=right), **settings)

    def fit(self, survey, panel, right=RIGHT, **settings):
        return self.make(right, **settings).fit(self.arrange(survey, panel))


CASES = {
    case.name: case
    for case in (
        Case("SurveyRegression", reads_panel=False),
        Case("BlendedRegression"),
        Case("VendorAverage", arrange=vendors),
        Case("ProxyPatternMixture"),
        Case("PatternMixtureRegression", settings={"auxiliary": "z"}),
        Case("BayesianMatching", "y + z ~ {right}", files),
        Case("RegressionMatching", "y + z ~ {right}", files),
        Case("HotDeck", "y + z ~ {right}", files, {"ties": "average"}),
        Case("WeightedBivariate", "y + x ~ 1", alone, {"design": None}, reads_panel=False),
        Case("SurveyMean", "y + x ~ 1", reads_panel=False),
        Case("Calibration"),
        Case("PropensityWeighting"),
        Case("MassImputation"),
        Case("DoublyRobust"),
        Case("BlendedMean"),
    )
}


@cache
def clean_fit(name):
    return CASES[name].fit(*samples())


def each(applies=lambda case: True):
    """Run a test for every estimator to which it applies."""
    chosen = {name: case for name, case in CASES.items() if applies(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=list(chosen))
