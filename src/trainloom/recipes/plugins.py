"""Importing a user's recipe: a file that the caller names, or an installed entry point."""

import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from trainloom.engine.config.schema import Config
from trainloom.errors import TrainloomError

GROUP = "trainloom.recipes"
_sources: dict[Path, bytes] = {}  # of the files, as they were last imported


def installed() -> dict[str, str]:
    """Each entry point's name and module."""
    from importlib.metadata import entry_points

    return {point.name: point.module for point in entry_points(group=GROUP)}


def import_file(path: Path) -> ModuleType:
    """Under its own name and through `sys.path`, where loader workers find it too."""
    if not path.is_file():
        raise TrainloomError(f"{path} does not exist. Check the path.")
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    spec = None if "." in path.stem else importlib.util.find_spec(path.stem)
    if not (spec and spec.origin and Path(spec.origin).resolve() == path):
        raise TrainloomError(
            f"Python cannot import {path} as {path.stem}: that name is taken, or has a dot. "
            "Rename the file."
        )
    if _sources.get(path, source := path.read_bytes()) != source:  # edited, as from a notebook
        sys.modules.pop(path.stem, None)
        Path(spec.cached or path.with_suffix(".pyc")).unlink(missing_ok=True)  # dated by the second
    _sources[path] = source
    return import_recipe(path.stem)


def import_recipe(name: str) -> ModuleType:
    """An error in the user's own code keeps its traceback."""
    from trainloom.engine.recipe import Recipe

    module = importlib.import_module(name)
    kind, presets = getattr(module, "RECIPE", None), getattr(module, "PRESETS", None)
    if not (isinstance(kind, type) and issubclass(kind, Recipe)):
        lack = "RECIPE, a subclass of trainloom.Recipe"
    elif kind.__abstractmethods__:
        lack = f"these methods of {kind.__name__}: {', '.join(sorted(kind.__abstractmethods__))}"
    elif not (isinstance(presets, Mapping) and isinstance(presets.get("small"), Config)):
        lack = 'PRESETS, a dict with a trainloom.Config as "small"'
    else:
        return module
    raise TrainloomError(f"{module.__file__} is not a whole recipe. It must define {lack}.")
