"""Train your own models from a folder of data, with one command that you can kill at any moment."""

import importlib
from typing import TYPE_CHECKING

from trainloom.errors import Stopped, TrainloomError
from trainloom.version import __version__

__all__ = [
    "Config",
    "Examples",
    "Model",
    "Recipe",
    "Scores",
    "Skipped",
    "Stopped",
    "TrainloomError",
    "__version__",
    "digest",
    "load",
    "override",
    "setting",
    "train",
]

if TYPE_CHECKING:
    from trainloom.api import Model, load, train
    from trainloom.engine.config.schema import Config, setting
    from trainloom.engine.config.settings import override
    from trainloom.engine.data.examples import Examples, Skipped
    from trainloom.engine.recipe import Recipe
    from trainloom.engine.reporter import Scores
    from trainloom.storage.cache import digest
else:
    _HOMES = {
        "api": ("Model", "load", "train"),
        "storage.cache": ("digest",),
        "engine.config.schema": ("Config", "setting"),
        "engine.data.examples": ("Examples", "Skipped"),
        "engine.recipe": ("Recipe",),
        "engine.reporter": ("Scores",),
        "engine.config.settings": ("override",),
    }

    def __getattr__(name: str) -> object:
        """Imports on first use, so that `trainloom --help` does not wait for PyTorch."""
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
