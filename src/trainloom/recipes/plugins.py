"""Importing a user's recipe: a file that the caller names, or an installed entry point."""

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from trainloom.engine.config import settings
from trainloom.engine.config.schema import DEFAULT_PRESET, Config
from trainloom.errors import TrainloomError
from trainloom.recipes.spec import AnySpec, RecipeSpec, force

GROUP = "trainloom.recipes"
_sources: dict[Path, bytes] = {}  # of the files, as they were last imported


def installed() -> dict[str, str]:
    """Each entry point's name and module."""
    from importlib.metadata import entry_points

    return {point.name: point.module for point in entry_points(group=GROUP)}


def import_file(path: Path) -> AnySpec:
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
    return import_spec(path.stem)


def import_spec(module_name: str) -> AnySpec:
    """An error in the user's own code keeps its traceback."""
    module = importlib.import_module(module_name)
    spec = vars(module).get("SPEC")
    if not isinstance(spec, RecipeSpec):
        spec = _from_module_names(module)
    if missing := _missing_part(spec):
        raise TrainloomError(f"{module.__file__} is not a whole recipe. It must define {missing}.")
    return spec


def _from_module_names(module: ModuleType) -> AnySpec:
    """A module may define RECIPE, PRESETS and FORMATS in place of SPEC."""
    recipe: Any = getattr(module, "RECIPE", None)
    return RecipeSpec(
        recipe=recipe,
        presets=getattr(module, "PRESETS", {}),
        importers=[recipe.import_model] if hasattr(recipe, "import_model") else [],
        exporters=getattr(module, "FORMATS", {}),
    )


def _missing_part(spec: AnySpec) -> str | None:
    from trainloom.engine.recipe import Recipe
    from trainloom.tasks.encoder import Encoder
    from trainloom.tasks.policy import Policy
    from trainloom.tasks.synthesizer import Synthesizer
    from trainloom.tasks.transcriber import Transcriber

    if spec.recipe is None:
        return "SPEC, a trainloom.RecipeSpec"
    classes: list[tuple[Any, type]] = [
        (spec.recipe, Recipe),
        (spec.transcriber, Transcriber),
        (spec.synthesizer, Synthesizer),
        (spec.encoder, Encoder),
        (spec.policy, Policy),
    ]
    for declared, base in classes:
        if (cls := force(declared)) is None:
            continue
        if not (isinstance(cls, type) and issubclass(cls, base)):
            return f"its {base.__name__.lower()} as a subclass of trainloom.{base.__name__}"
        if inspect.isabstract(cls):
            methods = ", ".join(sorted(vars(cls)["__abstractmethods__"]))
            return f"these methods of {cls.__name__}: {methods}"
    presets = spec.loaded_presets()
    if not (isinstance(presets, Mapping) and isinstance(presets.get(DEFAULT_PRESET), Config)):
        return f'its presets as a dict with a trainloom.Config under "{DEFAULT_PRESET}"'
    for names in spec.command_settings.values():
        for name in names:
            if not settings.expand([name], type(spec.default_preset())):
                return f"the setting {name}, which its command_settings names"
    return None
