"""A training command, from its flags to the loop, for both the command line and Python."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainloom.engine import loop, pacing
from trainloom.engine.config import settings
from trainloom.engine.config.schema import DEFAULT_PRESET, Config
from trainloom.engine.config.yaml_file import read_yaml
from trainloom.engine.distributed.ranks import RankInfo
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.recipes import registry
from trainloom.recipes.configure import configure, decode_config
from trainloom.storage import remote


def train(
    name: str,
    flags: Mapping[str, Any],
    file: Path | None,
    run: Run,
    reporter: Reporter,
    stop: Stop,
    started: float | None = None,
) -> None:
    """A budget counts from `started`, by `time.monotonic`, or else from now."""
    started = pacing.now() if started is None else started
    spec = registry.get_spec(name)
    on_main = Reporter() if RankInfo.from_environment().rank else reporter
    try:
        requested = _requested(spec.loaded_presets(), flags, file, run)
    except TrainloomError:
        configure(name, flags, file, run)  # which has the better message
        raise
    if not (url := requested.checkpoint.mirror):
        config = configure(name, flags, file, run, on_main)
        config = _with_mirror(config, None) if config.parent else config  # that is its parent's
        loop.train(
            spec.recipe_class(), config, run, reporter, stop, spec.loaded_importers(), None, started
        )
        return
    remote.check_url(url)
    if file and file.exists() and not file.is_file():
        raise TrainloomError(f"With a mirror, --config is read twice. Save {file} as a file.")
    url = url if remote.is_url(url) else os.path.abspath(os.path.expanduser(url))
    # The ranks meet on this device before the settings are resolved.
    fixed = {"checkpoint.mirror": url, "hardware.device": requested.hardware.device}

    def resolve(base: Run) -> Config:
        return settings.override(configure(name, flags, file, base, on_main), fixed)

    config, importers = _with_mirror(requested, url), spec.loaded_importers()
    loop.train(spec.recipe_class(), config, run, reporter, stop, importers, resolve, started)


def _requested(
    presets: Mapping[str, Config], flags: Mapping[str, Any], file: Path | None, run: Run
) -> Config:
    """The settings before --init and --from have their say: a new machine may have neither."""

    def layered(config: Config, *paths: Path | None) -> Config:
        for path in paths:
            if path and path.is_file():  # a pipe can be read only once
                config = settings.override(config, read_yaml(path, decode_config), path)
        return settings.override(config, flags)

    default = presets[DEFAULT_PRESET]
    if stored := run.stored_settings():
        return layered(settings.from_stored(type(default), stored, run.record), run.config, file)
    return layered(presets.get(layered(default, file).preset, default), file)


def _with_mirror(config: Config, url: str | None) -> Config:
    checkpoint = dataclasses.replace(config.checkpoint, mirror=url)
    return dataclasses.replace(config, checkpoint=checkpoint)
