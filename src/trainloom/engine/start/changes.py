"""Refusing to resume a run whose settings or data are no longer the ones it began with."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import Prepared
from trainloom.engine.distributed.world import World
from trainloom.engine.optim.schedules import lr_factor
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError, abridge

_LENGTH = ("steps", "epochs", "budget")
_CURE = "To train with the change, fork the run: --from RUN --out NEW."


def check_settings(old: Config, new: Config, run: Run) -> None:
    """The length and the schedule may change, which `check_extension` then judges."""
    longer = any(getattr(new, key) not in (None, getattr(old, key)) for key in _LENGTH)
    lines = [
        line
        for key, line in settings.differences(old, new).items()
        if key not in _LENGTH and not (longer and key.startswith("schedule."))
    ]
    if lines:
        listed = "\n  ".join(lines)
        raise TrainloomError(f"{run.folder} began with other settings:\n  {listed}\n{_CURE}")


def check_extension(old: Config, new: Config, done: int, run: Run) -> None:
    assert old.steps is not None
    assert new.steps is not None
    if (new.steps, new.schedule) == (old.steps, old.schedule):
        return
    changed = "; ".join(settings.differences(old, new).values())
    if new.steps <= old.steps:
        raise TrainloomError(f"{run.folder} can only be made longer: {changed}. {_CURE}")
    for step in range(done):
        if not math.isclose(lr_factor(old, step), lr_factor(new, step), rel_tol=1e-12):
            raise TrainloomError(
                f"{run.folder} cannot be extended ({changed}): that would alter the learning rate "
                f"of step {step + 1}, which is past. {_CURE}"
            )


def model_differences(saved: Mapping[str, Any], config: Config) -> list[str]:
    """The settings that define a model, where `config` departs from a saved one's."""
    sections = {name: saved[name] for name in config.model_sections if name in saved}
    return list(settings.differences(settings.override(config, sections), config).values())


def digests(data: Prepared) -> dict[str, np.ndarray]:
    """What `check_data` later compares with."""
    found = {name: split.column("digests") for name, split in data.splits.items()}
    return {**found, "sources": np.bincount(data.train.sources)}


def data_differences(data: Prepared, run: Run) -> list[str]:
    now = digests(data)
    with np.load(run.digests, allow_pickle=False) as then:
        lines = [
            f"{name}: {_describe(then[name], now[name], split)}"
            for name, split in data.splits.items()
            if not np.array_equal(then[name], now[name])
        ]
        if not lines and not np.array_equal(then["sources"], now["sources"]):
            lines = ["the same examples are divided differently among the data sets"]
    return lines


def check_data(data: Prepared, run: Run) -> None:
    if lines := data_differences(data, run):
        listed = "\n  ".join(lines)
        raise TrainloomError(f"The data has changed since {run.folder} began:\n  {listed}\n{_CURE}")


def check_ranks_agree(config: Config, data: Prepared, world: World) -> None:
    if world.size == 1:
        return
    hashes = [xxhash.xxh3_64_intdigest(array.tobytes()) for array in digests(data).values()]
    every = world.gather((config, hashes))
    for rank, (theirs, their_hashes) in enumerate(every):
        first, now = settings.values(every[0][0]), settings.values(theirs)
        # Where the data lies and how it is loaded may differ between machines. Nothing else may.
        local = ("train", "valid", "hardware.threads", "hardware.workers")
        odd = [settings.flag(key) for key in now if now[key] != first[key] and key not in local]
        if odd or their_hashes != every[0][1]:
            raise TrainloomError(
                f"Rank {rank} has other {abridge(odd) or 'data'} than rank 0. "
                "Give every machine the same command and the same data."
            )


def _describe(then: np.ndarray, now: np.ndarray, split: Split) -> str:
    new, gone = np.flatnonzero(~np.isin(now, then)), np.count_nonzero(~np.isin(then, now))
    parts = [f"{len(then):,} examples then, {len(now):,} now"]
    if len(new):
        parts.append(f"{len(new):,} new or edited ({abridge(map(split.name, new[:3].tolist()))})")
    if gone:
        parts.append(f"{gone:,} gone or edited")
    if not len(new) and not gone:
        parts.append("their order or repetition differs")
    return "; ".join(parts)
