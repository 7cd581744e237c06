"""Killed anywhere, the same command ends on the same bits."""

import random
import time

import pytest

from tests import toy
from tests.processes import TORCHRUN, Command
from tests.support import checkpoints, run_fingerprint

full = pytest.mark.full
FLAGS = (
    "--preset tiny --model.dropout 0.1 --optim.ema-decay 0.9 --log.every-steps 3 "
    "--validation.every-steps 8 --checkpoint.every-steps 5"
)


def test_sigkill_at_random_moments(corpus, tmp_path):
    def start(run):
        return Command("asr", corpus, "--out", run, FLAGS, "--steps 150")

    start(tmp_path / "whole").finish()
    run, rng = tmp_path / "killed", random.Random(0)
    for step in (0, 20, 50, 90):
        command = start(run)
        command.wait_until(
            lambda step=step: (run / "config.yaml").exists() and max([0, *checkpoints(run)]) >= step
        )
        time.sleep(rng.uniform(0, 0.03))
        command.process.kill()
        command.finish(-9)
        assert not (run / "model").exists()
    start(run).finish()
    assert run_fingerprint(run) == run_fingerprint(tmp_path / "whole")


@full
@pytest.mark.parametrize(
    "layout",
    [
        "--processes 2",
        "--processes 1",
        "--processes 1 --hardware.workers 2",
        "--processes 2 --hardware.workers 1 --hardware.shard",
        "--processes 3",
        "--processes 3 --hardware.workers 1",
    ],
)
def test_sigkill_in_every_phase(corpus, tmp_path, layout):
    """An epoch is 5 steps, so every periodic checkpoint lies exactly at an epoch's end."""

    def start(run, fault=""):
        env = {"TRAINLOOM_CACHE": str(tmp_path / f"cache-{run}")}
        flags = f"{FLAGS} --steps 25 {layout}"
        return Command("asr", corpus, "--out", tmp_path / run, flags, fault=fault, env=env)

    assert "25 steps, 5.0 epochs" in start("whole").finish()
    last = int(layout.split()[1]) - 1
    faults = [
        "any preparing 1",
        "0 beginning 1",
        f"{last} gradients 1",  # in step 0
        f"{last} saving 2",
        "0 validating 1",
        "0 pruning 1",
        f"{last} step 2",
        "0 sealing 1",
        "0 final 1",
    ]
    for fault in faults:
        start("killed", f"{fault} SIGKILL").finish(-9, 1)
        assert not (tmp_path / "killed" / "model").exists()
    start("killed").finish()
    assert run_fingerprint(tmp_path / "killed") == run_fingerprint(tmp_path / "whole")
    assert checkpoints(tmp_path / "killed") == checkpoints(tmp_path / "whole")
    assert not list(tmp_path.rglob(".tmp-*"))


@full
def test_torchrun_restarts_and_carries_on(tmp_path):
    data, flags = toy.numbers(tmp_path / "n.txt"), "--checkpoint.every-steps 2 --model.dropout 0.1"
    Command("toy", data, "--out", tmp_path / "whole", flags, "--processes 2").finish()
    launcher = [
        *TORCHRUN,
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "--max-restarts=1",
    ]
    command = Command(
        "toy", data, "--out", tmp_path / "run", flags, fault="1 step 7 SIGKILL", launcher=launcher
    )
    assert "resuming after step" in command.finish()
    assert run_fingerprint(tmp_path / "run") == run_fingerprint(tmp_path / "whole")
