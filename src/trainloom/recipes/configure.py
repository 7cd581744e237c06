"""Resolving the settings of a training command for a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainloom.engine.config.schema import Config
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.engine.start.resolve import resolve
from trainloom.errors import TrainloomError
from trainloom.recipes.registry import get_spec
from trainloom.storage import hub
from trainloom.text.decoding import decode_lines


def configure(
    name: str,
    flags: Mapping[str, Any],
    file: Path | None,
    run: Run | None,
    reporter: Reporter | None = None,
) -> Config:
    """The settings of a training command. With a `reporter`, a GPU gets defaults of its own."""
    spec, opened = get_spec(name), False

    def init_settings(asked: Config) -> Mapping[str, Any]:
        from trainloom.engine.start.initial_weights import open_initial, require_usable

        nonlocal opened
        opened = True
        saved = open_initial(spec.loaded_importers(), asked, Reporter())
        require_usable(saved, spec.recipe_class(), asked)
        return saved.settings

    def for_machine(asked: Config) -> Mapping[str, Any]:
        from trainloom.recipes.gpu_defaults import gpu_settings

        return gpu_settings(spec, asked, reporter or Reporter())

    config = resolve(
        name,
        spec.loaded_presets(),
        flags,
        file,
        run,
        init_settings,
        decode_config,
        for_machine if reporter else None,
    )
    # With a preset, nothing has opened the model yet, and `prepare` must leave nothing to download.
    # A preset's own --init is left to the recipe's `fit`, since `check` has no use for it.
    preset = spec.loaded_presets().get(config.preset, spec.default_preset())
    if (
        config.init
        and config.init != preset.init
        and hub.is_hub_name(config.init)
        and not opened
        and not (run and run.stored_settings())
    ):
        init_settings(config)
    return config


def decode_config(raw: bytes, path: Path) -> str:
    try:
        return "\n".join(decode_lines(raw, path, None, ""))
    except TrainloomError:  # whose advice is to name an encoding, which --config has no flag for
        raise TrainloomError(f"{path}: not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
