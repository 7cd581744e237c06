"""How the work is split changes nothing: real ranks, on gloo."""

import pytest

from tests import toy
from tests.processes import Command
from tests.support import RecordingReporter, distance, metrics, run_fingerprint, unchanged
from trainloom.engine.runs.saved_model import open_model

full = pytest.mark.full
# 36 examples train, in batches of 7. So each epoch has a batch of one, smaller than the world.
FLAGS = {"steps": 20, "batch__size": 7, "validation__batch_size": 1, "optim__ema_decay": 0.9}


def as_flags(flags):
    return " ".join(f"--{key.replace('__', '.')} {value}" for key, value in flags.items())


@full
@pytest.mark.parametrize("optimizer", ["muon", "sgd", "adam", "novograd"])
def test_a_run_passes_through_every_layout(data, tmp_path, optimizer):
    flags = {
        **FLAGS,
        "optim__name": optimizer,
        "optim__clip_norm": 0.3,
        "validation__every_steps": 4,
    }
    run, reference = tmp_path / "run", tmp_path / "whole"
    toy.train(data, reference, **flags)
    layouts = [
        "--processes 2",
        "--processes 3 --hardware.shard --batch.micro-size 1 --hardware.recompute",
        "--processes 2 --hardware.shard --batch.micro-size 2",
        "--processes 3 --hardware.shard false",
    ]
    for layout in layouts:
        output = Command(
            "toy", data, "--out", run, as_flags(flags), layout, fault="0 step 4 SIGTERM"
        ).finish(75)
    assert "made on cpu, fp32, 1 thread, 2 processes, sharded" in output
    toy.train(data, run, **flags)

    assert distance(run, reference) < (1e-4 if optimizer == "muon" else 1e-6)
    for got, expected in zip(metrics(run), metrics(reference), strict=True):
        for key in (
            "step",
            "lr",
            "loss/all",
            "loss/rare",
            "grad_norm",
            "valid/loss",
            "valid/count",
        ):
            assert got[key] == pytest.approx(expected[key], rel=1e-4, abs=1e-7), key


@full
@pytest.mark.parametrize("layout", ["", "--hardware.shard"])
def test_fewer_examples_than_ranks_and_a_head_that_only_some_ranks_use(tmp_path, layout):
    data = tmp_path / "two.txt"
    data.write_bytes(b"0.1\n0.9\n")
    flags = {"optim__name": "sgd", "validation__share": 0, "valid": str(data), "steps": 4}
    toy.train(data, tmp_path / "whole", **flags)
    Command(
        "toy", data, "--out", tmp_path / "run", as_flags(flags), "--processes 3", layout
    ).finish()
    assert distance(tmp_path / "run", tmp_path / "whole") < 1e-6
    assert metrics(tmp_path / "run")[-1]["valid/count"] == 2


@full
@pytest.mark.parametrize("layout", ["", "--hardware.shard"])
def test_the_recogniser_on_two_ranks(cli, corpus, tmp_path, layout):
    flags = "--preset tiny --optim.name sgd --hardware.precision fp32 --steps 10"
    cli("train", "asr", corpus, "--out", tmp_path / "whole", *flags.split())
    Command("asr", corpus, "--out", tmp_path / "run", flags, "--processes 2", layout).finish()
    assert distance(tmp_path / "run", tmp_path / "whole") < 1e-5


@full
def test_sharded_start_with_init_freezing_batch_statistics_and_a_budget(data, tmp_path):
    base, run = tmp_path / "base", tmp_path / "run"
    toy.train(data, base, model__norm=True)
    flags = "--freeze stem,norm --budget 1s --processes 2 --hardware.shard"
    Command("toy", data, "--out", run, "--init", base, flags).finish()
    before, after = (open_model(path, RecordingReporter()).weights() for path in (base, run))
    assert unchanged(before, after) == {"stem", "norm"}


def test_recomputing_changes_no_bit(data, tmp_path):
    for recompute in (True, False):
        flags = {"model__norm": True, "model__dropout": 0.3, "hardware__recompute": recompute}
        toy.train(data, tmp_path / str(recompute), **flags)
    assert run_fingerprint(tmp_path / "True") == run_fingerprint(tmp_path / "False")


@full
def test_a_mistake_is_reported_once(data, tmp_path):
    output = Command("toy", data, "--out", tmp_path / "run", "--processes 2 --freeze x").finish(2)
    assert output.splitlines() == [output.strip()]
    assert "matches nothing" in output
    assert not (tmp_path / "run").exists()
