"""SIGKILL a training command at random moments, and compare each run with an uninterrupted one.

Runs use 1, 2 or 3 processes, with and without loader workers and sharding, and have dropout, Muon,
weight averaging and frequent checkpoints. Each kill hits the whole command or one of its
processes. One in five comes during start-up; the rest come once the run folder is being written.
"""

import argparse
import collections
import contextlib
import os
import random
import signal
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from tests.processes import Command
from tests.support import checkpoints, make_corpus, metrics, run_fingerprint

FLAGS = (
    "--preset tiny --steps 160 --model.dropout 0.1 --optim.ema-decay 0.9 --hardware.threads 1 "
    "--checkpoint.every-steps 2 --validation.every-steps 7 --log.every-steps 3"
)
LAYOUTS = (
    "--processes 1",
    "--processes 2",
    "--processes 3",
    "--processes 1 --hardware.workers 1",
    "--processes 2 --hardware.shard",
)


def last_write(run):
    with contextlib.suppress(FileNotFoundError):
        return (run / "config.yaml").stat().st_mtime_ns


def attempt(command, run, rng, step_seconds):
    """Returns the phase that the kill came in, or None if the run finished first."""
    before, last_checkpoint = last_write(run), max([0, *checkpoints(run)])

    def ended():
        return command.process.poll() is not None

    if starting := rng.random() < 0.2:
        time.sleep(rng.uniform(0.1, 3))
    else:
        command.wait_until(lambda: last_write(run) != before or ended())
        if rng.random() < 0.8:  # past the first step, which loads kernels and starts workers
            command.wait_until(lambda: max([0, *checkpoints(run)]) > last_checkpoint or ended())
        time.sleep(rng.uniform(0, 6 * step_seconds))
    with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
        if (alive := command.alive()) and rng.random() < 0.5:
            rng.choice(alive).kill()
        else:
            os.killpg(command.process.pid, signal.SIGKILL)
    command.finish(0, 1, -9)
    if command.process.returncode == 0:
        return None
    if list(run.glob("**/.tmp-*")) and not starting:
        return "writing or pruning"
    return "starting" if starting else "training or validating"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, phases, runs = random.Random(args.seed), collections.Counter(), 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["TRAINLOOM_CACHE"] = str(folder / "cache")
        corpus = make_corpus(folder / "corpus", 40)
        for number, layout in enumerate(LAYOUTS, 1):

            def start(run, layout=layout):
                return Command("asr", corpus, "--out", run, FLAGS, layout)

            start(reference := folder / f"whole-{number}").finish()
            step_seconds = statistics.median(line["model_seconds"] for line in metrics(reference))
            quota = args.kills * number // len(LAYOUTS)
            while phases.total() < quota:
                run, runs = folder / f"run-{runs}", runs + 1
                while phases.total() < quota and (
                    phase := attempt(start(run), run, rng, step_seconds)
                ):
                    phases[phase] += 1
                start(run).finish()
                assert run_fingerprint(run) == run_fingerprint(reference), (
                    f"{layout}: a killed run came out different"
                )
            print(f"{layout}: {phases.total()} kills so far, all {runs} runs identical", flush=True)
    print(dict(phases))


if __name__ == "__main__":
    main()
