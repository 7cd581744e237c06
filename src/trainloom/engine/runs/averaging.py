"""`trainloom average`: the mean of a run's checkpoints, with batch statistics estimated anew."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainloom.engine.config.schema import Config
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import prepare
from trainloom.engine.data.randomness import Stream, generator
from trainloom.engine.hardware import Hardware, set_up
from trainloom.engine.optim.module_paths import longest_prefix
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs import checkpoint
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import open_model, write_model
from trainloom.errors import TrainloomError, pluralize


def choose_checkpoints(paths: Sequence[Path], last: int | None) -> tuple[Run, list[Path]]:
    """Their run, and the checkpoints by step. A run folder stands for all that it has kept."""
    runs, chosen = {}, set()
    for path in paths:
        if not (run := Run.around(path)):
            raise TrainloomError(f"{path} is not a run or a checkpoint inside one. Give one.")
        runs[run.folder.resolve()] = run
        folders_in_path = (
            checkpoint.by_step(run.checkpoints).values() if run.folder == path else [path]
        )
        chosen |= {folder.resolve() for folder in folders_in_path}
    if len(runs) > 1:
        raise TrainloomError("These checkpoints belong to several runs. Give those of one.")
    if len(chosen) < max(last or 0, 2):
        raise TrainloomError(
            f"Found only {pluralize(len(chosen), 'checkpoint')}. "
            "Train with a larger --checkpoint.keep."
        )
    return runs.popitem()[1], sorted(chosen)[-(last or 0) :]


def write_mean(
    recipe_class: type[Recipe[Any]],
    config: Config,
    folders: Sequence[Path],
    out: Path,
    reporter: Reporter,
) -> None:
    saved = open_model(folders[-1], reporter)
    step = checkpoint.read_state(folders[-1])["state"]["step"]
    recipe = recipe_class(dataclasses.replace(config, steps=step), saved.assets)
    weights = {recipe.current_name(name): tensor for name, tensor in saved.weights().items()}
    frozen = list(map(recipe.current_name, recipe.frozen()))
    sums = {
        name: tensor.double()
        for name, tensor in weights.items()
        if not longest_prefix(name, frozen)
    }
    for folder in folders[:-1]:
        for name, tensor in open_model(folder, reporter).weights().items():
            if (name := recipe.current_name(name)) in sums:
                sums[name] += tensor
    for name in list(sums):
        weights[name] = (sums.pop(name) / len(folders)).to(weights[name].dtype)
    model, hardware = recipe.restored(weights), set_up(config.hardware)
    norms = [
        module
        for name, module in model.to(hardware.device).eval().named_modules()
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and not longest_prefix(name, frozen)
    ]
    if norms:
        _estimate_statistics(
            norms, model, recipe, prepare(recipe_class, config, reporter).train, hardware, reporter
        )
    facts = {"weights": "the mean of " + ", ".join(folder.name for folder in folders)}
    write_model(
        out, recipe, {name: tensor.cpu() for name, tensor in model.state_dict().items()}, facts
    )


@torch.no_grad()
def _estimate_statistics(
    norms: Sequence[nn.modules.batchnorm._BatchNorm],
    model: nn.Module,
    recipe: Recipe[Any],
    split: Split,
    hardware: Hardware,
    reporter: Reporter,
) -> None:
    """Re-estimate batch statistics in one pass without augmentation, weighting examples equally."""
    size, rng = recipe.config.validation.batch_size, generator(0, Stream.VALIDATION)
    order = rng.permutation(len(split)).tolist()
    with reporter.task("Estimating batch statistics", len(order)) as advance:
        for seen in range(0, len(order), size):
            items = [recipe.load(split, index, rng, False) for index in order[seen : seen + size]]
            for norm in norms:  # the first momentum is 1, which forgets the old statistics
                norm.training, norm.momentum = True, len(items) / (seen + len(items))
            recipe.evaluate(model, hardware.move(recipe.collate(items)))
            advance(seen + len(items), "")
