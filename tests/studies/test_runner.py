import os
from concurrent.futures import BrokenExecutor
from functools import partial

import joblib
import pytest
from pandas.testing import assert_frame_equal
from tqdm import tqdm

from surveyblend.studies import replicate, runner, simulate
from tests.studies.toy import TRUTH, Mean, normal

STUDY = {
    "estimators": {"mean": Mean(noise=0.1)},
    "truth": TRUTH,
    "scenarios": {"n": [10, 40]},
    "replications": 20,
    "random_state": 0,
}


def dies_once(folder):
    """A generator whose worker exits in the middle of the study, the first time only."""
    parent = os.getpid()

    def generate(rng, n):
        assert os.getpid() != parent
        if n == 40 and rng.bit_generator.seed_seq.spawn_key == (10,) and not (folder / "died").exists():
            (folder / "died").touch()
            os._exit(1)
        return normal(rng, n)

    return generate


@pytest.fixture(scope="module")
def serial():
    return simulate(generate=normal, **STUDY)


def test_threads_give_the_same_table(serial):
    with joblib.parallel_config("threading"):
        assert_frame_equal(simulate(generate=normal, n_jobs=3, **STUDY), serial, check_exact=True)


def test_processes_give_the_same_table_when_one_is_lost(serial, tmp_path):
    table = simulate(generate=dies_once(tmp_path), n_jobs=2, **STUDY)
    assert (tmp_path / "died").exists()
    assert_frame_equal(table, serial, check_exact=True)


def test_dask_gives_the_same_table_when_a_worker_is_lost(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, distributed.Client(cluster), joblib.parallel_config("dask"):
        table = simulate(generate=dies_once(tmp_path), checkpoint=tmp_path / "study.jsonl", **STUDY)
    assert (tmp_path / "died").exists()
    assert_frame_equal(table, serial, check_exact=True)


def test_a_study_that_always_breaks_its_workers_stops():
    calls = []

    def generate(rng, n):
        calls.append(n)
        raise BrokenExecutor

    with pytest.raises(BrokenExecutor):
        simulate(generate=generate, **STUDY)
    assert len(calls) == runner.ATTEMPTS


@pytest.mark.parametrize("progress", [True, False])
def test_progress_counts_replications_and_failures(progress, capsys, monkeypatch):
    monkeypatch.setattr(runner, "tqdm", lambda delay, **settings: tqdm(**settings))
    replicate({"m": Mean(limit=-99)}, partial(normal, n=1), TRUTH, replications=5, progress=progress)
    shown = capsys.readouterr().err
    assert ("5/5" in shown and "5 failed fits" in shown) if progress else not shown
