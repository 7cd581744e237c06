"""The length of a run under --budget, which is planned before step one and revised on the way.

`planned_steps` maps a step to the total that was decided there, and `steps` is the last total. A
revision stretches or shrinks the rest of the first plan, so it changes nothing before its step.
"""

import dataclasses
import itertools

from trainloom.engine.config.schema import Config
from trainloom.engine.config.settings import C


def plans(config: Config) -> list[tuple[int, int]]:
    """Each decision's step and total, in order. A run of fixed length has one."""
    assert config.steps is not None
    decided = sorted((int(step), total) for step, total in config.planned_steps.items())
    return decided or [(0, config.steps)]


def planned_position(config: Config, step: int) -> float:
    """The step of the first plan that `step` stands for."""
    (_, first_total), *revisions = plans(config)
    if not revisions or step <= revisions[0][0]:
        return step
    position = float(revisions[0][0])
    for (start, total), (end, _) in itertools.pairwise([*revisions, (step, 0)]):
        if start < step:
            position += (first_total - position) * (min(step, end) - start) / (total - start)
    return position


def planned(config: C, step: int, total: int) -> C:
    """With one more decision."""
    decided = {**config.planned_steps, str(step): total}
    return dataclasses.replace(config, steps=total, planned_steps=decided)


def as_first_planned(config: C) -> C:
    """What a recipe sees, so that it acts alike before and after a resume."""
    if not config.planned_steps:
        return config
    return planned(dataclasses.replace(config, planned_steps={}), *plans(config)[0])


def with_length_of(config: C, other: Config) -> C:
    return dataclasses.replace(config, steps=other.steps, planned_steps=other.planned_steps)


def is_revised_in(later: Config, config: Config) -> bool:
    """Whether `later` is the run of `config` under its budget, some decisions further on."""
    decided = without_outdated_plans(config).planned_steps
    return bool(decided) and decided.items() < later.planned_steps.items()


def without_outdated_plans(config: C) -> C:
    """They no longer hold once the run is given another length."""
    is_current = config.steps is not None and plans(config)[-1][1] == config.steps
    return config if is_current else dataclasses.replace(config, planned_steps={})
