"""The registry of recipes. Each is a package here or a user's module, imported when named."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trainloom.engine.config import settings as settings
from trainloom.engine.config.schema import Config
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, suggest
from trainloom.recipes import plugins

if TYPE_CHECKING:
    from trainloom.engine.data.prepare import Reader
    from trainloom.engine.hardware import Hardware as Hardware
    from trainloom.engine.recipe import Recipe
    from trainloom.engine.runs.run import Run

NAMES = {
    "asr": "speech recognition, from audio and transcripts",
    "flow-tts": "speech synthesis, from audio and transcripts",
    "rwkv-tts": "a speech language model, from audio and transcripts or ready tokens",
    "bert": "a text encoder, from a folder of text",
    "pi0": "a robot policy, from LeRobot data sets",
    "speaker": "a speaker encoder, from audio and speakers' names",
}
# What a trained model can do, and the recipes whose `infer.INFERENCE` does it.
TASKS = {
    "transcribe": ("asr",),
    "speak": ("flow-tts", "rwkv-tts"),
    "fill": ("bert",),
    "act": ("pi0",),
}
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


def reading_class(recipe: str) -> "type[Reader[Any]]":
    """A built-in one does not import torch."""
    return part(recipe, "data").READING if recipe in NAMES else recipe_class(recipe)


def recipe_class(recipe: str) -> "type[Recipe[Any]]":
    return part(recipe, "recipe").RECIPE


def configure(
    recipe: str, flags: Mapping[str, Any], file: Path | None, run: "Run | None"
) -> Config:
    """The settings of a training command."""
    from trainloom.engine.start.resolve import resolve

    def init_settings(asked: Config) -> Mapping[str, Any]:
        from trainloom.engine.runs.saved_model import open_initial

        return open_initial(recipe_class(recipe), asked, Reporter()).settings

    return resolve(recipe, presets(recipe), flags, file, run, init_settings)
