"""Finding how much of a batch fits in a GPU's memory at once."""

from collections.abc import Callable

import torch

from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader

HEADROOM = 0.85  # of free memory, leaving room for fragmentation and validation


def largest_count(peak_for: Callable[[int], float], wanted: int, room: float) -> int:
    """How many examples fit, up to `wanted`.

    It only tries a count that the last two trials predict will fit, because a rank that ran out
    of memory in the middle of a collective would leave the others waiting.
    """
    count, peak = 1, peak_for(1)
    slope = peak / 2  # a guess until there are two points: weights and state take the rest
    while count < wanted:
        fits = count + int((room - peak) / slope) if slope > 0 else wanted
        larger = min(2 * count, wanted, fits)
        if larger <= count:
            break
        larger_peak = peak_for(larger)
        if larger_peak > room:
            break
        count, peak, slope = larger, larger_peak, (larger_peak - peak) / (larger - count)
    return count


def probe_micro_length(throwaway: Learner, steps: BatchLoader) -> float:
    """The most data for one forward pass, tried on a batch of the longest example."""
    world, device, plan = throwaway.world, throwaway.hardware.device, steps.plan
    index = steps.recipe.largest(steps.split)
    longest = float(plan.lengths[index])
    wanted = int(plan.largest_batch / world.size / longest) + 2  # a rank's share, dealt unevenly
    throwaway.update(steps.repeated(index, 1), lr_factor=0)  # libraries take their workspaces
    memory = torch.get_device_module(device)
    room = HEADROOM * (memory.mem_get_info()[0] + memory.memory_reserved())

    def peak_for(count: int) -> float:
        memory.reset_peak_memory_stats()
        throwaway.accumulate(steps.repeated(index, count))  # gradients stay, as when accumulating
        return max(world.gather(memory.max_memory_allocated() / room))

    return largest_count(peak_for, wanted, room=1.0) * longest
