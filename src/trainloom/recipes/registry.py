"""Finding a recipe's spec by its name."""

import os
from pathlib import Path

from trainloom.engine import next_commands
from trainloom.errors import TrainloomError, suggest
from trainloom.recipes import plugins
from trainloom.recipes.asr.spec import SPEC as ASR
from trainloom.recipes.bert.spec import SPEC as BERT
from trainloom.recipes.classify.spec import SPEC as CLASSIFY
from trainloom.recipes.embed.spec import SPEC as EMBED
from trainloom.recipes.flow_tts.spec import SPEC as FLOW_TTS
from trainloom.recipes.pi0.spec import SPEC as PI0
from trainloom.recipes.rwkv_tts.spec import SPEC as RWKV_TTS
from trainloom.recipes.speaker.spec import SPEC as SPEAKER
from trainloom.recipes.spec import AnySpec
from trainloom.recipes.tag.spec import SPEC as TAG
from trainloom.recipes.whisper.spec import SPEC as WHISPER

BUILT_IN: dict[str, AnySpec] = {
    "asr": ASR,
    "whisper": WHISPER,
    "flow-tts": FLOW_TTS,
    "rwkv-tts": RWKV_TTS,
    "bert": BERT,
    "classify": CLASSIFY,
    "tag": TAG,
    "embed": EMBED,
    "pi0": PI0,
    "speaker": SPEAKER,
}
USER_RECIPES: dict[str, AnySpec] = {}  # those that this process has imported


def register(recipe: str | os.PathLike[str]) -> str:
    """The name under which runs record a recipe. Only this runs a recipe's file."""
    if not isinstance(recipe, str | os.PathLike):
        raise TrainloomError("Give a recipe by its name, or as the path of its .py file.")
    recipe = os.fspath(recipe)
    if not recipe.endswith(".py"):
        return recipe
    USER_RECIPES[Path(recipe).name] = plugins.import_file(Path(recipe).expanduser())
    next_commands.RECIPE_PATHS[Path(recipe).name] = recipe
    return Path(recipe).name


def known_specs() -> dict[str, AnySpec]:
    return BUILT_IN | USER_RECIPES


def get_spec(name: str) -> AnySpec:
    if spec := BUILT_IN.get(name) or USER_RECIPES.get(name):
        return spec
    if name.endswith(".py"):
        raise TrainloomError(
            f"This model needs its recipe's file, and a model never runs code by itself. "
            f"If you trust {name}, give its path as --recipe, or in Python as recipe=."
        )
    if name not in (installed := plugins.installed()):
        raise TrainloomError(f"There is no recipe {name}. {suggest(name, [*BUILT_IN, *installed])}")
    return USER_RECIPES.setdefault(name, plugins.import_spec(installed[name]))
