"""Shuffled samples a second against lerobot's loader, on a video set that lerobot wrote.

The set has one 640 by 480 camera in AV1. Ours gives whole batches for the `pi0` preset, at 224
pixels, in one process. lerobot gets the best of its backends and numbers of workers.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import lerobot, machine
from trainloom import recipes
from trainloom.engine.loader import Steps
from trainloom.engine.plan import Plan
from trainloom.engine.prepare import prepare
from trainloom.engine.reporter import Reporter
from trainloom.engine.resolve import resolve

EPISODES, FRAMES, BATCHES = 4, 200, 12


def ours(folder, room):
    """Seconds to prepare, and samples a second."""
    flags = {"train": [str(folder)], "preset": "pi0", "dataset.cache_gb": room}
    config = resolve("pi0", recipes.presets("pi0"), flags | {"validation.share": 0})
    kind, quiet, start = recipes.recipe_class("pi0"), Reporter(), time.perf_counter()
    data = prepare(kind, config, quiet)
    recipe = kind(config, kind.fit(config, data.train, quiet))
    split = data.encoded(kind, config, recipe.assets, quiet).train
    steps = Steps(recipe, split, Plan(split.lengths, split.sources, config.batch, config.seed))
    ready = time.perf_counter()
    count = sum(len(x[0]["state"]) for step in range(BATCHES) for x in steps[step].micro_batches)
    return ready - start, count / (time.perf_counter() - ready)


def main():
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["TRAINLOOM_CACHE"] = Path(scratch, "set"), scratch
        lerobot("write", folder, EPISODES, FRAMES, 480, 640)
        rates = {}
        for choice in itertools.product(("torchcodec", "pyav"), (0, os.cpu_count())):
            try:
                rates[choice] = lerobot("load", folder, 50, *choice, BATCHES)
            except subprocess.CalledProcessError:
                print(f"lerobot failed with {choice}. torchcodec needs FFmpeg's libraries.")
        print("lerobot:", {choice: round(rate) for choice, rate in rates.items()})
        for name, room in (("cached", 20), ("on the fly", 0)):
            seconds, rate = ours(folder, room)
            times = rate / max(rates.values())
            print(f"{name}: {rate:,.0f} a second, {times:.1f}x, after {seconds:.1f} s to prepare")


if __name__ == "__main__":
    main()
