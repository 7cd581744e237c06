"""Shuffled samples a second against lerobot's loader, on a video set that lerobot wrote.

The set has one 640 by 480 camera in AV1. Trainloom gives whole batches for the `pi0` preset, at
224 pixels, in one process. lerobot gets the best of its backends and numbers of workers.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import lerobot, machine
from benchmarks.training_setup import steps_of

EPISODES, FRAMES, BATCHES = 4, 200, 12


def time_trainloom(folder, cache_gb):
    """Seconds to prepare, and samples a second."""
    flags = {"train": [str(folder)], "preset": "pi0", "dataset.cache_gb": cache_gb}
    start = time.perf_counter()
    loader, _ = steps_of("pi0", folder, flags | {"validation.share": 0})
    ready = time.perf_counter()
    count = sum(len(x[0]["state"]) for step in range(BATCHES) for x in loader[step].micro_batches)
    return ready - start, count / (time.perf_counter() - ready)


def compare_loaders():
    """Yields the lines of the report."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["TRAINLOOM_CACHE"] = Path(scratch, "set"), scratch
        lerobot("write", folder, EPISODES, FRAMES, 480, 640)
        rates = {}
        for choice in itertools.product(("torchcodec", "pyav"), (0, os.cpu_count())):
            try:
                rates[choice] = lerobot("load", folder, 50, *choice, BATCHES)
            except subprocess.CalledProcessError:
                print(f"lerobot failed with {choice}. torchcodec needs FFmpeg's libraries.")
        yield f"lerobot's loader: { {choice: round(rate) for choice, rate in rates.items()} }"
        for name, cache_gb in (("cached", 20), ("on the fly", 0)):
            seconds, rate = time_trainloom(folder, cache_gb)
            speedup = rate / max(rates.values())
            yield f"{name}: {rate:,.0f} a second, {speedup:.1f}x, after {seconds:.1f} s to prepare"


def main():
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    print(machine(), *compare_loaders(), sep="\n")


if __name__ == "__main__":
    main()
