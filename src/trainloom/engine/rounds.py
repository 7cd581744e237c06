"""Further rounds of a run. Each is a run of its own, in RUN/rounds/N, as long as the first.

A round starts from the best model so far. The first that fails to improve on it is the last, and
the best model then becomes RUN/model. All of that follows from the folders, so it resumes.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from trainloom.engine.config import settings
from trainloom.engine.config.length import plans, with_length_of
from trainloom.engine.config.schema import Config
from trainloom.engine.distributed.world import World
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter, format_metrics
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import copy_model, model_record
from trainloom.storage import remote


def train_rounds(
    recipe_class: type[Recipe[Any]],
    config: Config,
    run: Run,
    world: World,
    reporter: Reporter,
    train_round: Callable[[Config, Run], None],
) -> None:
    if not (num_rounds := recipe_class.num_rounds(config)):
        return
    first = world.run_on_main(lambda: model_record(run.model))
    if first["round"]:  # the best has been copied there already
        return
    stored = world.run_on_main(run.stored_settings) or {}
    config = with_length_of(config, settings.from_stored(type(config), stored, run.record))
    best, best_score = run, first["score"]
    for number in range(1, num_rounds + 1):
        reporter.note(f"Round {number} of {num_rounds}.")
        candidate = Run(run.rounds / str(number))
        train_round(_round_config(config, number, best), candidate)
        score = world.run_on_main(lambda: model_record(candidate.model)["score"])  # noqa: B023
        sign = -1 if recipe_class.higher_is_better else 1
        improved = score is not None and (best_score is None or sign * score < sign * best_score)
        old, new = (_shown(recipe_class.metric, value) for value in (best_score, score))
        reporter.note(
            f"Round {number} is {'kept' if improved else 'dropped'}: "
            f"validation {recipe_class.metric} went from {old} to {new}."
        )
        if not improved:
            break
        best, best_score = candidate, score
    if best is not run:
        world.run_on_main(lambda: copy_model(best.model, run.model))


def _round_config(config: Config, number: int, best: Run) -> Config:
    mirror = config.checkpoint.mirror and remote.join(config.checkpoint.mirror, f"rounds/{number}")
    start = config.schedule.start or plans(config)[0][0]  # of a fork, whose rounds begin at 0
    return dataclasses.replace(
        config,
        steps=plans(config)[-1][1] - start,
        planned_steps={},
        schedule=dataclasses.replace(config.schedule, start=None),
        round=number,
        init=str(best.model.absolute()),
        init_modules=(),
        parent=None,
        epochs=None,
        checkpoint=dataclasses.replace(config.checkpoint, mirror=mirror),
    )


def _shown(metric: str, value: float | None) -> str:
    return "none" if value is None else format_metrics({metric: value})[metric]
