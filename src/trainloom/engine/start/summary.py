"""The summary that a run prints before its first update."""

from typing import Any

import numpy as np

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.data.prepare import Prepared
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader
from trainloom.engine.recipe import Recipe


def describe_machine(learner: Learner) -> str:
    size, parallel = learner.world.size, "sharded" if learner.parallel.sharded else "replicated"
    return str(learner.hardware) + (f", {size} processes, {parallel}" if size > 1 else "")


def for_report(recipe: Recipe[Any], data: Prepared, facts: dict[str, str]) -> dict[str, Any]:
    """What the report needs of the recipe, whose code it does not load."""
    start = recipe.better_start()
    return {
        "facts": facts,
        "unit": recipe.unit,
        "metric": recipe.metric,
        "higher": recipe.higher_is_better,
        "examples": len(data.train) + len(data.valid),
        "validated": len(data.valid),
        "usage": recipe.usage.format(recipe=recipe.config.recipe),
        "better_start": [*start, *_reading_flags(recipe.config)] if start else [],
    }


def _reading_flags(config: Config) -> list[str]:
    """The settings by which another run would read the same data."""
    defaults = settings.values(type(config)())
    return [
        word
        for key, value in settings.values(config).items()
        if key.startswith(("weights", "corpus.", "text.keep", "text.lowercase"))
        and value != defaults[key]
        for word in (settings.flag(key), settings.show(value))
    ]


def summarize(
    config: Config, loader: BatchLoader, data: Prepared, learner: Learner, done: int
) -> dict[str, str]:
    assert config.steps
    recipe, plan = loader.recipe, loader.plan
    weights = list(learner.model.parameters())
    total = sum(weight.numel() for weight in weights)
    trainable = sum(weight.numel() for weight in weights if weight.requires_grad)
    epoch = done - done % plan.steps_per_epoch
    batch_lengths = [
        plan.lengths[plan.batch(epoch + i)] for i in range(min(plan.steps_per_epoch, 100))
    ]
    batch = (
        f"{np.mean([len(lengths) for lengths in batch_lengths]):,.1f} examples, "
        f"{np.mean([lengths.sum() for lengths in batch_lengths]):,.1f} {recipe.unit} on average"
    )
    if config.batch.bucket:
        padded = sum(len(lengths) * lengths.max() for lengths in batch_lengths)
        batch += (
            f"; {1 - sum(lengths.sum() for lengths in batch_lengths) / padded:.1%} padding at most"
        )
    if config.batch.micro_length:
        batch += f"; {config.batch.micro_length:,.1f} {recipe.unit} at a time"
    first = loader[min(done, config.steps - 1)].micro_batches[0].batch
    shapes = [f"{key} {tuple(x.shape)}" for key, x in first.items() if hasattr(x, "shape")]
    length = f"{config.steps:,} steps, {config.steps / plan.steps_per_epoch:,.1f} epochs"
    return {
        **data.summary(recipe.unit),
        **recipe.describe(),
        "model": f"{config.preset}, {total:,} parameters, {trainable:,} trainable",
        "batch": batch,
        "first batch": ", ".join(shapes),
        "length": ("about " if config.planned_steps else "")
        + length
        + (f"; resuming after step {done:,}" if done else ""),
        "hardware": describe_machine(learner),
    }
