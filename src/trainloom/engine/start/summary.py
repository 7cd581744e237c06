"""What a run says about itself before its first update."""

import numpy as np

from trainloom.engine.data.prepare import Prepared
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader


def describe_machine(learner: Learner) -> str:
    size, layout = learner.world.size, "sharded" if learner.layout.sharded else "replicated"
    return str(learner.hardware) + (f", {size} processes, {layout}" if size > 1 else "")


def summarize(steps: BatchLoader, data: Prepared, learner: Learner, done: int) -> dict[str, str]:
    recipe, plan, config = steps.recipe, steps.plan, steps.recipe.config
    weights = list(learner.model.parameters())
    total = sum(weight.numel() for weight in weights)
    trainable = sum(weight.numel() for weight in weights if weight.requires_grad)
    epoch = done - done % plan.steps_per_epoch
    sample = [plan.lengths[plan.batch(epoch + i)] for i in range(min(plan.steps_per_epoch, 100))]
    batch = (
        f"{np.mean([len(one) for one in sample]):,.1f} examples, "
        f"{np.mean([one.sum() for one in sample]):,.1f} {recipe.unit} on average"
    )
    if config.batch.bucket:
        padded = sum(len(one) * one.max() for one in sample)
        batch += f"; {1 - sum(one.sum() for one in sample) / padded:.1%} padding at most"
    if config.batch.micro_length:
        batch += f"; {config.batch.micro_length:,.1f} {recipe.unit} at a time"
    first = steps[min(done, config.steps - 1)].micro_batches[0].batch
    shapes = [f"{key} {tuple(x.shape)}" for key, x in first.items() if hasattr(x, "shape")]
    length = f"{config.steps:,} steps, {config.steps / plan.steps_per_epoch:,.1f} epochs"
    return {
        **data.summary(recipe.unit),
        **recipe.describe(),
        "model": f"{config.preset}, {total:,} parameters, {trainable:,} trainable",
        "batch": batch,
        "first batch": ", ".join(shapes),
        "length": length + (f"; resuming after step {done:,}" if done else ""),
        "hardware": describe_machine(learner),
    }
