"""Print Markdown tables of the processor time of each public method, by the shape and size of the data.

Each job runs in a process of its own: once untimed at the smallest size, then once at each size. A call
that passes the time limit is stopped. "Growth" is the rise in time between the two largest sizes over
the rise in rows, so 1 is linear. "Memory" is the peak beyond the frames at the largest size. Needs Linux.
"""

import argparse
import multiprocessing
import signal
import statistics
import subprocess
import sys
import time
from functools import partial

import matplotlib

import surveyblend as sb
from benchmarks.speed.measure import peak_bytes, show_seconds

from .jobs import JOBS
from .shapes import SHAPES, Workload

IMPORTS = ["import surveyblend", "from surveyblend import BlendedRegression"]


def import_seconds(statement):
    timed = f"import time; start = time.process_time(); {statement}; print(time.process_time() - start)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(3))


def run_calls(job, calls, workload, limit):
    """Yield each call's name with its seconds and bytes, or with its error. A failed start ends the job."""
    results, seconds = [], []

    def timed(call, model):
        start = time.process_time()
        results.append(call(model, workload))
        seconds.append(time.process_time() - start)

    for name, call in {job.first: lambda _, w: job.start(w), **calls}.items():
        model = results[0] if results else None
        signal.setitimer(signal.ITIMER_REAL, limit)  # unhandled, so that it ends compiled code too
        try:
            peak = peak_bytes(partial(timed, call, model))
        except Exception as error:
            yield name, f"{type(error).__name__}: {error}"
            if not results:
                return
        else:
            yield name, (seconds[-1], peak)
        del results[1:]


def work(job, calls, workloads, limit, pipe):
    list(run_calls(job, calls, workloads[min(workloads)], limit))
    for rows, workload in workloads.items():
        for name, outcome in run_calls(job, calls, workload, limit):
            pipe.send(((name, rows), outcome))


def measure(job, calls, workloads, limit):
    """Map (call, rows) to (seconds, bytes) or to what happened instead."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=work, args=(job, calls, workloads, limit, sender))
    process.start()
    sender.close()
    order = [(name, rows) for rows in workloads for name in [job.first, *calls]]
    outcomes = {}
    try:
        while True:
            outcomes.update([receiver.recv()])
    except EOFError:
        process.join()
    if process.exitcode:
        stopped = order[max(map(order.index, outcomes), default=-1) + 1]
        outcomes[stopped] = None if process.exitcode == -signal.SIGALRM else f"exit status {process.exitcode}"
        rest = {
            k: call for k, call in calls.items() if k != stopped[0] and (k, max(workloads)) not in outcomes
        }
        if rest and stopped[0] != job.first:
            return measure(job, rest, workloads, limit) | outcomes
    return outcomes


def cells(name, outcomes, sizes, limit):
    """One call's times, growth and memory."""
    found = [outcomes.get((name, rows), ()) for rows in sizes]
    words = {type(None): f"over {limit:g} s", str: "error", tuple: "not reached"}
    timed = [isinstance(outcome, tuple) and outcome for outcome in found]
    times = [
        show_seconds(t[0]) if t else words[type(outcome)] for t, outcome in zip(timed, found, strict=True)
    ]
    growth = ""
    if len(sizes) > 1 and all(timed[-2:]):
        growth = f"{timed[-1][0] / timed[-2][0] * sizes[-2] / sizes[-1]:.2f}"
    return [*times, growth, f"{timed[-1][1] / 1e6:,.0f} MB" if timed[-1] else ""]


def print_shape(key, jobs, sizes, limit):
    shape = SHAPES[key]
    sizes = sorted(rows for rows in sizes if rows >= shape.least_rows)
    if not sizes:
        return
    workloads = {rows: Workload(shape, rows) for rows in sizes}
    print(
        f"\n### {shape.title}\n\n| Job | Call |", *(f"{rows:,} rows |" for rows in sizes), "Growth | Memory |"
    )
    print("|---|---|" + "--:|" * (len(sizes) + 2), flush=True)
    errors = []
    for title, job in jobs.items():
        calls = job.calls | (job.extras if key == next(iter(SHAPES)) else {})
        outcomes = measure(job, calls, workloads, limit)
        for name in [job.first, *calls]:
            print(
                "|", " | ".join([title, f"`{name}`", *cells(name, outcomes, sizes, limit)]), "|", flush=True
            )
        errors += [
            f"- {title}, `{n}`, {rows:,} rows: {e}" for (n, rows), e in outcomes.items() if isinstance(e, str)
        ]
    if errors:
        print("", *errors, sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("names", nargs="*", help="only jobs whose name contains one of these")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 10_000, 1_000_000])
    parser.add_argument(
        "--limit", type=float, default=10, help="wall seconds allowed for one call (default 10)"
    )
    args = parser.parse_args()
    jobs = {
        k: job for k, job in JOBS.items() if any(name.lower() in k.lower() for name in args.names or [""])
    }
    if not jobs:
        parser.error(f"no job matches; the jobs are {'; '.join(JOBS)}")

    if not args.names:
        print("### Import\n\n| Statement | Time |\n|---|--:|")
        for statement in IMPORTS:
            print(f"| `{statement}` | {show_seconds(import_seconds(statement))} |", flush=True)
    matplotlib.use("agg")
    _ = sb.SurveyMean("api00 ~ 1").fit(sb.datasets.load_schools()).idata_  # slow imports, once for all jobs
    for key in args.shapes:
        print_shape(key, jobs, args.rows, args.limit)


if __name__ == "__main__":
    main()
