"""The registry of recipes. Each is a package here, imported only when it is named."""

import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trainloom.engine.config import Config
from trainloom.errors import TrainloomError, suggest

if TYPE_CHECKING:
    from torch import nn

    from trainloom.engine.hardware import Hardware
    from trainloom.engine.prepare import Reading
    from trainloom.engine.recipe import Recipe
    from trainloom.engine.reporter import Reporter
    from trainloom.engine.saved import SavedModel

NAMES = {
    "asr": "speech recognition, from audio and transcripts",
    "flow-tts": "speech synthesis, from audio and transcripts",
    "rwkv-tts": "a speech language model, from audio and transcripts or ready tokens",
    "bert": "a text encoder, from a folder of text",
    "pi0": "a robot policy, from LeRobot data sets",
    "speaker": "a speaker encoder, from audio and speakers' names",
}
VOICES = ("flow-tts", "rwkv-tts")  # the recipes that speak


def part(recipe: str, name: str) -> ModuleType:
    """One of a recipe's core modules: config, data, recipe, infer, check, export or demo."""
    if recipe not in NAMES:
        raise TrainloomError(f"There is no recipe {recipe}. {suggest(recipe, NAMES)}")
    if not importlib.util.find_spec(path := f"{__name__}.{recipe.replace('-', '_')}.{name}"):
        raise TrainloomError(f"The {recipe} recipe has no {name}. See `trainloom --help`.")
    return importlib.import_module(path)


def presets(recipe: str) -> Mapping[str, Config]:
    """Does not import torch."""
    return part(recipe, "config").PRESETS


def reading_class(recipe: str) -> "type[Reading[Any]]":
    """Does not import torch."""
    return part(recipe, "data").READING


def recipe_class(recipe: str) -> "type[Recipe[Any]]":
    return part(recipe, "recipe").RECIPE


def load_model(
    path: str, flags: Mapping[str, Any], reporter: "Reporter", wanted: Sequence[str] = ()
) -> "tuple[Recipe[Any], nn.Module, Hardware]":
    """A saved model of any recipe or of a `wanted` one, on its device and in evaluation mode."""
    from trainloom.engine import hardware, resolve, saved, settings

    found = _import(path, wanted or list(NAMES)) or saved.open_model(Path(path), reporter)
    if found.unfit:
        raise TrainloomError(f"{path} {found.unfit}. Train from it first, with --init {path}.")
    name = found.settings["recipe"]
    if wanted and name not in wanted:
        needed = " or ".join(wanted)
        raise TrainloomError(f"{path} is a model of the {name} recipe. This needs one of {needed}.")
    config = settings.override(resolve.saved_config(found.settings, presets(name)), flags)
    config = config.completed()
    machine = hardware.set_up(config.hardware)
    recipe = recipe_class(name)(config, found.assets)
    recipe.warm_up(reporter)
    try:
        model = recipe.restored(found.weights())
    except RuntimeError:
        raise TrainloomError(
            f"The weights in {path} do not fit its settings. Copy the whole folder again, unedited."
        ) from None
    return recipe, model.to(machine.device).eval(), machine


def _import(path: str, names: Sequence[str]) -> "SavedModel | None":
    """Another toolkit's model, from the first of these recipes that reads it."""
    from trainloom.engine.pretrained import OtherKind
    from trainloom.engine.resolve import DEFAULT_PRESET

    refusals = []
    for name in names:
        try:
            if found := recipe_class(name).import_model(path, presets(name)[DEFAULT_PRESET]):
                return found
        except OtherKind as refusal:
            refusals.append(f"{name}: {refusal}")
    if refusals:
        raise TrainloomError("\n".join(refusals))
    return None
