"""SIGKILL a training command at random moments, and compare each run with an uninterrupted one.

Each recipe's `tiny` preset runs in two of five layouts: 1, 2 or 3 processes, with and without
loader workers and sharding. Runs have weight averaging, frequent checkpoints, and dropout where it
is a setting. Each kill hits the whole command or one of its processes. One in five comes during
start-up; the rest come once the run folder is being written.
"""

import argparse
import collections
import contextlib
import functools
import os
import random
import signal
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import trainloom
from tests import encoders
from tests.processes import Command
from tests.support import (
    checkpoints,
    make_corpus,
    make_prose,
    make_voices,
    metrics,
    run_fingerprint,
)
from trainloom.recipes.registry import BUILT_IN, get_spec

FLAGS = (
    "--preset tiny --steps 60 --optim.ema-decay 0.9 --hardware.threads 1 "
    "--checkpoint.every-steps 2 --validation.every-steps 7 --log.every-steps 3"
)
LAYOUTS = (
    "--processes 1",
    "--processes 2",
    "--processes 3",
    "--processes 1 --hardware.workers 1",
    "--processes 2 --hardware.shard",
)


def make_data(recipe, folder):
    makers = {
        "asr": lambda: make_corpus(folder, 40),
        "bert": lambda: make_prose(folder),
        "classify": lambda: encoders.make_labelled(folder),
        "tag": lambda: encoders.make_tagged(folder),
        "embed": lambda: encoders.make_pairs(folder),
    }
    if recipe == "pi0":
        trainloom("record", "blocks", "--out", folder, "--episodes", 6)
        return folder
    folder.mkdir()
    return makers.get(recipe, lambda: make_voices(folder, 30))()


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


def kill_runs(start, folder, num_kills, rng):
    """The phases of the kills. Every run is then finished, and compared."""
    start(reference := folder / "whole").finish()
    step_seconds = statistics.median(line["model_seconds"] for line in metrics(reference))
    phases = []
    while len(phases) < num_kills:
        run = Path(tempfile.mkdtemp(dir=folder)) / "run"
        while len(phases) < num_kills and (phase := attempt(start(run), run, rng, step_seconds)):
            phases.append(phase)
        start(run).finish()
        assert run_fingerprint(run) == run_fingerprint(reference), "a killed run came out different"
    return phases


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--recipes", nargs="+", choices=BUILT_IN, default=list(BUILT_IN))
    args = parser.parse_args()
    rng, phases = random.Random(args.seed), collections.Counter()
    cases = [
        (recipe, LAYOUTS[(number + shift) % len(LAYOUTS)])
        for number, recipe in enumerate(BUILT_IN)
        for shift in (0, 4)
        if recipe in args.recipes
    ]
    for number, (recipe, layout) in enumerate(cases, 1):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            os.environ["TRAINLOOM_CACHE"] = str(folder / "cache")
            data, flags = make_data(recipe, folder / "data"), f"{FLAGS} {layout}"
            if hasattr(getattr(get_spec(recipe).default_preset(), "model", None), "dropout"):
                flags += " --model.dropout 0.1"
            start = functools.partial(Command, recipe, data, flags, "--out")
            quota = args.kills * number // len(cases) - phases.total()
            phases.update(kill_runs(start, folder, quota, rng))
        print(f"{recipe} {layout}: identical, with {phases.total()} kills so far", flush=True)
    print(dict(phases))


if __name__ == "__main__":
    main()
