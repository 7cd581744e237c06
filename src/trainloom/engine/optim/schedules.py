"""Learning-rate schedules. Each is a pure function of the step, so none has state to save."""

import math

from trainloom.engine.config.length import planned_position, plans
from trainloom.engine.config.schema import Config


def lr_factor(config: Config, step: int) -> float:
    """The fraction of the peak learning rate that update `step` uses, counting from 0."""
    schedule, start = config.schedule, config.schedule.start or 0
    total = max(plans(config)[0][1] - start, 1)
    position, step = max(planned_position(config, step) - start, 0), max(step - start, 0)
    warmup = _steps(schedule.warmup_steps, schedule.warmup_ratio, total)
    stable = _steps(schedule.stable_steps, schedule.stable_ratio, total)
    if schedule.min_lr is not None:
        floor = schedule.min_lr / config.optim.lr
    elif schedule.min_lr_ratio is not None:
        floor = schedule.min_lr_ratio
    else:
        floor = 0.01 if schedule.name == "warmup-stable-cosine" else 0.0

    if schedule.name == "noam":
        warmup = max(warmup, 1)
        return min((step + 1) / warmup, math.sqrt(warmup / (step + 1)))
    if step < warmup:
        return (step + 1) / (warmup + 1)
    match schedule.name:
        case "constant":
            return 1.0
        case "noam-hold":
            if step <= warmup + stable:
                return 1.0
            return max(floor, math.pow(max(warmup, 1) / (step - stable), schedule.power or 0.5))
        case "linear":
            height = 1 - _progress(position, warmup, total)
        case "polynomial":
            height = math.pow(1 - _progress(position, warmup, total), schedule.power or 2.0)
        case "cosine":
            # The cosine starts at step 0, under the warm-up, and not after it.
            height = _half_cosine(position * (schedule.restarts + 1) % total / total)
        case "warmup-stable-cosine":
            height = _half_cosine(_progress(position, warmup + stable, total))
    return floor + (1 - floor) * height


def _steps(count: int | None, ratio: float | None, total: int) -> int:
    return (count or 0) if ratio is None else int(ratio * total)


def _progress(step: float, start: int, end: int) -> float:
    return min(max(step - start, 0) / max(end - start, 1), 1.0)


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
