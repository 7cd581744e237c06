"""Resolving the settings of a training command for a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainloom.engine.config.schema import Config
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.engine.start.resolve import resolve
from trainloom.recipes.registry import get_spec


def configure(name: str, flags: Mapping[str, Any], file: Path | None, run: Run | None) -> Config:
    """The settings of a training command."""
    spec = get_spec(name)

    def init_settings(asked: Config) -> Mapping[str, Any]:
        from trainloom.engine.start.initial_weights import open_initial, require_usable

        saved = open_initial(spec.loaded_importers(), asked, Reporter())
        require_usable(saved, spec.recipe_class(), asked)
        return saved.settings

    return resolve(name, spec.loaded_presets(), flags, file, run, init_settings)
