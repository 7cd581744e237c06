"""Train your own models from a folder of data, with one command that you can kill at any moment."""

import importlib
import os
import sys
from typing import TYPE_CHECKING

from trainloom.errors import Stopped, TrainloomError
from trainloom.version import __version__

if sys.platform == "darwin":
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # read when torch is imported

__all__ = [
    "Config",
    "ContrastiveRecipe",
    "Encoder",
    "Examples",
    "Findings",
    "Model",
    "Policy",
    "Recipe",
    "RecipeSpec",
    "SavedModel",
    "Scores",
    "Skipped",
    "Split",
    "Stopped",
    "Synthesizer",
    "TrainloomError",
    "Transcriber",
    "Word",
    "__version__",
    "digest",
    "evaluate",
    "export",
    "load",
    "override",
    "setting",
    "train",
]

if TYPE_CHECKING:
    from trainloom.api import Model, evaluate, export, load, train
    from trainloom.engine.config.schema import Config, setting
    from trainloom.engine.config.settings import override
    from trainloom.engine.data.examples import Examples, Skipped, Split
    from trainloom.engine.recipe import ContrastiveRecipe, Recipe
    from trainloom.engine.reporter import Findings, Scores
    from trainloom.engine.runs.saved_model import SavedModel
    from trainloom.recipes.spec import RecipeSpec
    from trainloom.storage.cache import digest
    from trainloom.tasks.encoder import Encoder
    from trainloom.tasks.policy import Policy
    from trainloom.tasks.synthesizer import Synthesizer
    from trainloom.tasks.transcriber import Transcriber, Word
else:
    _MODULES = {
        "api": ("Model", "evaluate", "export", "load", "train"),
        "engine.config.schema": ("Config", "setting"),
        "engine.config.settings": ("override",),
        "engine.data.examples": ("Examples", "Skipped", "Split"),
        "engine.recipe": ("ContrastiveRecipe", "Recipe"),
        "engine.reporter": ("Findings", "Scores"),
        "engine.runs.saved_model": ("SavedModel",),
        "recipes.spec": ("RecipeSpec",),
        "storage.cache": ("digest",),
        "tasks.encoder": ("Encoder",),
        "tasks.policy": ("Policy",),
        "tasks.synthesizer": ("Synthesizer",),
        "tasks.transcriber": ("Transcriber", "Word"),
    }

    def __getattr__(name: str) -> object:
        """Imports on first use, so that `trainloom --help` does not wait for PyTorch."""
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
