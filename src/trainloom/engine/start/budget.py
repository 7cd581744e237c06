"""Turning a time budget into a number of steps."""

import time

from trainloom.engine.config.schema import parse_seconds
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader
from trainloom.engine.validation import VALIDATIONS

AIM = 0.95  # of the budget, since a short trial flatters a machine
WARM_UP_STEPS = 2  # these compile kernels


def steps_within_budget(throwaway: Learner, steps: BatchLoader, valid_length: float) -> int:
    """Time real updates for a short while, which itself counts against the budget."""
    config, hardware = throwaway.config, throwaway.hardware
    assert config.budget is not None
    budget = parse_seconds(config.budget)
    trial = min(0.03 * budget, max(3, budget / 400), 10)  # seconds
    ends: list[float] = []  # the clock after each timed step, and once before the first
    with steps.stream(range(10**9), hardware) as stream:
        for work in stream:
            throwaway.update(work, lr_factor=0.1)
            hardware.wait()
            if work.step + 1 >= WARM_UP_STEPS:
                ends.append(time.perf_counter())
                if len(ends) > 1 and throwaway.world.any(ends[-1] - ends[0] >= trial)[0]:
                    break

    late = ends[len(ends) // 3 :]  # early steps still meet new shapes, and build kernels for them
    per_step = (late[-1] - late[0]) / (len(late) - 1)
    left = AIM * budget - (ends[-1] - ends[0])
    step_length = float(steps.split.lengths.sum()) / steps.plan.steps_per_epoch
    per_validation = per_step * valid_length / step_length / 2  # a forward pass, and its scoring
    if config.validation.every_steps:
        per_step += per_validation / config.validation.every_steps
    else:
        left -= min(VALIDATIONS * per_validation, left / 2)
    return throwaway.world.lead(lambda: max(1, int(left / per_step)))
