"""Scoring a model on exactly the examples of a split."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainloom.engine.config.length import planned_position, plans
from trainloom.engine.config.schema import Config
from trainloom.engine.data.examples import Split
from trainloom.engine.data.randomness import Stream, generator
from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import Hardware
from trainloom.engine.learner import Learner
from trainloom.engine.recipe import Batch, Calibration, Recipe
from trainloom.engine.reporter import Reporter, Scores
from trainloom.engine.runs import state
from trainloom.errors import out_of_memory
from trainloom.storage import files

VALIDATIONS = 10  # in a run, unless an interval is set
MIN_INTERVAL = 50  # steps


def is_due(config: Config, step: int) -> bool:
    """Whether the run validates after `step` updates. No later revision of its length alters it."""
    if step == config.steps:
        return True
    if every := config.validation.every_steps:
        return step % every == 0
    if not config.planned_steps:
        return step % max(math.ceil(plans(config)[0][1] / VALIDATIONS), MIN_INTERVAL) == 0
    earlier = step - MIN_INTERVAL
    is_candidate = (step - plans(config)[0][0]) % MIN_INTERVAL == 0
    return is_candidate and validations_left(config, step) < validations_left(config, earlier)


def validations_left(config: Config, step: int) -> int:
    """Of a run under --budget, at most, and without the last one."""
    if not config.planned_steps:
        return VALIDATIONS - 1
    start, total = plans(config)[0]
    share = (planned_position(config, step) - start) / (total - start)
    return max(VALIDATIONS - 1 - int(VALIDATIONS * share), 0)


def evaluate(
    recipe: Recipe[Any],
    model: torch.nn.Module,
    split: Split,
    hardware: Hardware,
    method: Callable[[torch.nn.Module, Batch], Sequence[Any]] | None = None,
) -> list[Any]:
    """The record of each example, from this process alone. `method` replaces `recipe.evaluate`."""
    predict = method or recipe.evaluate
    return _records(recipe, lambda batch: predict(model, hardware.move(batch)), split, World())


def validate(recipe: Recipe[Any], learner: Learner, split: Split, folder: Path) -> Scores:
    """Score a split across the ranks, in batches independent of their number.

    Sample files go to `folder`.
    """

    def save_samples_and_score() -> Scores:
        with torch.no_grad():
            sample_files = {
                **recipe.illustrate(model, split, hardware),
                **recipe.plot(records, split),
            }
        if sample_files:
            files.remove_temporaries(folder.parent)
            files.write_folder(folder, sample_files)
        return recipe.score(records, split)

    records = _records(recipe, functools.partial(_predict, recipe, learner), split, learner.world)
    model, hardware = learner.model, learner.hardware
    if type(recipe).illustrate is not Recipe.illustrate:
        model, hardware = _whole_model(recipe, learner)
    return learner.world.run_on_main(save_samples_and_score)


@torch.no_grad()
def rehearse(recipe: Recipe[Any], learner: Learner, split: Split, count: int) -> None:
    """For probing memory: evaluate `count` copies of the largest example."""
    split.prefetch([index := recipe.largest(split)])
    item = recipe.load(split, index, generator(0, Stream.VALIDATION, index), False)
    _predict(recipe, learner, recipe.collate([item] * count))


def _predict(recipe: Recipe[Any], learner: Learner, batch: Batch) -> Sequence[Any]:
    # DDP is left out, and so is compilation, which would only trace the model once more.
    if learner.parallel.sharded:
        return learner.objective(learner.hardware.move(batch), evaluate=True)
    return recipe.evaluate(learner.model, learner.hardware.move(batch))


@torch.no_grad()
def calibrate(
    recipe: Recipe[Any], learner: Learner, split: Split, reporter: Reporter
) -> Calibration:
    if not len(split) or type(recipe).calibrate is Recipe.calibrate:
        return Calibration({}, {})
    model, hardware = _whole_model(recipe, learner)
    return learner.world.run_on_main(lambda: recipe.calibrate(model, split, hardware, reporter))


def _whole_model(recipe: Recipe[Any], learner: Learner) -> tuple[torch.nn.Module, Hardware]:
    """One rank cannot run a sharded model alone, so rank 0 takes a full copy on the host."""
    if learner.parallel.sharded:
        weights = state.copy_out(learner, state.model_entries(learner), owners=1)
        if learner.world.is_main:
            model = recipe.build_model().eval()
            model.load_state_dict(weights)
            return model, Hardware(torch.device("cpu"))
    return learner.model, learner.hardware


@torch.no_grad()
def _records(
    recipe: Recipe[Any], predict: Callable[[Batch], Sequence[Any]], split: Split, world: World
) -> list[Any]:
    """Runs without mixed precision and without the run's seed, so any two scores compare."""
    size = recipe.config.validation.batch_size
    by_length = np.argsort(split.lengths, kind="stable").tolist()
    records: dict[int, Any] = {}
    for first in range(0, len(split), size * world.size):
        world.report_progress("validating", order=3 + first)
        rank_indices = by_length[first + size * world.rank : first + size * (world.rank + 1)]
        indices = rank_indices or by_length[:1]  # a sharded model needs every rank in every pass
        split.prefetch(indices)
        items = [recipe.load(split, i, generator(0, Stream.VALIDATION, i), False) for i in indices]
        with out_of_memory(f"Run the same command with a --validation.batch-size below {size}."):
            batch_records = predict(recipe.collate(items))
        if rank_indices:
            records.update(zip(rank_indices, batch_records, strict=True))
    records = {index: record for part in world.gather(records) for index, record in part.items()}
    return [records[index] for index in range(len(split))]
