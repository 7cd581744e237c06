"""Finding how much of a batch fits in a GPU's memory at once."""

from collections.abc import Callable

import torch

from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader

HEADROOM = 0.85  # of free memory, leaving room for fragmentation and validation


def largest_count(peak_for: Callable[[int], float], max_count: int, capacity: float) -> int:
    """How many examples fit, up to `max_count`.

    It only tries a count that the last two trials predict will fit, because a rank that ran out
    of memory in the middle of a collective would leave the others waiting.
    """
    count, peak = 1, peak_for(1)
    slope = peak / 2  # a guess until there are two points: weights and state take the rest
    while count < max_count:
        fits = count + int((capacity - peak) / slope) if slope > 0 else max_count
        larger = min(2 * count, max_count, fits)
        if larger <= count:
            break
        larger_peak = peak_for(larger)
        if larger_peak > capacity:
            break
        count, peak, slope = larger, larger_peak, (larger_peak - peak) / (larger - count)
    return count


def probe_micro_length(trial_learner: Learner, loader: BatchLoader) -> float:
    """The largest micro-batch length that fits, measured on copies of the longest example."""
    world, device, plan = trial_learner.world, trial_learner.hardware.device, loader.plan
    index = loader.recipe.largest(loader.split)
    longest = float(plan.lengths[index])
    max_count = int(plan.largest_batch / world.size / longest) + 2  # ranks' shares are uneven
    trial_learner.update(
        loader.repeated(index, 1), lr_factor=0
    )  # libraries allocate their workspaces
    memory = torch.get_device_module(device)
    capacity = HEADROOM * (memory.mem_get_info()[0] + memory.memory_reserved())

    def peak_for(count: int) -> float:
        memory.reset_peak_memory_stats()
        trial_learner.accumulate(
            loader.repeated(index, count)
        )  # gradients stay, as when accumulating
        return max(world.gather(memory.max_memory_allocated() / capacity))

    return largest_count(peak_for, max_count, capacity=1.0) * longest
