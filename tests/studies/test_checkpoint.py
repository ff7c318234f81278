import shutil
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import surveyblend as sb
from surveyblend.studies import read_checkpoint, replicate
from tests.studies.toy import TRUTH, Mean, normal

# Written once by release 0.1.0 from STUDY with replications=3. Never regenerate it.
VERSION_1 = Path(__file__).with_name("checkpoint_v1.jsonl")
STUDY = {
    "estimators": {"mean": Mean(noise=0.1), "fragile": Mean(limit=0)},
    "generate": normal,
    "truth": TRUTH,
    "scenarios": {"n": [10, 40]},
    "replications": 10,
    "random_state": 7,
}


class Counted:
    """A generator that the user interrupts after some calls."""

    def __init__(self, stop=None):
        self.calls, self.stop = 0, stop

    def __call__(self, rng, n):
        if self.calls == self.stop:
            raise KeyboardInterrupt
        self.calls += 1
        return normal(rng, n)


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(VERSION_1, tmp_path))


def test_an_interrupted_study_keeps_all_finished_work(tmp_path):
    path = tmp_path / "study.jsonl"
    with pytest.raises(KeyboardInterrupt):
        replicate(**STUDY | {"generate": Counted(stop=13)}, checkpoint=path)
    assert len(read_checkpoint(path)) == 13 * 2
    counted = Counted()
    resumed = replicate(**STUDY | {"generate": counted}, checkpoint=path)
    assert counted.calls == 7 + 4  # the rest, and the few that show it to be the same study
    assert_frame_equal(resumed, replicate(**STUDY), check_exact=True)
    assert_frame_equal(resumed, read_checkpoint(path), check_exact=True)


def test_version_1_opens_and_resumes(path):
    assert_frame_equal(read_checkpoint(path), replicate(**STUDY | {"replications": 3}))
    assert_frame_equal(replicate(**STUDY, checkpoint=path), replicate(**STUDY))
    assert len(replicate(**STUDY | {"replications": 2}, checkpoint=path)) == 2 * 2 * 2
    assert len(read_checkpoint(path)) == 10 * 2 * 2


def test_an_unseeded_study_resumes_with_its_saved_seed(tmp_path):
    study = STUDY | {"random_state": None, "checkpoint": tmp_path / "study.jsonl"}
    assert_frame_equal(replicate(**study), replicate(**study))


def test_a_last_line_cut_short_runs_again(path):
    path.write_bytes(path.read_bytes()[:-20])
    replicate(**STUDY, checkpoint=path)
    assert_frame_equal(read_checkpoint(path), replicate(**STUDY))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"random_state": 8}, "random_state 7"),
        ({"level": 0.9}, "level 0.95"),
        ({"scenarios": {"n": [10, 50]}}, "'n': 40"),
        ({"estimators": {"mean": Mean(noise=0.1), "fragile": Mean(limit=1e-9)}}, "limit=0"),
        ({"estimators": {"mean": Mean(noise=0.1)}}, "fragile"),
        ({"truth": {"y": 1}}, "truth has changed"),
        ({"truth": {"y": 0, "x": 0}}, "truth has changed"),
        ({"generate": lambda rng, n: normal(rng, n, centre=0.01 * (n == 40))}, "another result"),
        ({"generate": lambda rng, n: normal(rng, n) * 1e-3}, "another result"),
        ({"report": lambda model, data: model.summary(0.5)}, "another result"),
    ],
)
def test_a_different_study_is_refused(path, change, message):
    before = path.read_bytes()
    with pytest.raises(sb.DataError, match=f"different study.*{message}"):
        replicate(**STUDY | change, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: "y,x\n1,2\n", "not a study's checkpoint"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "format version 2"),
        (lambda text: text.replace('"number": 1,', '"numb', 1), "Line 4"),
    ],
)
def test_other_files_are_refused_and_left_alone(path, edit, message):
    path.write_text(text := edit(path.read_text()))
    with pytest.raises(sb.DataError, match=message):
        replicate(**STUDY, checkpoint=path)
    assert path.read_text() == text
