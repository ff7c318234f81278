"""The examples in the manual run, its links lead somewhere, and its reference is current."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from docs.make_reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), namespace)
    plt.close("all")
    assert "sb" in namespace, "a page's examples stand alone, so they import the package"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(
        r"(?<!\w\])\]\((?!http)([\w./-]+\.\w+|[\w./-]+/)(?:#[\w-]+)?\)", page.read_text("utf-8")
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current():
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == reference(), (
        "run: python docs/make_reference.py"
    )
