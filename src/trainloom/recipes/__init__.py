"""The registry of recipes. Each is a package here or a user's module, imported when named."""

import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trainloom.engine import plugins, settings
from trainloom.engine.config import Config
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, suggest

if TYPE_CHECKING:
    from torch import nn

    from trainloom.engine.hardware import Hardware
    from trainloom.engine.prepare import Reading
    from trainloom.engine.recipe import Recipe
    from trainloom.engine.runs.run import Run
    from trainloom.engine.runs.saved import SavedModel

NAMES = {
    "asr": "speech recognition, from audio and transcripts",
    "flow-tts": "speech synthesis, from audio and transcripts",
    "rwkv-tts": "a speech language model, from audio and transcripts or ready tokens",
    "bert": "a text encoder, from a folder of text",
    "pi0": "a robot policy, from LeRobot data sets",
    "speaker": "a speaker encoder, from audio and speakers' names",
}
VOICES = ("flow-tts", "rwkv-tts")  # the recipes that speak
_OWN: dict[str, ModuleType] = {}  # the user's recipes that this process has imported
_OWN_PARTS = {"config": "PRESETS", "recipe": "RECIPE", "export": "FORMATS"}


def admit(recipe: str) -> str:
    """The name under which runs record what a caller has named. Only this runs a recipe's file."""
    if not recipe.endswith(".py"):
        return recipe
    _OWN[Path(recipe).name] = plugins.import_file(Path(recipe).expanduser())
    return Path(recipe).name


def part(recipe: str, name: str) -> ModuleType:
    """One of a recipe's core modules: config, data, recipe, infer, check, export or demo."""
    if recipe in NAMES:
        if importlib.util.find_spec(path := f"{__name__}.{recipe.replace('-', '_')}.{name}"):
            return importlib.import_module(path)
    elif hasattr(module := _own(recipe), _OWN_PARTS.get(name, name)):
        return module
    raise TrainloomError(f"The {recipe} recipe has no {name}. See `trainloom --help`.")


def _own(recipe: str) -> ModuleType:
    if recipe in _OWN:
        return _OWN[recipe]
    if recipe.endswith(".py"):
        raise TrainloomError(
            f"This model needs its recipe's file, and a model never runs code by itself. "
            f"If you trust {recipe}, give its path as --recipe."
        )
    if recipe not in (installed := plugins.installed()):
        hint = suggest(recipe, [*NAMES, *installed])
        raise TrainloomError(f"There is no recipe {recipe}. {hint}")
    return _OWN.setdefault(recipe, plugins.import_recipe(installed[recipe]))


def presets(recipe: str) -> Mapping[str, Config]:
    """Built-in ones do not import torch."""
    return part(recipe, "config").PRESETS


def reading_class(recipe: str) -> "type[Reading[Any]]":
    """A built-in one does not import torch."""
    return part(recipe, "data").READING if recipe in NAMES else recipe_class(recipe)


def recipe_class(recipe: str) -> "type[Recipe[Any]]":
    return part(recipe, "recipe").RECIPE


def configure(
    recipe: str, flags: Mapping[str, Any], file: Path | None, run: "Run | None"
) -> Config:
    """The settings of a training command."""
    from trainloom.engine.resolve import resolve

    def init_settings(asked: Config) -> Mapping[str, Any]:
        from trainloom.engine.runs.saved import open_or_import

        return open_or_import(recipe_class(recipe), asked.init or "", asked, Reporter()).settings

    return resolve(recipe, presets(recipe), flags, file, run, init_settings)


def load_model(
    path: str,
    flags: Mapping[str, Any],
    reporter: Reporter,
    wanted: Sequence[str] = (),
    only_known: bool = False,
) -> "tuple[Recipe[Any], nn.Module, Hardware]":
    """A saved model of any recipe or of a `wanted` one, on its device and in evaluation mode.

    With `only_known`, flags that are for other recipes are passed over.
    """
    from trainloom.engine import hardware, resolve
    from trainloom.engine.runs import saved

    found = _import(path, wanted or list(NAMES)) or saved.open_model(Path(path), reporter)
    if found.unfit:
        raise TrainloomError(f"{path} {found.unfit}. Train from it first, with --init {path}.")
    name = found.settings["recipe"]
    if wanted and name not in wanted:
        needed = " or ".join(wanted)
        raise TrainloomError(f"{path} is a model of the {name} recipe. This needs one of {needed}.")
    config = resolve.saved_config(found.settings, presets(name))
    if only_known:
        flags = {key: flags[key] for key in flags.keys() & settings.describe(type(config)).keys()}
    config = settings.override(config, flags).completed()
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
    from trainloom.engine.resolve import DEFAULT_PRESET
    from trainloom.nn.pretrained import OtherKind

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
