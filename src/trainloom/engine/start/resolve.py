"""Layering a command's settings: defaults, preset, YAML file, flags."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trainloom.engine.config import settings
from trainloom.engine.config.length import is_revised_in, with_length_of, without_outdated_plans
from trainloom.engine.config.schema import DEFAULT_PRESET, Config
from trainloom.engine.config.yaml_file import Decode, read_yaml
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError, suggest
from trainloom.storage import hub, remote
from trainloom.storage.hub import pins

Layer = tuple[Mapping[str, Any], Path | None]  # settings, and their file


def resolve(
    recipe: str,
    presets: Mapping[str, Config],
    flags: Mapping[str, Any],
    file: Path | None = None,
    run: Run | None = None,
    init_settings: Callable[[Config], Mapping[str, Any]] | None = None,
    decode: Decode | None = None,
    for_machine: Callable[[Config], Mapping[str, Any]] | None = None,
) -> Config:
    """A run that has begun stands in for the preset, so a new release's presets cannot alter it.

    So does the --init model where no preset is named, given a way to read its `init_settings`.
    From here on, Hub names stand for the commits that the run, or its parent, began with.
    A new run without a preset takes what `for_machine` gives as its defaults.
    """
    layers: list[Layer] = [(flags, None)]
    if file:
        layers.insert(0, (read_yaml(file, decode), file))
    config = _resolve(recipe, presets, layers, file, run, init_settings, decode)
    is_settled = _apply(type(config)(), layers).preset or config.parent
    if is_settled or not for_machine or (run and run.stored_settings()):
        return config
    if not (defaults := for_machine(config)):
        return config
    return _resolve(recipe, presets, [(defaults, None), *layers], None, run, init_settings, decode)


def _resolve(
    recipe: str,
    presets: Mapping[str, Config],
    layers: list[Layer],
    file: Path | None,
    run: Run | None,
    init_settings: Callable[[Config], Mapping[str, Any]] | None,
    decode: Decode | None,
) -> Config:
    blank = type(presets[DEFAULT_PRESET])(recipe=recipe)
    requested = _apply(blank, layers)
    settings.require_recipe(requested.recipe, recipe, file)
    pins.begin(pins.Pins())
    begun = None
    if run and (stored := run.stored_settings()):
        settings.require_recipe(stored["recipe"], recipe, run.folder)
        pins.begin(run.stored_pins())
        base = begun = settings.from_stored(type(blank), stored, run.record)
        if run.config.exists():  # an edit there is a change like any other
            base = settings.override(base, read_yaml(run.config, decode), run.config)
    elif requested.parent:
        parent = Run.to_fork(Path(requested.parent))
        stored = parent.stored_settings() or {}
        settings.require_recipe(stored["recipe"], recipe, parent.folder)
        pins.begin(parent.stored_pins())
        stored = {**stored, "init": None, "init_modules": ()}
        base = settings.from_stored(type(blank), stored, parent.record)
        if requested.preset not in ("", base.preset):
            raise TrainloomError(f"A fork keeps its parent's preset, {base.preset}. Drop --preset.")
    elif requested.init and init_settings and not requested.preset:
        base = _from_initial(init_settings(requested), recipe, presets)
    else:
        if requested.preset and requested.preset not in presets:
            advice = suggest(requested.preset, presets)
            raise TrainloomError(f"There is no preset {requested.preset}. {advice}")
        name = requested.preset or DEFAULT_PRESET
        base = dataclasses.replace(presets[name], recipe=recipe, preset=name)
        if file and _is_earlier_runs_config(written := layers[0][0], type(blank)):
            base = settings.from_stored(type(blank), written, file)

    config, flags = _apply(base, layers), layers[-1][0]
    # Epochs or a budget given now override the steps from a parent or another run's config.yaml.
    timed = requested.steps is None or (
        "steps" not in flags and {"epochs", "budget"} & flags.keys()
    )
    if timed and (requested.epochs or requested.budget) and not (run and run.stored_settings()):
        config = dataclasses.replace(config, steps=None)
    train, valid = (tuple(map(_absolute, paths)) for paths in (config.train, config.valid))
    config = dataclasses.replace(config, train=train, valid=valid).completed()
    config.check()
    # A kill can leave config.yaml one revision behind.
    if begun and is_revised_in(begun, config):
        config = with_length_of(config, begun)
    return without_outdated_plans(config)


def saved_config(saved: Mapping[str, Any], presets: Mapping[str, Config]) -> Config:
    """The saved model's own sections, combined with its preset's training settings."""
    preset = presets.get(saved["preset"], presets[DEFAULT_PRESET])
    sections = preset.model_sections
    names = "recipe", "preset", *sections
    kept = {name: saved[name] for name in names if name in saved}
    origin = Path("the model's settings")
    if saved.get("imported"):  # from another toolkit, so it predates nothing
        saved_values = settings.override(type(preset)(), kept, origin)
    else:
        saved_values = settings.from_stored(type(preset), kept, origin)
    return dataclasses.replace(preset, **{name: getattr(saved_values, name) for name in names})


def _from_initial(saved: Mapping[str, Any], recipe: str, presets: Mapping[str, Config]) -> Config:
    """Of another recipe's model, only the sections that both recipes declare alike are adopted."""
    if saved["recipe"] == recipe:
        return saved_config(saved, presets)
    base = dataclasses.replace(presets[DEFAULT_PRESET], recipe=recipe, preset=DEFAULT_PRESET)
    defaults = dataclasses.asdict(base)
    matching = {
        name: saved[name]
        for name in base.model_sections
        if name in saved and _keys(saved[name]) == _keys(defaults[name])
    }
    return settings.override(base, matching, Path("the --init model's settings"))


def _is_earlier_runs_config(written: Mapping[str, Any], config_class: type[Config]) -> bool:
    """If so, what it lacks did not exist yet, and today's preset must not fill that in."""
    always_written = {"recipe", "preset", "seed", "batch", "optim", "schedule", "log", "hardware"}
    return always_written <= written.keys() and settings.predates(config_class, written)


def _keys(section: Any) -> set[str]:
    return set(section) if isinstance(section, Mapping) else set()


def _apply(config: Config, layers: list[Layer]) -> Config:
    for layer, origin in layers:
        config = settings.override(config, layer, origin)
    return config


def _absolute(path: str) -> str:
    if remote.is_url(path):
        remote.check_url(path)
        return path
    return path if hub.is_hub_name(path) else str(Path(os.path.expanduser(path)).absolute())
