import json
import math
import shutil

import numpy as np
import pytest
import torch

from tests import toy
from tests.support import (
    RecordingReporter,
    checkpoints,
    contents,
    metrics,
    run_fingerprint,
    unchanged,
)
from trainloom import Stopped, TrainloomError
from trainloom.engine.config.schema import ValidationConfig
from trainloom.engine.data.examples import Split, hold_out
from trainloom.engine.reporter import Scores
from trainloom.engine.runs.saved_model import open_model

EVERYTHING = {"model__dropout": 0.2, "model__norm": True, "optim__ema_decay": 0.9}


def weights(path):
    return open_model(path, RecordingReporter()).weights()


def interrupt(data, run, after, **flags):
    with pytest.raises(Stopped):
        toy.train(data, run, stop_after=after, **flags)


@pytest.mark.parametrize(
    "flags",
    [
        *({"optim__name": name} for name in ("sgd", "adam", "adamw", "novograd", "muon")),
        {"hardware__precision": "fp16"},
        {"hardware__precision": "bf16"},
        {"batch__length": 20, "batch__bucket": True, "batch__micro_size": 2},
    ],
    ids=str,
)
def test_resumed_equals_unbroken(data, run, tmp_path, flags):
    flags = {**EVERYTHING, **flags, "validation__every_steps": 5, "schedule__name": "cosine"}
    toy.train(data, tmp_path / "whole", **flags)
    for after in (1, 2, 4, 3):
        interrupt(data, run, after, **flags)
    assert checkpoints(run)[-1] == 10
    toy.train(data, run, **flags)
    assert run_fingerprint(run) == run_fingerprint(tmp_path / "whole")


def test_micro_batches_compute_the_same_update(data, tmp_path):
    for name, flags in (("whole", {}), ("one", {"batch__micro_size": 1})):
        toy.train(data, tmp_path / name, optim__name="sgd", **flags)
    torch.testing.assert_close(weights(tmp_path / "one"), weights(tmp_path / "whole"))
    for actual, expected in zip(
        metrics(tmp_path / "one"), metrics(tmp_path / "whole"), strict=True
    ):
        for key in ("loss/all", "loss/rare", "grad_norm"):
            assert actual[key] == pytest.approx(expected[key], rel=1e-5)


def test_loader_workers_change_nothing(data, tmp_path):
    for workers in (0, 2):
        toy.train(data, tmp_path / str(workers), hardware__workers=workers, **EVERYTHING)
    assert run_fingerprint(tmp_path / "0") == run_fingerprint(tmp_path / "2")


def test_clipping_bounds_the_step(data, tmp_path):
    flags = {"steps": 1, "optim__name": "sgd", "optim__weight_decay": 0, "optim__clip_norm": 0.01}
    for lr in (1, 2):
        toy.train(data, tmp_path / str(lr), optim__lr=lr, **flags)
    a, b = weights(tmp_path / "1"), weights(tmp_path / "2")
    assert math.hypot(*((a[name] - b[name]).norm() for name in a)) == pytest.approx(0.01, rel=1e-3)


def test_fp16_lowers_its_loss_scale_until_updates_apply(data, run, monkeypatch):
    """The gradient is always 24, which overflows fp16 at the scales 2**14, 2**13 and 2**12."""

    def loss(self, model, batch):
        weight = model.rare.weight.half().float().sum()
        return {"all": 24 * len(batch["x"]) * weight, "rare": torch.zeros(())}

    monkeypatch.setattr(toy.Toy, "loss", loss)
    output = toy.train(data, run, hardware__precision="fp16", optim__max_skipped=1)
    assert [line["skipped_updates"] for line in metrics(run)] == [3, 0, 0]
    assert output == ""


def test_metrics_lines(data, run):
    toy.train(data, run, epochs=2, validation__share=0, optim__lr_by_module={"head": 0.5})
    lines = metrics(run)
    assert [(line["step"], line["lr"], line["lr/head"]) for line in lines] == [
        (step, 0.02, 0.5) for step in (4, 8, 12, 14)
    ]
    last = lines[-1]
    assert last["epoch"] == 2
    assert last["loss"] == pytest.approx(last["loss/all"] + last["loss/rare"])
    assert all(last[k] > 0 for k in ("grad_norm", "throughput", "data_seconds", "model_seconds"))


def test_keeps_the_newest_and_the_best(data, run, monkeypatch):
    scores = iter([3.0, 1.0, math.nan, 2.0, 4.0, 5.0])
    monkeypatch.setattr(toy.Toy, "score", lambda *_: Scores({"loss": next(scores)}))
    flags = {"validation__every_steps": 2, "checkpoint__every_steps": 3}
    interrupt(data, run, 7, **flags)
    toy.train(data, run, **flags)
    assert checkpoints(run) == [4, 9, 12]


def test_checkpoints_by_the_clock(data, run):
    toy.train(data, run, checkpoint__every_minutes=1e-9, checkpoint__keep=3)
    assert checkpoints(run) == [10, 11, 12]


def test_a_finished_run_is_left_alone(data, run):
    toy.train(data, run, seed=5)
    before = contents(run)
    assert "finished already" in toy.train(data, run, seed=5, log__every_steps=1)
    assert "finished already" in toy.train(data, run)
    assert contents(run) == before


