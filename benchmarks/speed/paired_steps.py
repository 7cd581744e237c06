"""Training steps of Trainloom and of a peer, each in its own process, taking turns."""

import contextlib
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.common import ratio
from trainloom.engine.hardware import set_up

WARM_UP = 3


class Result(NamedTuple):
    variant: str  # the peer's fastest
    ratios: list[float]  # the quartiles of its time over ours
    seconds: tuple[float, float]  # of our step, and of its
    peaks: tuple[float, float]  # in bytes: ours, and that of the peer's leanest variant


def job_of(steps):
    """Every turn repeats one batch, so that a peer never meets a new shape."""
    sizes = [steps.plan.lengths[steps.plan.batch(step)].sum() for step in range(21)]
    step, recipe = int(np.argsort(sizes)[len(sizes) // 2]), steps.recipe
    ((batch, *_),), hardware = steps[step].micro_batches, set_up(recipe.config.hardware)
    plain = {k: torch.as_tensor(x) for k, x in batch.items() if hasattr(x, "shape")}
    if isinstance(labels := batch.get("labels"), list):
        plain["labels"] = list(map(torch.from_numpy, labels))
        plain["label_counts"] = torch.tensor(list(map(len, labels)))
    return {
        "steps": pickle.dumps(steps),
        "step": step,
        "batch": plain,
        "symbols": len(getattr(recipe, "alphabet", "")),
        "weights": sum(weight.numel() for weight in recipe.build_model().parameters()),
        "device": hardware.device.type,
        "precision": hardware.precision,
    }


@contextlib.contextmanager
def contender(python, name, job, variant):
    """A function that has it take a step, and returns the seconds and the peak bytes."""
    ours, theirs = os.pipe()
    command = [python, "-m", f"benchmarks.peers.steps.{name}", job, variant, str(theirs)]
    streams = {"stdin": subprocess.PIPE, "stdout": sys.stderr, "pass_fds": [theirs]}
    with subprocess.Popen(command, bufsize=0, **streams) as process, os.fdopen(ours) as answers:
        os.close(theirs)

        def step():
            process.stdin.write(b"\n")
            if not (answer := answers.readline()):
                raise RuntimeError(f"The contender {name} ({variant}) has failed, as above.")
            return tuple(map(float, answer.split()))

        yield step


def duel(steps, peer, variants, python=sys.executable):
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        torch.save(job_of(steps), job := Path(scratch, "job.pt"))
        sides = {}
        for variant in ("ours", *variants):
            program = (sys.executable, "ours") if variant == "ours" else (python, peer)
            sides[variant] = stack.enter_context(contender(*program, job, variant))
            warm = [sides[variant]()[0] for _ in range(WARM_UP)][-1]
        # The first of two short steps in a row brings the side's weights back into the cache.
        repeats, count = (2, 21) if warm < 1 else (1, 5)
        rounds = [
            [[step() for _ in range(repeats)][-1] for step in sides.values()] for _ in range(count)
        ]
    times, peaks = (dict(zip(sides, own, strict=True)) for own in np.array(rounds).T)
    seconds = {variant: statistics.median(own) for variant, own in times.items()}
    best = min(variants, key=seconds.get)
    print({variant: f"{1000 * own:.1f} ms" for variant, own in seconds.items()}, file=sys.stderr)
    memory = peaks["ours"][-1], min(peaks[variant][-1] for variant in variants)
    return Result(best, ratio(times[best], times["ours"]), (seconds["ours"], seconds[best]), memory)
