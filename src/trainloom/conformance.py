"""The guarantees that every recipe owes its users, as checks to call from a test.

    @pytest.mark.parametrize("check", conformance.CHECKS)
    def test_conformance(check, tmp_path):
        check(MyRecipe, config, tmp_path)

`config` should describe a tiny model and a tiny data set, with enough `steps` to overfit it.
A check raises AssertionError if the recipe breaks its guarantee.
"""

import contextlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from trainloom.engine import loop
from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.prepare import prepare
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import set_up
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader, RankBatch
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Advance, Reporter
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import open_model
from trainloom.engine.start.resolve import saved_config
from trainloom.engine.validation import evaluate
from trainloom.errors import Stopped

__all__ = ["CHECKS"]

RecipeClass = type[Recipe[Any]]
_SHORT = {"steps": 6, "log.every_steps": 1, "validation.every_steps": 3}


def resumed_equals_unbroken(kind: RecipeClass, config: Config, folder: Path) -> None:
    """Fails if the recipe keeps state, or draws randomness, that the engine does not know of."""
    config = settings.override(config, {**_SHORT, "hardware.deterministic": True})
    unbroken = _train(kind, config, folder / "whole")
    resumed = Run(folder / "broken")
    for step in (1, 3, 4):
        stop = Stop()
        with contextlib.suppress(Stopped):
            loop.train(kind, config, resumed, _StopAt(step, stop), stop)
    _train(kind, config, resumed.folder)
    losses = [[line["loss"] for line in _read_metrics(run)] for run in (resumed, unbroken)]
    torch.testing.assert_close(*losses, atol=0, rtol=0)
    weights = [open_model(run.folder, Reporter()).weights() for run in (resumed, unbroken)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def split_equals_whole(kind: RecipeClass, config: Config, folder: Path) -> None:
    """Fails if an example's loss or count depends on the rest of its batch, as through padding."""
    config = settings.override(config, {"hardware.precision": "fp32"})
    data = prepare(kind, config, quiet := Reporter())
    recipe = kind(config, kind.fit(config, data.train, quiet))
    split = data.encoded(kind, config, recipe.assets, quiet).train
    learner = Learner(recipe, recipe.build_model, set_up(config.hardware), World())
    for module in learner.model.modules():  # dropout and batch statistics are the exceptions
        module.training = isinstance(module, torch.nn.RNNBase)  # whose backward pass needs it

    def global_batch(micro_size: int | None, ranks: int, step: int) -> RankBatch:
        batch = replace(config.batch, micro_size=micro_size, micro_length=None)
        plan = Plan(split.lengths, split.sources, batch, config.seed, config.weights)
        rank_batches = [
            BatchLoader(recipe, split, plan, rank, ranks, True)[step] for rank in range(ranks)
        ]
        counts = {
            name: sum(part.counts[name] for part in rank_batches) for name in rank_batches[0].counts
        }
        micro_batches = [micro for part in rank_batches for micro in part.micro_batches]
        return RankBatch(step, micro_batches, counts)

    def gradient(batch: RankBatch) -> torch.Tensor:
        losses = learner.accumulate(batch)
        return torch.cat([losses, *(grad.flatten() for grad in learner.take_gradients())])

    for step in range(3):  # some weights are initialised to zero, which would hide a leak
        learner.update(global_batch(None, 1, step), lr_factor=1)
    expected = gradient(global_batch(None, 1, 3))
    for micro_size, ranks in ((1, 1), (2, 3)):
        error = float(
            (gradient(global_batch(micro_size, ranks, 3)) - expected).norm() / expected.norm()
        )
        assert error < 1e-4, f"micro-batches of {micro_size} on {ranks} ranks are {error:.1e} off"


def model_folder_predicts_like_the_run(kind: RecipeClass, config: Config, folder: Path) -> None:
    """Fails if inference needs a setting, file or tensor that `model/` does not hold."""
    config = settings.override(
        config, {**_SHORT, "valid": config.train, "validation.keep_best": False}
    )
    run = _train(kind, config, folder / "run")
    last = _read_metrics(run)[-1]
    model_folder = run.model.rename(folder / "alone")
    shutil.rmtree(run.folder)

    saved = open_model(model_folder, Reporter())
    blank = type(config)(validation=config.validation)
    recipe = kind(saved_config(saved.settings, {"small": blank}), saved.assets)
    hardware = set_up(config.hardware)
    try:
        model = recipe.restored(saved.weights())
    except RuntimeError as error:
        raise AssertionError(f"model_sections does not describe the model: {error}") from None
    valid = prepare(kind, config, Reporter()).encoded(kind, config, saved.assets, Reporter()).valid
    records = evaluate(recipe, model.to(hardware.device).eval(), valid, hardware)
    scores = recipe.score(records, valid).metrics
    torch.testing.assert_close(scores, {name: last[f"valid/{name}"] for name in scores})


def overfits_a_tiny_set(kind: RecipeClass, config: Config, folder: Path) -> None:
    """Fails unless `config.steps` bring the training loss below a quarter of its first value."""
    config = settings.override(config, {"log.every_steps": 1, "validation.share": 0})
    losses = [line["loss"] for line in _read_metrics(_train(kind, config, folder / "run"))]
    assert None not in losses, "some updates were not finite"
    final = sum(losses[-5:]) / len(losses[-5:])
    assert final < losses[0] / 4, f"the loss only went from {losses[0]:.3g} to {final:.3g}"


CHECKS = (
    resumed_equals_unbroken,
    split_equals_whole,
    model_folder_predicts_like_the_run,
    overfits_a_tiny_set,
)


def _train(recipe_class: RecipeClass, config: Config, folder: Path) -> Run:
    loop.train(recipe_class, config, run := Run(folder), Reporter(), Stop())
    return run


def _read_metrics(run: Run) -> list[dict[str, Any]]:
    return [line for line in map(json.loads, run.metrics.read_bytes().splitlines()) if line["step"]]


class _StopAt(Reporter):
    def __init__(self, step: int, stop: Stop) -> None:
        self.step, self.stop = step, stop

    @contextlib.contextmanager
    def task(self, label: str, total: int, done: int = 0) -> Iterator[Advance]:
        def advance(done: int, detail: str) -> None:
            if label == "Training" and done == self.step:
                self.stop.request()

        yield advance
