"""What the engine's loop costs over a bare one, with the `small` recogniser.

The bare loop loads, augments and collates the same batches, and runs the same model, clipping and
optimizers. It has no plan, keyed randomness, guard against non-finite values or metrics. The two
take turns, ten steps at a time, inside one real run. Validation and checkpoints happen a few times
a run, so they are timed apart.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import machine, ratio
from trainloom.engine import loop
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.prepare import prepare
from trainloom.engine.distributed.parallel import DataParallel
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import set_up
from trainloom.engine.optim.optimizers import Optimizers
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.engine.start.resolve import resolve
from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.recipe import AsrRecipe

STEPS_PER_TURN, TURNS = 10, 40


def bare_loop(config):
    """Yields after each turn."""
    hardware, split = set_up(config.hardware), prepare(AsrRecipe, config, Reporter()).train
    plan = Plan(split.lengths, split.sources, config.batch, config.seed)
    batches = [plan.batch(step).tolist() for step in range(config.steps)]
    recipe, rng = (
        AsrRecipe(config, AsrRecipe.fit(config, split, Reporter())),
        np.random.default_rng(0),
    )
    model = recipe.build_model().to(hardware.device)
    named, layout = dict(model.named_parameters()), DataParallel(World(), hardware.device)
    optimizers = Optimizers(
        model, named, config.optim, recipe.outer_modules, layout, hardware.precision
    )
    weights, no_skip = list(named.values()), torch.zeros((), device=hardware.device)
    for step, indices in enumerate(batches, 1):
        batch = recipe.collate([recipe.load(split, index, rng, True) for index in indices])
        with hardware.autocast():
            loss = (
                sum(recipe.loss(model, hardware.move(batch)).values()) / recipe.counts(batch)["ctc"]
            )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, config.optim.clip_norm, foreach=True)
        optimizers.step([weight.grad for weight in weights], 1, skip=no_skip)
        model.zero_grad()
        if step % STEPS_PER_TURN == 0:
            hardware.wait()
            yield


class TurnTaker(Reporter):
    """Runs a turn of the bare loop each time the engine reports the end of a turn."""

    def __init__(self, bare):
        self.bare, self.engine_times, self.bare_times = bare, [], []
        self.turn_start = time.perf_counter()

    def advance(self, done, detail):
        if done % STEPS_PER_TURN:
            return
        start = time.perf_counter()
        self.engine_times.append(start - self.turn_start)
        next(self.bare)
        self.turn_start = time.perf_counter()
        self.bare_times.append(self.turn_start - start)

    def task(self, label, total, done=0):
        return (
            contextlib.nullcontext(self.advance)
            if label == "Training"
            else super().task(label, total)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    flags = {
        "train": [parser.parse_args().data],
        "steps": STEPS_PER_TURN * TURNS,
        "log.every_steps": STEPS_PER_TURN,
    }
    config = resolve("asr", PRESETS, {**flags, "validation.every_steps": 10**9})
    turn_taker = TurnTaker(bare_loop(config))
    with tempfile.TemporaryDirectory() as folder:
        loop.train(AsrRecipe, config, Run(Path(folder)), turn_taker, Stop())
        rest = time.perf_counter() - turn_taker.turn_start
    ending = rest + turn_taker.engine_times[-1] - turn_taker.engine_times[-2]
    steady = slice(2, -1)  # without start-up and the final validation
    engine, bare = turn_taker.engine_times[steady], turn_taker.bare_times[steady]
    low, median, high = (100 * (value - 1) for value in ratio(engine, bare))
    print(machine())
    print(f"bare loop: {1000 * statistics.median(bare) / STEPS_PER_TURN:.1f} ms a step")
    print(f"overhead {median:.1f}% (quartiles {low:.1f} to {high:.1f})")
    print(f"one validation, checkpoint and model: {ending:.2f} s")


if __name__ == "__main__":
    main()
