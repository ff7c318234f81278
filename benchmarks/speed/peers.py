"""The other side of a comparison: R code, code for the peers' own Python, or a function here."""

import functools
import json
import os
import subprocess
import tempfile
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

import pandas as pd

from . import measure
from .measure import Timing

Frames = dict[str, pd.DataFrame]
Data = Callable[[], Frames]
Prepare = Callable[..., Callable[[], Any]]

ABSENT = 77  # exit status of a peer's script that lacks a package

R_SCRIPT = Template("""
.packages_needed <- c($packages)
if (!all(vapply(.packages_needed, requireNamespace, TRUE, quietly = TRUE))) quit(status = $absent)
for (.name in .packages_needed) library(.name, character.only = TRUE)
for (.path in c($scripts)) source(.path)
for (.name in c($frames)) assign(.name, read.csv(paste0(.name, ".csv"), stringsAsFactors = TRUE))
set.seed(1)
$setup
invisible({$warmup})
.seconds <- .rates <- c()
while (sum(.seconds) < $budget && length(.seconds) < $most_runs) {
  .start <- Sys.time()
  result <- {$call}
  .elapsed <- as.numeric(Sys.time() - .start, units = "secs")
  .seconds <- c(.seconds, .elapsed)
  .rates <- c(.rates, {$ess} / .elapsed)
}
.version <- if (length(.packages_needed)) packageDescription(.packages_needed[1])$$Version else ""
writeLines(c(.version, median(.seconds), if (length(.rates)) median(.rates)), "timing.txt")
""")

PYTHON_SCRIPT = Template("""
import importlib.metadata, importlib.util, pathlib, runpy, sys
if not all(importlib.util.find_spec(name) for name in [$packages]):
    sys.exit($absent)
import pandas as pd
globals().update({name: pd.read_csv(f"{name}.csv") for name in [$frames]})
$setup
if __name__ == "__main__":
    _timing = runpy.run_path($measure)["time_call"](lambda: ($call), $ess, lambda: ($warmup))
    _lines = [importlib.metadata.version([$packages][0]), *(x for x in _timing if x is not None)]
    pathlib.Path("timing.txt").write_text("\\n".join(map(str, _lines)))
""")


class NotInstalled(Exception):
    """The peer cannot run here; the message says what is missing."""


def _variable(name: str) -> str:
    if name not in os.environ:
        raise NotInstalled(f"{name} is not set")
    return os.environ[name]


def _quoted(names: Any) -> str:
    return ", ".join(json.dumps(str(name), ensure_ascii=False) for name in names)


@dataclass(frozen=True)
class _Script:
    name: str
    call: str
    packages: tuple[str, ...] = ()
    setup: str = ""
    warmup: str = ""
    ess: str = ""

    def _run(self, program: str, template: Template, data: Data, **fields: str) -> tuple[str, Timing]:
        frames = data()
        script = template.substitute(
            fields,
            packages=_quoted(self.packages),
            frames=_quoted(frames),
            setup=textwrap.dedent(self.setup),
            call=self.call,
            warmup=self.warmup or self.call,
            absent=ABSENT,
            budget=measure.BUDGET,
            most_runs=measure.MOST_RUNS,
        )
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for label, frame in frames.items():
                frame.to_csv(folder / f"{label}.csv", index=False)
            (folder / "peer_script").write_text(script)
            done = subprocess.run([program, "peer_script"], cwd=folder, capture_output=True, text=True)
            if done.returncode == ABSENT:
                raise NotInstalled(f"needs {', '.join(self.packages)}")
            if done.returncode:
                raise RuntimeError(f"{self.name} failed:\n{done.stderr[-3000:]}")
            version, *numbers = (folder / "timing.txt").read_text().splitlines()
        return f"{self.name} {version}".strip(), Timing(*map(float, numbers))


@dataclass(frozen=True)
class R(_Script):
    """R code, run by `SURVEYBLEND_RSCRIPT`, in which each frame is a data.frame under its own name.

    `packages` are attached, and the first one's version is reported. `scripts` are sourced from
    `SURVEYBLEND_NISB_DIR`. `setup` is not timed; `call` is. `warmup` is a cheap stand-in for the untimed
    first call. `ess` gives the effective draws from `result`.
    """

    scripts: tuple[str, ...] = ()

    @functools.cache  # noqa: B019  (cases live as long as the process, and some share a peer)
    def time(self, data: Data) -> tuple[str, Timing]:
        scripts = _quoted(Path(_variable("SURVEYBLEND_NISB_DIR"), name).resolve() for name in self.scripts)
        return self._run(
            _variable("SURVEYBLEND_RSCRIPT"), R_SCRIPT, data, scripts=scripts, ess=self.ess or "NULL"
        )


@dataclass(frozen=True)
class Python(_Script):
    """Python code, run by `SURVEYBLEND_PEER_PYTHON`, in which each frame is a DataFrame under its own name.

    As `R`, but `setup` does its own imports, and `call`, `warmup` and `ess` are expressions.
    """

    @functools.cache  # noqa: B019
    def time(self, data: Data) -> tuple[str, Timing]:
        ess = f"lambda result: ({self.ess})" if self.ess else "None"
        program = _variable("SURVEYBLEND_PEER_PYTHON")
        return self._run(program, PYTHON_SCRIPT, data, measure=repr(measure.__file__), ess=ess)


@dataclass(frozen=True)
class Local:
    """A baseline in this process. `prepare(**frames)` returns the call to time."""

    name: str
    prepare: Prepare
    ess: Callable[[Any], float] | None = None

    def time(self, data: Data) -> tuple[str, Timing]:
        return self.name, measure.time_call(self.prepare(**data()), self.ess)
