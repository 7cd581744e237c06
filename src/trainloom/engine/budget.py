"""Turning a time budget into a number of steps."""

import time

from trainloom.engine.config import parse_seconds
from trainloom.engine.learner import Learner
from trainloom.engine.loader import Steps
from trainloom.engine.validation import VALIDATIONS

AIM = 0.95  # of the budget, since a short trial flatters a machine
WARM_UP_STEPS = 2  # these compile kernels and allocate optimizer state


def steps_within_budget(throwaway: Learner, steps: Steps, valid_length: float) -> int:
    """Time real updates for a short while, which itself counts against the budget."""
    config, hardware = throwaway.config, throwaway.hardware
    assert config.budget is not None
    budget = parse_seconds(config.budget)
    start, timed, length = time.perf_counter(), 0, 0.0
    with steps.stream(range(10**9), hardware) as stream:
        for work in stream:
            throwaway.update(work, lr_factor=0.1)
            hardware.wait()
            if work.step < WARM_UP_STEPS:
                start = time.perf_counter()
                continue
            timed, spent = timed + 1, time.perf_counter() - start
            length += float(steps.split.lengths[steps.plan.batch(work.step)].sum())
            if throwaway.world.any(spent >= min(0.03 * budget, 10))[0]:
                break

    per_step, left = spent / timed, AIM * budget - spent
    per_validation = valid_length * spent / length / 2  # a forward pass, and its scoring
    if config.validation.every_steps:
        per_step += per_validation / config.validation.every_steps
    else:
        left -= min(VALIDATIONS * per_validation, left / 2)
    return throwaway.world.lead(lambda: max(1, int(left / per_step)))
