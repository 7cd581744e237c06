"""Step time, FLOP rate, start-up time and memory of `trainloom train` with the default preset."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import measured, race, trainloom
from benchmarks.training_setup import learner_of, steps_of

SHORT, LONG = 100, 1000  # steps


class Figures(NamedTuple):
    step_seconds: float
    flops: float  # a second, in the model's matrix products
    waiting: float  # the fraction of the time spent waiting for data
    start_seconds: float
    peak_mb: float
    growth: float  # of the peak, from the short run to the long one


def matmul_peak(hardware):
    """FLOPs a second of the best square product."""

    def rate(size):
        x = torch.randn(size, size, device=hardware.device)
        with hardware.autocast():
            x = x @ x / size  # now in the type of the training's products
        times = race({size: lambda: (x @ x, hardware.wait())}, rounds=20)[size]
        return 2 * size**3 / min(times)

    return max(map(rate, (512, 1024, 2048, *[8192] * (hardware.device.type == "cuda"))))


def flops_per_step(loader, steps=range(20)):
    """Forward and backward. Muon's products do not count, nor does what our own kernels compute."""
    learner, batches = learner_of(loader.recipe), [loader[step] for step in steps]
    with FlopCounterMode(display=False) as counter:
        for batch in batches:
            learner.accumulate(batch)
    return counter.get_total_flops() / len(batches)


def seconds_to_first_step(name, data, run):
    """Until step 1 is in the metrics file. That includes timing steps to plan the budget."""
    command = [sys.executable, "-m", "trainloom", "train", name, data, "--out", run]
    metrics, start = run / "metrics.jsonl", time.perf_counter()
    with subprocess.Popen([*command, "--log.every-steps", "1"]) as process:
        while not (metrics.exists() and metrics.stat().st_size):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    return time.perf_counter() - start


def default_run(name, data):
    trainloom("prepare", name, data)
    flops = flops_per_step(steps_of(name, data, {})[0])  # which also compiles the kernels
    with tempfile.TemporaryDirectory() as scratch:
        short_peak, long_peak = (
            measured("train", name, data, "--out", Path(scratch, str(steps)), "--steps", steps)[2]
            for steps in (SHORT, LONG)
        )
        lines = Path(scratch, str(LONG), "metrics.jsonl").read_bytes().splitlines()
        start = seconds_to_first_step(name, data, Path(scratch, "start"))
    data_seconds, model_seconds = (
        sum(json.loads(line)[key] for line in lines) / len(lines)
        for key in ("data_seconds", "model_seconds")
    )
    step = data_seconds + model_seconds
    return Figures(
        step, flops / step, data_seconds / step, start, long_peak, long_peak / short_peak
    )
