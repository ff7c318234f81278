import subprocess
import sys

import pytest

import surveyblend as sb
from tests.cases import CASES, samples

# Runs in a process of its own, which may grow by 1 GB once everything is loaded.
REFUSALS = """
import resource
import numpy as np
import pandas as pd
import surveyblend as sb
from tests.cases import CASES, samples

survey, panel = (pd.concat([frame] * 200, ignore_index=True) for frame in samples())
survey["id"], panel["id"] = ([f"n{k}" for k in frame.index] for frame in (survey, panel))
cases = [case for case in CASES.values() if case.has_terms and case.name != "HotDeck"]
jobs = [(case.make("x + id"), case.arrange(survey, panel)) for case in cases]
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + 2**30
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for model, data in jobs:
    try:
        model.fit(data)
    except sb.DataError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is set through /proc")
def test_an_identifier_as_a_factor_is_refused_within_a_memory_cap(pytestconfig):
    run = subprocess.run(
        [sys.executable, "-c", REFUSALS], capture_output=True, text=True, cwd=pytestconfig.rootpath
    )
    assert run.returncode == 0, run.stderr
    refusals = run.stdout.splitlines()
    assert len(refusals) == 12
    assert all("the limit is 2,000. 'id' alone gives" in refusal for refusal in refusals)


def test_pointwise_groups_are_built_only_when_cheap_or_asked_for(monkeypatch):
    model = CASES["BlendedRegression"].fit(*samples())
    assert model.idata_.log_likelihood["y"].shape == (4, 200, 150)
    monkeypatch.setattr("surveyblend.results.idata.UNASKED_ENTRIES", 1000)
    assert "log_likelihood" not in model.to_idata()
    assert "pointwise=True" in model.to_idata().posterior.attrs["omitted"]
    assert model.to_idata(pointwise=True).log_likelihood.equals(model.idata_.log_likelihood)
    monkeypatch.setattr("surveyblend.results.idata.MAX_ENTRIES", 2000)
    with pytest.raises(sb.DataError, match="limit is 2,000"):
        model.to_idata(pointwise=True)
