"""Signals, lost processes and failing disks, on real processes."""

import contextlib
import ctypes
import os
import resource
import signal
import socket
import subprocess
import sys
import threading

import pytest
import torch

from benchmarks.training_setup import steps_of
from tests import toy
from tests.processes import ROOT, Command
from tests.support import checkpoints, contents, metrics, run_fingerprint
from trainloom import Stopped
from trainloom.engine.hardware import Hardware
from trainloom.engine.runs.checkpoint import Checkpoint
from trainloom.errors import ProcessFailure

full = pytest.mark.full
ENDLESS = "--steps 1000000 --checkpoint.every-steps 20"
IMPATIENT = "--hardware.timeout-seconds 20"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def without_launcher(size, *words, fault=""):
    """Ranks as Slurm starts them: with nobody above them to notice a death."""
    env = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "SLURM_STEP_NUM_TASKS": str(size),
    }
    return [Command(*words, fault=fault, env={**env, "SLURM_PROCID": str(r)}) for r in range(size)]


@pytest.mark.parametrize(
    ("processes", "rank", "name"),
    [
        (1, 0, "SIGINT"),
        pytest.param(2, 1, "SIGUSR1", marks=full),
        pytest.param(3, 2, "SIGINT", marks=full),
        pytest.param(3, 0, "SIGTERM", marks=full),
    ],
)
def test_a_signal_to_one_rank_stops_all_at_one_step(data, run, processes, rank, name):
    command = Command(
        "toy", data, "--out", run, "--processes", processes, fault=f"{rank} step 5 {name}"
    )
    output = command.finish(75)
    assert output.count("saved at step 5 of 12. Run the same command") == 1
    assert "Traceback" not in output
    assert "Warning" not in output
    assert checkpoints(run) == [5]
    assert len(Checkpoint.open(run / "checkpoints" / "step-00000005").parts) == processes


@full
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGTERM), (os.kill, signal.SIGUSR1)],
)
def test_a_signal_from_the_terminal_or_the_scheduler(data, run, send, number):
    command = Command("toy", data, "--out", run, ENDLESS, "--processes 2 --hardware.workers 1")
    command.wait_until(lambda: checkpoints(run))
    send(command.process.pid, number)
    output = command.finish(75)
    assert f"saved at step {checkpoints(run)[-1]:,} of" in output
    assert "Traceback" not in output


@full
def test_stopped_ranks_wait_for_a_slow_tracker(data, run):
    flags = "--processes 2 --log.tensorboard true"
    command = Command("toy", data, "--out", run, ENDLESS, flags, fault="0 tracking 1 linger")
    assert "lingered" in command.finish(75)


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=full)])
def test_a_second_ctrl_c_quits_at_once(data, run, processes):
    command = Command("toy", data, "--out", run, "--processes", processes, fault="0 step 2 hang")
    command.wait_until((run / "metrics.jsonl").exists)

    def interrupted_again():
        with contextlib.suppress(subprocess.TimeoutExpired):
            command.process.wait(0.5)
            return True
        os.killpg(command.process.pid, signal.SIGINT)
        return False

    command.wait_until(interrupted_again, seconds=10)
    command.finish(75)
    assert checkpoints(run) == []


@full
def test_killing_the_launcher_leaves_no_orphan(data, run):
    command = Command("toy", data, "--out", run, ENDLESS, "--processes 2 --hardware.workers 1")
    command.wait_until(lambda: checkpoints(run))
    assert len(command.alive()) == 5
    command.process.kill()
    command.finish(-9)


