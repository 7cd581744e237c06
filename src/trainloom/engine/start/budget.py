"""Turning a time budget into a number of steps."""

import itertools
import statistics
import time

from trainloom.engine.config.schema import parse_seconds
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader
from trainloom.engine.validation import MIN_INTERVAL, VALIDATIONS

TARGET_FRACTION = 0.95  # of the budget, since a short trial overestimates the speed
MIN_FRACTION = (
    0.25  # of the budget goes to training, however long fitting and encoding the data took
)
WARM_UP_STEPS = 2  # these compile kernels


def steps_within_budget(
    trial_learner: Learner, loader: BatchLoader, valid_length: float, spent_seconds: float
) -> int:
    """Time real updates for a short while, which itself counts against the budget.

    What is left after `spent_seconds` is shared equally by the run and its further rounds.
    """
    config, hardware = trial_learner.config, trial_learner.hardware
    assert config.budget is not None
    budget = parse_seconds(config.budget)
    trial_seconds = min(0.03 * budget, max(3, budget / 400), 10)  # seconds
    ends: list[float] = []  # the clock after each timed step, and once before the first
    with loader.stream(range(10**9), hardware) as stream:
        for rank_batch in stream:
            trial_learner.update(rank_batch, lr_factor=0.1)
            hardware.wait()
            if rank_batch.step + 1 >= WARM_UP_STEPS:
                ends.append(time.perf_counter())
                if (
                    len(ends) > 1
                    and trial_learner.world.any(ends[-1] - ends[0] >= trial_seconds)[0]
                ):
                    break

    late = ends[len(ends) // 3 :]  # early steps still meet new shapes, and build kernels for them
    durations = [end - start for start, end in itertools.pairwise(late)]
    # The median leaves out one-off stalls. But workers deliver in bursts, whose waits do recur.
    per_step = (statistics.mean if hardware.workers else statistics.median)(durations)
    seconds_left = TARGET_FRACTION * max(budget - spent_seconds, MIN_FRACTION * budget)
    seconds_left = (seconds_left - (ends[-1] - ends[0])) / (1 + loader.recipe.num_rounds(config))
    step_length = float(loader.split.lengths.sum()) / loader.plan.steps_per_epoch
    per_validation = per_step * valid_length / step_length / 2  # a forward pass, and its scoring
    if config.validation.every_steps:
        per_step += per_validation / config.validation.every_steps
    else:
        count = min(VALIDATIONS, 1 + seconds_left / (MIN_INTERVAL * per_step + per_validation))
        seconds_left -= min(
            (count + loader.recipe.scores_its_start) * per_validation, seconds_left / 2
        )
    return trial_learner.world.run_on_main(lambda: max(1, int(seconds_left / per_step)))