def test_a_changed_setting_is_refused_with_the_difference(data, run):
    interrupt(data, run, 3)
    before = contents(run)
    with pytest.raises(TrainloomError, match=r"--optim\.lr was 0\.02, now 0\.5"):
        toy.train(data, run, optim__lr=0.5)
    with pytest.raises(TrainloomError, match="can only be made longer"):
        toy.train(data, run, steps=5)
    assert contents(run) == before
    (run / "config.yaml").write_bytes(before[run / "config.yaml"].replace(b"seed: 0", b"seed: 1"))
    with pytest.raises(TrainloomError, match="--seed was 0, now 1"):
        toy.train(data, run)


def test_extending_equals_the_longer_run_unless_a_past_rate_changes(data, run, tmp_path):
    toy.train(data, run, **EVERYTHING)
    toy.train(data, run, steps=20)
    toy.train(data, tmp_path / "long", steps=20, **EVERYTHING)
    assert run_fingerprint(run)[1] == run_fingerprint(tmp_path / "long")[1]
    toy.train(data, tmp_path / "cosine", schedule__name="cosine")
    with pytest.raises(TrainloomError, match="alter the learning rate of step 2"):
        toy.train(data, tmp_path / "cosine", steps=20)


def test_changed_data_is_refused_and_moved_data_is_not(data, run, tmp_path):
    toy.train(data, tmp_path / "whole")
    interrupt(data, run, 3)
    moved, run = shutil.copy(data, tmp_path / "moved.txt"), run.rename(tmp_path / "elsewhere")
    toy.numbers(data, extra=[0.25])
    with pytest.raises(TrainloomError, match=r"1 new or edited \(numbers\.txt:41\)"):
        toy.train(data, run)
    toy.train(moved, run)
    assert run_fingerprint(run) == run_fingerprint(tmp_path / "whole")


def test_assets_are_fitted_once(data, run, monkeypatch):
    interrupt(data, run, 3)
    fitted = (run / "assets" / "count.txt").read_bytes()
    monkeypatch.setattr(toy.Toy, "fit", lambda *_: {"count.txt": b"again"})
    toy.train(data, run)
    assert (run / "model" / "count.txt").read_bytes() == fitted


def test_init_and_freeze(data, run, tmp_path):
    base = tmp_path / "base"
    toy.train(data, base, model__norm=True, model__width=5)
    output = toy.train(data, run, init=str(base), freeze="stem,norm", init_modules="stem,norm,head")
    assert "Loaded 9 of 31 tensors" in output
    assert "Not chosen, so not loaded: blocks.0.0.weight" in output
    assert unchanged(weights(base), weights(run)) == {"stem", "norm", "unused"}

    output = toy.train(data, tmp_path / "other", init=str(base), preset="small")
    assert "Of another shape, so not loaded: stem.weight" in output
    assert "Without a place in this model, so not loaded: blocks.0.1.bias" in output


@pytest.mark.parametrize(
    "flags",
    [
        {"freeze": "stam"},
        {"freeze": "blocks.2"},
        {"optim__lr_by_module": "hea=1"},
        {"optim__weight_decay_by_module": "x=1"},
    ],
)
def test_a_path_that_matches_nothing_is_refused_and_leaves_no_folder(data, run, flags):
    with pytest.raises(TrainloomError, match="matches nothing"):
        toy.train(data, run, **flags)
    assert not run.exists()


def test_validation_covers_exactly_the_given_examples(data, run, tmp_path):
    valid = toy.numbers(tmp_path / "valid.txt", count=7, seed=1)
    toy.train(data, run, valid=[str(valid)], validation__batch_size=3)
    assert metrics(run)[-1]["valid/count"] == 7
    assert (run / "model" / "count.txt").read_bytes() == b"40"


def test_held_out_part_is_stable_as_data_grows(tmp_path):
    def sides(count, config):
        sets = [toy.Numbers(toy.numbers(tmp_path / "n.txt", count))]
        held = hold_out(sets, config)
        splits = Split(sets, ~held), Split(sets, held)
        return [{split[i] for i in range(len(split))} for split in splits]

    train, valid = sides(1000, ValidationConfig())
    more_train, more_valid = sides(2000, ValidationConfig())
    assert (train < more_train, valid < more_valid, train & valid) == (True, True, set())
    assert 30 < len(valid) < 70
    assert len(sides(2000, ValidationConfig(max_examples=20))[1]) < 35
    assert [list(map(len, sides(n, ValidationConfig()))) for n in (1, 2)] == [[1, 0], [1, 1]]


def test_a_non_finite_update_is_skipped_and_named(tmp_path, run):
    data = toy.numbers(tmp_path / "numbers.txt", extra=[np.nan])
    output = toy.train(data, run, epochs=2, validation__share=0, **EVERYTHING)
    assert output.count("numbers.txt:41") == sum(m["skipped_updates"] for m in metrics(run)) == 2
    assert all(tensor.isfinite().all() for tensor in weights(run).values())


def test_model_folder_holds_no_paths_and_no_pickles(data, run):
    toy.train(data, run)
    stored = json.loads((run / "model" / "config.json").read_bytes())["settings"]
    assert set(stored) == {"recipe", "preset", "model"}
    suffixes = {path.suffix for path in contents(run)}
    assert suffixes <= {
        "",
        ".json",
        ".jsonl",
        ".yaml",
        ".safetensors",
        ".npz",
        ".txt",
        ".md",
        ".html",
    }