@pytest.mark.parametrize(
    ("flags", "fault", "message"),
    [
        ("--processes 2", "1 step 3 SIGKILL", "Rank 1 (pid"),
        ("--hardware.workers 2", "0 worker 3 SIGKILL", "of rank 0 (pid"),
        pytest.param(
            "--processes 2 --hardware.workers 1",
            "1 worker 3 SIGKILL",
            "worker 0 of rank 1",
            marks=full,
        ),
        pytest.param(
            "--processes 2 --hardware.workers 1",
            "1 worker 3 hang",
            "worker 0 of rank 1",
            marks=full,
        ),
        pytest.param(
            "--processes 3", "2 loading 4 hang", "Rank 2 on {host} hung while loading", marks=full
        ),
        pytest.param(
            "--processes 2",
            "1 gradients 3 hang",
            "Rank 1 on {host} hung while updating",
            marks=full,
        ),
        pytest.param(
            "--processes 2", "1 saving 1 hang", "Rank 1 on {host} hung while writing", marks=full
        ),
        pytest.param(
            "--processes 2", "0 sealing 1 hang", "Rank 0 on {host} hung while compl", marks=full
        ),
        pytest.param(
            "--processes 2", "1 step 3 SIGSTOP", "Rank 1 on {host} died or stopped", marks=full
        ),
        pytest.param("--processes 2", "0 step 3 SIGSTOP", "Rank 0, or the launcher", marks=full),
    ],
)
def test_a_lost_process_is_named(data, run, flags, fault, message):
    output = Command("toy", data, "--out", run, flags, IMPATIENT, fault=fault).finish(1)
    assert message.format(host=socket.gethostname()) in output
    assert "Traceback" not in output


@full
def test_a_worker_is_named_though_its_connection_breaks_first(prose):
    def fail():
        with steps.stream(range(9), Hardware(torch.device("cpu"), workers=1)) as stream:
            threading.Timer(0.3, stream._workers[0].kill).start()
            raise ConnectionResetError

    steps, _ = steps_of("bert", prose, {"preset": "tiny"})
    with pytest.raises(ProcessFailure, match="Loader worker 0"):
        fail()


class FatalToUnpickle:
    def __reduce__(self):
        return os._exit, (1,)


def test_a_worker_that_dies_before_it_has_read_a_large_recipe_is_named(prose):
    steps, _ = steps_of("bert", prose, {"preset": "tiny"})
    steps.recipe.extras = FatalToUnpickle(), bytes(1 << 20)
    hardware = Hardware(torch.device("cpu"), workers=1)
    with (
        pytest.raises(ProcessFailure, match="Loader worker 0"),
        steps.stream([0], hardware) as stream,
    ):
        next(stream)


@full
@pytest.mark.parametrize("victim", [2, 0])
def test_ranks_name_a_dead_one_without_a_launcher(data, run, victim):
    ranks = without_launcher(3, "toy", data, "--out", run, fault=f"{victim} step 3 SIGKILL")
    ranks.pop(victim).finish(-9)
    for rank in ranks:
        assert f"error: Rank {victim}" in rank.finish(1)


@full
def test_waiting_for_data_never_times_out_and_it_is_prepared_once(corpus, tmp_path):
    env = {"TRAINLOOM_CACHE": str(tmp_path / "cache")}
    flags = "--preset tiny --steps 2 --processes 2 --hardware.timeout-seconds 20"
    commands = [
        Command(
            "asr", corpus, "--out", tmp_path / name, flags, fault="any preparing 1 dawdle", env=env
        )
        for name in "ab"
    ]
    assert sum(command.finish().count("dawdling") for command in commands) == 1


@full
def test_out_of_memory_names_the_setting_and_resumes(data, run):
    flags = "--processes 2 --checkpoint.every-steps 2 --batch.micro-length 30"
    output = Command("toy", data, "--out", run, flags, fault="1 gradients 6 oom").finish(2)
    assert "--batch.micro-length below 30" in output
    assert "Traceback" not in output
    toy.train(data, run, batch__micro_length=10)
    assert [line["step"] for line in metrics(run)] == [4, 8, 12]


@full
def test_non_finite_updates_are_skipped_by_all_ranks_and_many_stop_the_run(tmp_path, run):
    data = toy.numbers(tmp_path / "numbers.txt", extra=["nan"])
    flags = {"epochs": 2, "validation__share": 0, "optim__name": "sgd"}
    words = "--epochs 2 --validation.share 0 --optim.name sgd --processes 2 --hardware.shard"
    assert Command("toy", data, "--out", run, words).finish().count("numbers.txt:41") == 2
    toy.train(data, tmp_path / "alone", **flags)
    losses = [[line["loss"] for line in metrics(path)] for path in (run, tmp_path / "alone")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)

    words = "--optim.name sgd --optim.lr 1e30 --steps 99 --checkpoint.every-steps 1 --processes 2"
    output = Command("toy", toy.numbers(data), "--out", tmp_path / "diverged", words).finish(2)
    assert "10 non-finite updates in a row" in output
    assert checkpoints(tmp_path / "diverged") == [1]


