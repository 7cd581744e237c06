"""Damaged checkpoints, foreign folders, newer formats, background writes and forks."""

import json
import shutil
import threading

import pytest
import torch

from tests import toy
from tests.support import RecordingReporter, checkpoints, contents, metrics, run_fingerprint
from trainloom import Stopped, TrainloomError
from trainloom.engine.learner import Learner
from trainloom.engine.runs.saved_model import open_model
from trainloom.storage import tensors

FLAGS = {"checkpoint__every_steps": 3, "model__dropout": 0.1, "optim__name": "muon"}
TENSORS = "tensors-00000.safetensors"


@pytest.fixture
def unbroken(data, tmp_path):
    toy.train(data, tmp_path / "whole", **FLAGS)
    return tmp_path / "whole"


@pytest.fixture
def run(data, tmp_path):
    """Stopped, with checkpoints at steps 6 and 9."""
    with pytest.raises(Stopped):
        toy.train(data, tmp_path / "run", stop_after=9, **FLAGS)
    return tmp_path / "run"


def checkpoint_at(run, step):
    return run / "checkpoints" / f"step-{step:08d}"


def truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip(path):
    content = bytearray(path.read_bytes())
    content[content.find(b'"step": 9') + 8 if path.suffix == ".json" else -5] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", [TENSORS, "state.json"])
@pytest.mark.parametrize("damage", [truncate, flip, lambda path: path.unlink()])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(data, run, unbroken, name, damage):
    damage(checkpoint_at(run, 9) / name)
    output = toy.train(data, run, **FLAGS)
    assert f"step-00000009/{name}" in output
    assert "Using step-00000006" in output
    assert run_fingerprint(run) == run_fingerprint(unbroken)
    assert len(list(run.glob("checkpoints/damaged-*"))) == 1


def test_with_no_valid_checkpoint_nothing_is_deleted(data, run):
    for step in checkpoints(run):
        truncate(checkpoint_at(run, step) / TENSORS)
    before = contents(run)
    with pytest.raises(TrainloomError, match=r"No checkpoint in .* is intact"):
        toy.train(data, run, **FLAGS)
    assert contents(run) == before


@pytest.mark.parametrize("name", ["run.json", "checkpoints/step-00000009/state.json"])
def test_a_newer_format_is_refused_with_both_versions(data, run, name):
    (run / name).write_bytes((run / name).read_bytes().replace(b'"format": 1', b'"format": 7'))
    before = contents(run)
    with pytest.raises(TrainloomError, match=r"format version 7, .* up to version 1"):
        toy.train(data, run, **FLAGS)
    assert contents(run) == before


@pytest.mark.parametrize("name", ["notes.txt", "config.yaml", "run.json", ".hidden"])
def test_a_folder_of_other_files_is_refused_untouched(data, tmp_path, name):
    (folder := tmp_path / "mine").mkdir()
    (folder / name).write_bytes(b'{"format": 1}')
    with pytest.raises(TrainloomError, match=r"not a run|not Trainloom's"):
        toy.train(data, folder)
    assert contents(folder) == {folder / name: b'{"format": 1}'}


def test_half_a_line_of_metrics_is_dropped(data, run, unbroken):
    with (run / "metrics.jsonl").open("ab") as file:
        file.write(b'{"step": 10, "lo')
    toy.train(data, run, **FLAGS)
    assert run_fingerprint(run) == run_fingerprint(unbroken)


def test_training_goes_on_while_a_checkpoint_is_written(data, tmp_path, unbroken, monkeypatch):
    moved_on, save, update = threading.Event(), tensors.save, Learner.update

    def slow_save(*args):
        assert moved_on.wait(60)
        save(*args)

    def watched_update(self, work, lr_factor):
        outcome = update(self, work, lr_factor)
        if work.step == 4:
            moved_on.set()
        return outcome

    monkeypatch.setattr(tensors, "save", slow_save)
    monkeypatch.setattr(Learner, "update", watched_update)
    toy.train(data, tmp_path / "slow", checkpoint__keep=9, **FLAGS)
    toy.train(data, tmp_path / "fork", parent=str(checkpoint_at(tmp_path / "slow", 3)))
    assert run_fingerprint(tmp_path / "fork") == run_fingerprint(
        unbroken
    )  # so step 3 held none of steps 4 and 5


def test_a_fork_records_its_parent_and_outlives_it(data, run, unbroken, tmp_path):
    fork, flags, before = tmp_path / "fork", {"parent": str(checkpoint_at(run, 6))}, contents(run)
    with pytest.raises(Stopped):
        toy.train(data, fork, stop_after=1, **flags)
    assert contents(run) == before
    assert json.loads((fork / "parent.json").read_bytes())["step"] == 6
    shutil.rmtree(run)
    toy.train(data, fork, **flags)
    assert run_fingerprint(fork) == run_fingerprint(unbroken)


def test_a_fork_may_change_settings_and_data(data, run, tmp_path):
    changes = {"optim__lr": 1e-3, "optim__name": "sgd", "optim__ema_decay": 0.5, "freeze": "stem"}
    other = toy.numbers(tmp_path / "other.txt", 50)
    output = toy.train(other, tmp_path / "fork", parent=str(run), steps=16, **changes)
    assert "no use for the stored optimizer/" in output
    assert "data differs from the parent's" in output
    assert [line["lr"] for line in metrics(tmp_path / "fork")] == [0.02, 0.02, 1e-3, 1e-3]
    old, new = (
        open_model(path, RecordingReporter()).weights() for path in (run, tmp_path / "fork")
    )
    assert torch.equal(old["stem.weight"], new["stem.weight"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"model__width": 3}, "does not fit"), ({"steps": 9}, "at step 9 already")],
)
def test_a_fork_that_cannot_work_is_refused(data, run, tmp_path, flags, message):
    with pytest.raises(TrainloomError, match=message):
        toy.train(data, tmp_path / "fork", parent=str(run), **flags)
    assert not (tmp_path / "fork").exists()


def test_a_forks_budget_is_time_from_now(data, tmp_path):
    toy.train(data, tmp_path / "parent", budget="0.3s")
    toy.train(data, tmp_path / "fork", parent=str(tmp_path / "parent"), budget="0.3s")
    assert checkpoints(tmp_path / "fork")[-1] > checkpoints(tmp_path / "parent")[-1]


def test_running_out_of_memory_in_validation_names_its_own_setting(data, run, monkeypatch):
    monkeypatch.setattr(toy.Toy, "evaluate", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(TrainloomError, match=r"--validation\.batch-size below 16"):
        toy.train(data, run)


def test_another_precision_resumes_with_a_notice(data, run):
    output = toy.train(data, run, hardware__precision="fp16")
    assert "made on cpu, fp32, 1 thread, and this is cpu, fp16" in output
    assert metrics(run)[-1]["step"] == 12
