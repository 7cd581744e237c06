"""Everything between a command and its first update, for a new run or a resumed one."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainloom.engine import changes, checkpoint, files, settings
from trainloom.engine.budget import steps_within_budget
from trainloom.engine.config import Config
from trainloom.engine.hardware import Hardware, set_up
from trainloom.engine.learner import Learner
from trainloom.engine.loader import Steps
from trainloom.engine.modules import load_matching
from trainloom.engine.plan import Plan
from trainloom.engine.prepare import Prepared, prepare
from trainloom.engine.randomness import Stream, seed_torch
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter
from trainloom.engine.run import Run
from trainloom.engine.saved import model_step, open_model
from trainloom.errors import TrainloomError


@dataclass(frozen=True)
class Job:
    recipe: Recipe[Any]
    data: Prepared
    steps: Steps
    learner: Learner
    state: dict[str, Any]  # of the checkpoint resumed from; empty at step 0


def start(kind: type[Recipe[Any]], config: Config, run: Run, reporter: Reporter) -> Job | None:
    """None if the run is finished. Nothing is written until every check has passed."""
    hardware = set_up(config.hardware)
    stored = run.stored_settings()
    old = settings.override(type(config)(), stored, run.record) if stored else None
    if old:
        changes.check_settings(old, config, run)
        if config.steps is None and (config.epochs, config.budget) == (old.epochs, old.budget):
            config = dataclasses.replace(config, steps=old.steps)
    data = prepare(kind, config, reporter)
    if old:
        changes.check_data(data, run)
        if config.steps == old.steps == model_step(run.model):
            return None

    assets = files.read_folder(run.assets) if old else kind.fit(config, data.train)
    plan = Plan(data.train.lengths, data.train.sources, config.batch, config.seed, config.weights)
    if config.steps is None:
        unsized = Steps(kind(config, assets), data.train, plan)
        config = dataclasses.replace(config, steps=_count_steps(unsized, data, hardware, reporter))
    recipe = kind(config, assets)

    newest = checkpoint.newest_whole(run.checkpoints, reporter)
    if not newest and run.model.exists():
        raise TrainloomError(
            f"{run.folder} has no checkpoint to go on from. "
            f"Give another --out, with --init {run.folder} to keep the weights."
        )
    state = newest.state if newest else {}
    if old:
        changes.check_extension(old, config, state.get("step", 0), run)
    learner = build_learner(recipe, hardware, None if newest else config.init, reporter)
    if newest:
        learner.restore(newest.tensors())
    job = Job(recipe, data, Steps(recipe, data.train, plan), learner, state)
    reporter.summary(_summary(job))

    if not old:
        run.begin(assets, changes.digests(data), data.skipped)
    run.store_settings(config)
    files.sweep(run.folder)
    files.sweep(run.checkpoints)
    checkpoint.set_aside_after(run.checkpoints, state.get("step", 0))
    return job


def build_learner(
    recipe: Recipe[Any], hardware: Hardware, init: str | None, reporter: Reporter
) -> Learner:
    seed_torch(torch.device("cpu"), recipe.config.seed, Stream.WEIGHTS)
    model = recipe.build_model()
    if init:
        saved = open_model(Path(init), reporter)
        weights = recipe.adapt(saved.weights(), saved.assets, model.state_dict())
        load_matching(model, weights, recipe.config.init_modules, reporter)
    return Learner(recipe, model, hardware)


def _count_steps(steps: Steps, data: Prepared, hardware: Hardware, reporter: Reporter) -> int:
    config = steps.recipe.config
    if config.epochs is not None:
        return math.ceil(round(config.epochs * steps.plan.steps_per_epoch, 6))
    reporter.note(f"Timing a few steps to see how many fit in {config.budget}.")
    throwaway = build_learner(steps.recipe, hardware, config.init, Reporter())
    return steps_within_budget(throwaway, steps, float(data.valid.lengths.sum()))


def _summary(job: Job) -> dict[str, str]:
    recipe, plan, config = job.recipe, job.steps.plan, job.recipe.config
    weights = list(job.learner.model.parameters())
    total = sum(weight.numel() for weight in weights)
    trainable = sum(weight.numel() for weight in weights if weight.requires_grad)
    sample = [plan.lengths[plan.batch(step)] for step in range(min(plan.steps_per_epoch, 100))]
    batch = (
        f"{np.mean([len(one) for one in sample]):,.1f} examples, "
        f"{np.mean([one.sum() for one in sample]):,.1f} {recipe.unit} on average"
    )
    if config.batch.bucket:
        padded = sum(len(one) * one.max() for one in sample)
        batch += f"; {1 - sum(one.sum() for one in sample) / padded:.1%} padding at most"
    first = job.steps[0].batches[0]
    shapes = [f"{key} {tuple(x.shape)}" for key, x in first.items() if hasattr(x, "shape")]
    length = f"{config.steps:,} steps, {config.steps / plan.steps_per_epoch:,.1f} epochs"
    return {
        **job.data.summary(recipe.unit),
        **recipe.describe(),
        "model": f"{config.preset}, {total:,} parameters, {trainable:,} trainable",
        "batch": batch,
        "first batch": ", ".join(shapes),
        "length": length + (f"; resuming after step {job.state['step']:,}" if job.state else ""),
        "hardware": str(job.learner.hardware),
    }