def small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))


def not_root():
    """Root could write to a read-only folder, so drop that capability."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(24, 1) == 0  # PR_CAPBSET_DROP, CAP_DAC_OVERRIDE


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=full)])
def test_a_full_disk_keeps_earlier_checkpoints(data, run, tmp_path, processes):
    flags = {"model__width": 64, "checkpoint__every_steps": 2}
    toy.train(data, tmp_path / "whole", **flags)
    with pytest.raises(Stopped):
        toy.train(data, run, stop_after=4, **flags)
    before = contents(run / "checkpoints")
    output = Command(
        "toy", data, "--out", run, "--processes", processes, preexec_fn=small_disk
    ).finish(2)
    assert "step-00000006: File too large. Make room" in output
    assert contents(run / "checkpoints") == before
    toy.train(data, run)
    assert run_fingerprint(run) == run_fingerprint(tmp_path / "whole")


@pytest.mark.parametrize("part", [".", pytest.param("checkpoints", marks=full)])
def test_a_read_only_folder(data, run, part):
    with pytest.raises(Stopped):
        toy.train(data, run, stop_after=4)
    (run / part).chmod(0o555)
    output = Command("toy", data, "--out", run, preexec_fn=not_root).finish(2)
    (run / part).chmod(0o755)
    assert "Permission denied. Make the folder writable" in output
    toy.train(data, run)
    assert checkpoints(run) == [4, 12]


def test_a_second_command_is_refused_even_while_the_first_is_suspended(data, run):
    first = Command("toy", data, "--out", run, ENDLESS)
    first.wait_until(lambda: checkpoints(run))
    first.process.send_signal(signal.SIGSTOP)
    os.waitpid(first.process.pid, os.WUNTRACED)
    before = contents(run)
    assert "Another command is training" in Command("toy", data, "--out", run, ENDLESS).finish(2)
    assert contents(run) == before
    first.process.kill()
    first.finish(-9)
    with pytest.raises(Stopped):  # the dead process's lock does not block
        toy.train(data, run, stop_after=1)


SRUN = """#!/usr/bin/env bash
[[ $1 == --cpus-per-task=3 ]] || exit 9
trap 'kill -USR1 "${tasks[@]}"' USR1
for rank in 0 1; do
    SLURM_PROCID=$rank SLURM_STEP_NUM_TASKS=2 "$PYTHON" -m tests.driver "${@:3}" &
    tasks+=($!)
done
for task in "${tasks[@]}"; do
    while wait "$task"; status=$?; ((status > 128)); do :; done
done
exit "$status"
"""
SCONTROL = '#!/usr/bin/env bash\n[[ $1 == show ]] && echo 127.0.0.1 || echo "scontrol $*"\n'


@full
def test_the_slurm_example_forwards_the_signal_and_requeues(data, run, tmp_path):
    """With stand-ins for srun and scontrol."""
    for name, script in (("srun", SRUN), ("scontrol", SCONTROL)):
        (tmp_path / name).write_text(script, encoding="utf-8")
        (tmp_path / name).chmod(0o755)
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PYTHON": sys.executable,
        "MASTER_PORT": free_port(),
        "SLURM_JOB_ID": "7",
        "SLURM_CPUS_PER_TASK": "3",
        "SLURM_JOB_NODELIST": "here",
    }
    batch = ["bash", "-c", 'exec "$0" "${@:4}"', ROOT / "examples" / "slurm.sbatch"]
    job = Command("toy", data, "--out", run, ENDLESS, launcher=batch, env=env)
    job.wait_until(lambda: checkpoints(run))
    job.process.send_signal(signal.SIGUSR1)
    output = job.finish(75)
    assert "2 processes" in output
    assert output.endswith("scontrol requeue 7\n")
