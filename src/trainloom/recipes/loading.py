"""Loading a trained model of any recipe for use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from trainloom.engine.config import settings
from trainloom.engine.hardware import Hardware, set_up
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import SavedModel, is_trainloom_model, open_model
from trainloom.engine.start.resolve import DEFAULT_PRESET, saved_config
from trainloom.errors import TrainloomError
from trainloom.models.pretrained import UnsupportedModel
from trainloom.recipes import NAMES, part, presets, recipe_class


class Loaded(NamedTuple):
    recipe: Recipe[Any]
    model: nn.Module  # on its device, and in evaluation mode
    hardware: Hardware

    def inference(self, reporter: Reporter, **options: Any) -> Any:
        """What does the recipe's task: it transcribes, speaks, fills masks or acts."""
        return part(self.recipe.config.recipe, "infer").INFERENCE(*self, reporter, **options)


def load_model(
    path: str,
    flags: Mapping[str, Any],
    reporter: Reporter,
    wanted: Sequence[str] = (),
    only_known: bool = False,
) -> Loaded:
    """Of any recipe, or of a `wanted` one. With `only_known`, other recipes' flags are ignored."""
    found = _import(path, wanted or list(NAMES)) or open_model(Path(path), reporter)
    if found.unfit:
        raise TrainloomError(f"{path} {found.unfit}. Train from it first, with --init {path}.")
    name = found.settings["recipe"]
    if wanted and name not in wanted:
        needed = " or ".join(wanted)
        raise TrainloomError(f"{path} is a model of the {name} recipe. This needs one of {needed}.")
    config = saved_config(found.settings, presets(name))
    if only_known:
        flags = {key: flags[key] for key in flags.keys() & settings.describe(type(config)).keys()}
    config = settings.override(config, flags).completed()
    hardware = set_up(config.hardware)
    recipe = recipe_class(name)(config, found.assets)
    recipe.warm_up(reporter)
    try:
        model = recipe.restored(found.weights())
    except RuntimeError:
        raise TrainloomError(
            f"The weights in {path} do not fit its settings. Copy the whole folder again, unedited."
        ) from None
    return Loaded(recipe, model.to(hardware.device).eval(), hardware)


def _import(path: str, names: Sequence[str]) -> SavedModel | None:
    """Another toolkit's model, from the first of these recipes that reads it."""
    refusals = []
    for name in () if is_trainloom_model(Path(path)) else names:
        try:
            if found := recipe_class(name).import_model(path, presets(name)[DEFAULT_PRESET]):
                return found
        except UnsupportedModel as refusal:
            refusals.append(f"{name}: {refusal}")
    if refusals:
        raise TrainloomError("\n".join(refusals))
    return None
