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
TRAINLOOM = "trainloom_update"  # our module in `benchmarks.peers.steps`


class Comparison(NamedTuple):
    variant: str  # the peer's fastest
    ratios: list[float]  # quartiles of the peer's step time over Trainloom's
    seconds: tuple[float, float]  # a step of Trainloom, and of the peer
    peak_bytes: tuple[float, float]  # Trainloom, and the peer's leanest variant


def median_step(loader):
    """Every turn repeats one batch of median size, so that a peer never meets a new shape."""
    sizes = [loader.plan.lengths[loader.plan.batch(step)].sum() for step in range(21)]
    return int(np.argsort(sizes)[len(sizes) // 2])


def make_job(loader):
    step = median_step(loader)
    ((batch, *_),) = loader[step].micro_batches
    recipe = loader.recipe
    hardware = set_up(recipe.config.hardware)
    tensors = {key: torch.as_tensor(x) for key, x in batch.items() if hasattr(x, "shape")}
    if isinstance(labels := batch.get("labels"), list):
        tensors["labels"] = list(map(torch.from_numpy, labels))
        tensors["label_counts"] = torch.tensor(list(map(len, labels)))
    return {
        "loader": pickle.dumps(loader),
        "step": step,
        "batch": tensors,
        "symbols": len(getattr(recipe, "alphabet", "")),
        "weights": sum(weight.numel() for weight in recipe.build_model().parameters()),
        "device": hardware.device.type,
        "precision": hardware.precision,
    }


@contextlib.contextmanager
def step_process(python, module, job_path, variant):
    """Yields a function that has the process take a step, and returns (seconds, peak bytes)."""
    read_fd, write_fd = os.pipe()
    command = [python, "-m", f"benchmarks.peers.steps.{module}", job_path, variant, str(write_fd)]
    streams = {"stdin": subprocess.PIPE, "stdout": sys.stderr, "pass_fds": [write_fd]}
    with subprocess.Popen(command, bufsize=0, **streams) as process, os.fdopen(read_fd) as answers:
        os.close(write_fd)

        def step():
            process.stdin.write(b"\n")
            if not (answer := answers.readline()):
                raise RuntimeError(f"{module} ({variant}) has failed, as above.")
            return tuple(map(float, answer.split()))

        yield step


def compare_steps(loader, module, variants, python=sys.executable):
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        torch.save(make_job(loader), job_path := Path(scratch, "job.pt"))
        sides = {}
        for variant in ("trainloom", *variants):
            program = (sys.executable, TRAINLOOM) if variant == "trainloom" else (python, module)
            sides[variant] = stack.enter_context(step_process(*program, job_path, variant))
            warm_seconds = [sides[variant]()[0] for _ in range(WARM_UP)][-1]
        # The first of two short steps in a row brings the side's weights back into the cache.
        repeats, num_rounds = (2, 21) if warm_seconds < 0.3 else (1, 7)
        rounds = [
            [[step() for _ in range(repeats)][-1] for step in sides.values()]
            for _ in range(num_rounds)
        ]
    times, peaks = (dict(zip(sides, by_side, strict=True)) for by_side in np.array(rounds).T)
    medians = {variant: statistics.median(seconds) for variant, seconds in times.items()}
    print({variant: f"{1000 * medians[variant]:.1f} ms" for variant in sides}, file=sys.stderr)
    fastest = min(variants, key=medians.get)
    return Comparison(
        fastest,
        ratio(times[fastest], times["trainloom"]),
        (medians["trainloom"], medians[fastest]),
        (peaks["trainloom"][-1], min(peaks[variant][-1] for variant in variants)),
    )
