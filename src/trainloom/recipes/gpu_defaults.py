"""The model and the batch of a new run on CUDA that names no preset."""

import math
from collections.abc import Mapping
from typing import Any

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.data.prepare import prepare
from trainloom.engine.hardware import card_gigabytes
from trainloom.engine.reporter import Reporter
from trainloom.recipes.spec import AnySpec

SMALL_CARD_GB, LARGE_CARD_GB = 12, 32
MIN_STEPS_PER_EPOCH = 50


class _ProgressOnly(Reporter):
    """The run reads its data again, from the cache, and says then what is wrong with it."""

    def __init__(self, reporter: Reporter) -> None:
        self.task = reporter.task  # type: ignore[method-assign]


def gpu_settings(spec: AnySpec, config: Config, reporter: Reporter) -> Mapping[str, Any]:
    """Settings that go beneath the user's own. None of them if the run is not on CUDA."""
    if not (gigabytes := card_gigabytes(config.hardware)):
        return {}
    train = prepare(spec.reader_class(), config, _ProgressOnly(reporter)).train
    amount = float(train.lengths.sum(dtype=float))
    chosen = _model(spec, config, amount, gigabytes)
    presets = spec.loaded_presets()
    preset = presets.get(chosen.get("preset", config.preset), spec.default_preset())
    if (config.batch.size, config.batch.length) == _bounds(presets.get(config.preset, preset)):
        chosen |= _batch(
            preset, amount, len(train), 1 if "preset" in chosen else _growth(gigabytes)
        )
    if chosen:
        flags = " ".join(f"{settings.flag(key)} {settings.show(x)}" for key, x in chosen.items())
        reporter.note(
            f"For a GPU of {gigabytes:.0f} GB and this much data, the defaults are {flags}. "
            "Name a --preset to have it as it is."
        )
    return chosen


def _model(spec: AnySpec, config: Config, amount: float, gigabytes: float) -> dict[str, Any]:
    default = spec.default_preset()
    names = "init", *config.model_sections
    if any(getattr(config, name) != getattr(default.completed(), name) for name in names):
        return {}
    sizes = spec.gpu_models[: -1 if gigabytes < SMALL_CARD_GB else None]
    return dict(next((chosen for least, chosen in reversed(sizes) if amount >= least), {}))


def _growth(gigabytes: float) -> int:
    return 4 if gigabytes < SMALL_CARD_GB else 8 if gigabytes < LARGE_CARD_GB else 16


def _bounds(config: Config) -> tuple[int | None, float | None]:
    return config.batch.size, config.batch.length


def _batch(preset: Config, amount: float, examples: int, growth: int) -> dict[str, Any]:
    """Doubled for as long as an epoch keeps enough steps."""
    size, length = _bounds(preset)
    key, bound, total = ("batch.size", size, examples) if size else ("batch.length", length, amount)
    assert bound
    factor = min(growth, 2 ** math.floor(math.log2(total / bound / MIN_STEPS_PER_EPOCH)))
    return {key: bound * factor} if factor > 1 else {}
