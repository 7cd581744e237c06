"""Keeping a run to its --budget, by revising its number of steps as the machine's speed shows."""

import time
from dataclasses import dataclass

from trainloom.engine.config.length import plans
from trainloom.engine.config.schema import Config
from trainloom.engine.validation import MIN_INTERVAL, validations_left

TARGET_FRACTION = (
    0.98  # of the budget, at most. The rest is for tuning inference and writing the model.
)
MIN_FRACTION = 0.25  # of the budget goes to training, however long preparing the data took
WARM_UP_STEPS = 2  # these compile kernels and start loader workers
REVIEW_SHARE, MIN_REVIEW_SECONDS = 0.2, 2.0  # the pace is measured over this much of what is left
TOLERANCE = 0.03  # of the steps that are left. A smaller error waits for the next review.


def now() -> float:
    return time.monotonic()


def steps_within(
    config: Config, step: int, seconds: float, per_step: float, per_validation: float
) -> int:
    """The number of steps after `step` that fit in `seconds` with their validations."""
    seconds -= per_validation  # the last one
    if every := config.validation.every_steps:
        return max(int(seconds / (per_step + per_validation / every)), 1)
    with_all = (seconds - validations_left(config, step) * per_validation) / per_step
    return max(int(with_all), int(seconds / (per_step + per_validation / MIN_INTERVAL)), 1)


@dataclass
class Pacer:
    """Its clock counts the work that the run has kept, over all the commands that trained it."""

    deadline: float  # on that clock
    origin: float  # the `now` at which that clock read 0
    validation_steps: float  # the cost of a validation in steps, until one has been timed

    def __post_init__(self) -> None:
        self._per_validation: float | None = None
        self._since, self._steps, self._validating = now(), -WARM_UP_STEPS, 0.0

    @property
    def seconds(self) -> float:
        return now() - self.origin

    def validated(self, seconds: float) -> None:
        self._per_validation = seconds
        self._validating += seconds

    def stepped(self) -> bool:
        """Counts a step. Returns whether enough of them have been timed for `review`."""
        self._steps += 1
        if self._steps <= 0:
            self._since, self._validating = now(), 0.0
            return False
        wanted = max(REVIEW_SHARE * (self.origin + self.deadline - self._since), MIN_REVIEW_SECONDS)
        return now() - self._since - self._validating >= wanted

    def review(self, config: Config, step: int) -> int | None:
        """A better total of steps, if there is one."""
        per_step = max(now() - self._since - self._validating, 1e-6) / self._steps
        self._since, self._steps, self._validating = now(), 0, 0.0
        decided_at, total = plans(config)[-1]
        if not decided_at < step < total:  # a resumed run keeps what it had decided before the kill
            return None
        per_validation = self._per_validation or self.validation_steps * per_step
        left = steps_within(config, step, self.deadline - self.seconds, per_step, per_validation)
        return step + left if abs(step + left - total) > TOLERANCE * left else None
