"""Time and peak memory of a call. Standard library only, since the peers' Python runs it too."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

BUDGET = 1.0  # seconds after which a call is not repeated again
MOST_RUNS = 50


class Timing(NamedTuple):
    """Median seconds of a call and, for a sampler, its median effective draws a second."""

    seconds: float
    draws_per_second: float | None = None


def time_call(
    call: Callable[[], Any],
    ess: Callable[[Any], float] | None = None,
    warmup: Callable[[], Any] | None = None,
) -> Timing:
    """Call once untimed, then repeatedly by the wall clock. `ess` reads each result off the clock."""
    (warmup or call)()
    seconds: list[float] = []
    rates: list[float] = []
    while sum(seconds) < BUDGET and len(seconds) < MOST_RUNS:
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
        if ess:
            rates.append(float(ess(result)) / seconds[-1])
    return Timing(statistics.median(seconds), statistics.median(rates) if rates else None)


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0])


def peak_bytes(call: Callable[[], Any]) -> int:
    """How far the process's resident memory rises during a call. Needs Linux and glibc."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status_bytes("VmRSS")
    call()
    return _status_bytes("VmHWM") - before


def show_seconds(seconds: float) -> str:
    """Three digits, in the unit that suits."""
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
