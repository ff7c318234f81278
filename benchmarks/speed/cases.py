"""The two kinds of benchmark, each of which yields rows of the table."""

import multiprocessing
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .measure import Timing, peak_bytes, show_seconds, time_call
from .peers import Data, Local, NotInstalled, Prepare, Python, R


class Row(NamedTuple):
    job: str
    peer: str = ""
    theirs: str = ""
    ours: str = ""
    ratio: str = ""
    target: str = ""
    result: str = ""


def _show(timing: Timing) -> str:
    rate = "" if timing.draws_per_second is None else f", {timing.draws_per_second:,.1f} ESS/s"
    return show_seconds(timing.seconds) + rate


@dataclass(frozen=True)
class Speed:
    """Our time against each peer's, on the frames that `data()` returns.

    `ours(**frames)` does the untimed work and returns the call to time. `target` is the least ratio of a
    peer's time to ours. `ess` reads the effective draws from our result; where the peer has one too,
    the ratio is of effective draws a second.
    """

    job: str
    data: Data
    ours: Prepare
    peers: Sequence[R | Python | Local] = ()
    target: float | None = None
    ess: Callable[[Any], float] | None = None

    def rows(self, with_peers: bool) -> Iterator[Row]:
        ours = time_call(self.ours(**self.data()), self.ess)
        row = Row(self.job, ours=_show(ours), target=f"{self.target:g}×" if self.target else "")
        if not (with_peers and self.peers):
            yield row
            return
        for peer in self.peers:
            try:
                name, theirs = peer.time(self.data)
            except NotInstalled as reason:
                yield row._replace(peer=peer.name, result=f"not run: {reason}")
                continue
            ratio = theirs.seconds / ours.seconds
            if ours.draws_per_second is not None and theirs.draws_per_second is not None:
                ratio = ours.draws_per_second / theirs.draws_per_second
            yield row._replace(
                peer=name,
                theirs=_show(theirs),
                ratio=f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×",
                result=("met" if ratio >= self.target else "missed") if self.target else "",
            )


def _peak_of(prepare: Prepare, path: Path) -> int:
    with path.open("rb") as file:
        frames = pickle.load(file)
    return peak_bytes(prepare(**frames))


@dataclass(frozen=True)
class Memory:
    """Peak memory of a call beyond its frames, against a limit in GB (10⁹ bytes).

    The frames are built here and read by a fresh process, so that the call cannot reuse memory that
    building them freed. `ours` is as in `Speed`, and must be a function at the top level of its module.
    """

    job: str
    data: Data
    ours: Prepare
    limit: float

    def rows(self, with_peers: bool) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "frames.pickle")
            with path.open("wb") as file:
                pickle.dump(self.data(), file, protocol=5)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                peak = fresh.submit(_peak_of, self.ours, path).result() / 1e9
        result = "met" if peak <= self.limit else "missed"
        yield Row(self.job, ours=f"{peak:.2f} GB", target=f"{self.limit:g} GB", result=result)
