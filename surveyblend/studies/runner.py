"""Run a study's replications on joblib, with progress, saved work and recovery from a lost worker."""

from collections.abc import Generator
from concurrent.futures import BrokenExecutor
from contextlib import closing

from joblib import Parallel, delayed
from tqdm import tqdm

from surveyblend.studies.checkpoint import Checkpoint
from surveyblend.studies.records import Replication
from surveyblend.studies.study import Study

ATTEMPTS = 3
"""Pools of workers that may die in a row, with nothing finished, before the study stops."""

RECHECKED = 3
"""Fewest saved replications that run again on resuming. Every saved scenario gives at least one."""


def run(
    study: Study, replications: int, n_jobs: int | None, checkpoint: Checkpoint | None, progress: bool
) -> list[Replication]:
    """Run the replications that the checkpoint lacks, and return them all."""
    description = study.describe() if checkpoint else {}
    done: dict[tuple[int, int], Replication] = {}
    if checkpoint:
        checkpoint.check_settings(description)
        done = {one[:2]: one for one in checkpoint.replications}
        # Functions cannot be compared across processes and Python versions, but their results can.
        firsts = {scenario: (scenario, number) for scenario, number in sorted(done, reverse=True)}
        for one in list(_results(study, sorted({*firsts.values(), *sorted(done)[:RECHECKED]}), n_jobs)):
            checkpoint.check_result(done[one[:2]], one)

    # Scenarios take turns, so that an unfinished study has some of each.
    tasks = [(s, number) for number in range(replications) for s in range(len(study.scenarios))]
    waiting = [task for task in tasks if task not in done]
    failed = sum(_failures(done[task]) for task in tasks if task in done)
    bar = tqdm(total=len(tasks), initial=len(tasks) - len(waiting), unit="rep", delay=1, disable=not progress)
    with bar, closing(_results(study, waiting, n_jobs)) as results:
        for one in results:
            if checkpoint:
                checkpoint.append(description, one)
            done[one[:2]] = one
            failed += _failures(one)
            bar.set_postfix_str(f"{failed} failed fits", refresh=False)
            bar.update()
    return [done[task] for task in tasks]


def _failures(replication: Replication) -> int:
    return sum(isinstance(fit, str) for fit in replication.fits.values())


def _results(
    study: Study, tasks: list[tuple[int, int]], n_jobs: int | None
) -> Generator[Replication, None, None]:
    """Yield each task's result once. Dask replaces a lost worker itself; a process pool must start again."""
    waiting = dict.fromkeys(tasks)
    # The study travels inside the function: Dask would scatter an argument, and lose it with its worker.
    task = delayed(study.run)
    losses = 0
    while waiting:
        try:
            for one in Parallel(n_jobs, return_as="generator_unordered")(task(*key) for key in list(waiting)):
                del waiting[one[:2]]
                losses = 0
                yield one
        except BrokenExecutor:
            losses += 1
            if losses == ATTEMPTS:
                raise
