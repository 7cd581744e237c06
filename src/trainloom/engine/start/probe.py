"""Finding how much of a batch fits in a GPU's memory at once."""

import dataclasses
import functools
import math
from collections.abc import Callable

import torch

from trainloom.engine import validation
from trainloom.engine.config.schema import Config
from trainloom.engine.data.examples import Split
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader

HEADROOM = 0.85  # of free memory, leaving room for fragmentation


def largest_count(
    peak_for: Callable[[int], float], max_count: int, capacity: float, may_overflow: bool = False
) -> int:
    """How many examples fit, from 1 to `max_count`. `peak_for(0)` is the memory held at rest.

    It tries only a count that the last two trials predict will fit, because a rank that ran out of
    memory in a collective would leave the others waiting. If it `may_overflow`, it always tries
    two, since much of the first example's cost can be shared, as that of casting the weights is.
    """
    at_rest, count, peak = peak_for(0), 1, peak_for(1)
    slope = peak - at_rest
    while count < max_count and peak <= capacity:
        fits = count + int((capacity - peak) / slope + 1e-9) if slope > 0 else max_count
        larger = min(2 * count, max_count, max(fits, 2 * may_overflow))
        if larger <= count:
            break
        if (larger_peak := peak_for(larger)) > capacity:  # as attention makes it, or fragmentation
            max_count = (count + larger) // 2
            continue
        count, peak, slope = larger, larger_peak, (larger_peak - peak) / (larger - count)
    return count


def with_probed_sizes(
    config: Config, learner: Learner, loader: BatchLoader, valid: Split
) -> Config:
    """The largest micro-batch and validation batch that fit, by trials on a throwaway learner.

    Copies of the longest example bound a micro-batch's length. Copies of the shortest bound its
    size, since to some models every example costs the same.
    """
    recipe, plan, world = loader.recipe, loader.plan, learner.world
    longest, shortest = recipe.largest(loader.split), int(plan.lengths.argmin())
    learner.update(loader.repeated(longest, 1), lr_factor=0)  # libraries allocate their workspaces
    probe = _Probe(learner)

    def training_count(index: int, max_count: int) -> int:
        # The gradients stay, as they do while micro-batches accumulate.
        return probe.fit(lambda count: learner.accumulate(loader.repeated(index, count)), max_count)

    learner.accumulate(loader.repeated(longest, 1))
    length, least = float(plan.lengths[longest]), float(plan.lengths[shortest])
    most = min(plan.largest_batch / length, config.batch.size or math.inf)
    count = training_count(longest, int(most / world.size) + 2)  # ranks' shares are uneven
    batch = dataclasses.replace(config.batch, micro_length=count * length)
    most = min(count * length / least, batch.size or math.inf, len(plan.lengths))
    if most >= count + 1 and (size := training_count(shortest, int(most))) < int(most):
        batch = dataclasses.replace(batch, micro_size=size)

    batch_size = config.validation.batch_size
    if len(valid):
        learner.take_gradients()
        with learner.evaluating():
            trial = functools.partial(validation.rehearse, recipe, learner, valid)
            batch_size = probe.fit(trial, batch_size)
    options = dataclasses.replace(config.validation, batch_size=batch_size)
    return dataclasses.replace(config, batch=batch, validation=options)


class _Probe:
    def __init__(self, learner: Learner) -> None:
        self.world, self.memory = learner.world, torch.get_device_module(learner.hardware.device)
        self.capacity = HEADROOM * (self.memory.mem_get_info()[0] + self.memory.memory_reserved())

    def fit(self, trial: Callable[[int], object], max_count: int) -> int:
        def peak_for(count: int) -> float:
            self.memory.reset_peak_memory_stats()
            try:
                if count:
                    trial(count)
            except torch.OutOfMemoryError:
                if count == 1 or self.world.size > 1:
                    raise
                return math.inf
            return max(self.world.gather(self.memory.max_memory_allocated() / self.capacity))

        return largest_count(peak_for, max_count, 1.0, may_overflow=self.world.size == 1)
