"""The first plan of a run under --budget: its deadline, and the steps that fit."""

import itertools
import statistics

from trainloom.engine import pacing
from trainloom.engine.config.schema import parse_seconds
from trainloom.engine.data.examples import Split
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader


def seconds_per_step(trial_learner: Learner, loader: BatchLoader) -> float:
    """Time real updates for a short while."""
    hardware, budget = trial_learner.hardware, parse_seconds(str(trial_learner.config.budget))
    trial_seconds = min(0.03 * budget, max(3, budget / 400), 10)
    ends: list[float] = []  # the clock after each timed step, and once before the first
    with loader.stream(range(10**9), hardware) as stream:
        for rank_batch in stream:
            trial_learner.update(rank_batch, lr_factor=0.1)
            hardware.wait()
            if rank_batch.step + 1 >= pacing.WARM_UP_STEPS:
                ends.append(pacing.now())
                if (
                    len(ends) > 1
                    and trial_learner.world.any(ends[-1] - ends[0] >= trial_seconds)[0]
                ):
                    break

    late = ends[len(ends) // 3 :]  # early steps still meet new shapes, and build kernels for them
    durations = [end - start for start, end in itertools.pairwise(late)]
    # The median leaves out one-off stalls. But workers deliver in bursts, whose waits do recur.
    return max((statistics.mean if hardware.workers else statistics.median)(durations), 1e-6)


def deadline(budget: str, spent_seconds: float, ending_seconds: float, num_rounds: int) -> float:
    """In seconds from the command's start. The run and its further rounds share what is left."""
    seconds = parse_seconds(budget)
    endings = max((1 - pacing.TARGET_FRACTION) * seconds, ending_seconds * (1 + num_rounds))
    left = max(seconds - endings - spent_seconds, pacing.MIN_FRACTION * seconds)
    return spent_seconds + left / (1 + num_rounds)


def validation_steps(loader: BatchLoader, valid: Split) -> float:
    """A guess at the cost of a validation, in steps: a forward pass, and its scoring."""
    step_length = float(loader.split.lengths.sum()) / loader.plan.steps_per_epoch
    return float(valid.lengths.sum()) / step_length / 2
