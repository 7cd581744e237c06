"""Refusing to resume a run whose settings or data are no longer the ones it began with."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config, parse_seconds
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import Prepared
from trainloom.engine.distributed.world import World
from trainloom.engine.next_commands import as_long_again, fork_command
from trainloom.engine.optim.schedules import lr_factor
from trainloom.engine.runs import checkpoint
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import finished_record
from trainloom.errors import TrainloomError, abridge

_LENGTH_KEYS = ("steps", "epochs", "budget")
_STARTING_KEYS = {"preset", "init", "init_modules", "parent"}  # which a fork cannot change


def check_settings(old: Config, new: Config, run: Run) -> None:
    """The length and the schedule may change: `check_extension` checks those."""
    longer = any(getattr(new, key) not in (None, getattr(old, key)) for key in _LENGTH_KEYS)
    lines = [
        line
        for key, line in settings.differences(old, new).items()
        if key not in (*_LENGTH_KEYS, "planned_steps")
        and not (longer and key.startswith("schedule."))
    ]
    if lines:
        listed = "\n  ".join(lines)
        raise TrainloomError(
            f"{run.folder} began with other settings:\n  {listed}\n{_advice(old, new, run)}"
        )


def check_extension(old: Config, new: Config, done: int, run: Run) -> None:
    assert old.steps is not None
    assert new.steps is not None
    if (new.steps, new.planned_steps, new.schedule) == (old.steps, old.planned_steps, old.schedule):
        return
    lines = settings.differences(old, new)
    changed = "; ".join(line for key, line in lines.items() if key != "planned_steps")
    if new.steps <= old.steps:
        raise TrainloomError(
            f"{run.folder} can only be made longer: {changed or 'its --planned-steps differ'}.\n"
            + _advice(old, new, run)
        )
    for step in range(done):
        if not math.isclose(lr_factor(old, step), lr_factor(new, step), rel_tol=1e-12):
            raise TrainloomError(
                f"{run.folder} cannot be extended ({changed}): that would alter the learning rate "
                f"of step {step + 1}, which is past.\n{_advice(old, new, run)}"
            )


def model_differences(saved: Mapping[str, Any], config: Config) -> list[str]:
    """The settings that define a model, where `config` departs from a saved one's."""
    sections = {name: saved[name] for name in config.model_sections if name in saved}
    return list(settings.differences(settings.override(config, sections), config).values())


def digests(data: Prepared) -> dict[str, np.ndarray]:
    """The data's fingerprint, which `check_data` compares on resuming."""
    by_split = {name: split.column("digests") for name, split in data.splits.items()}
    return {**by_split, "sources": np.bincount(data.train.sources)}


def data_differences(data: Prepared, run: Run) -> list[str]:
    current = digests(data)
    stored = run.stored_digests(current)
    lines = [
        f"{name}: {_describe(stored[name], current[name], split)}"
        for name, split in data.splits.items()
        if not np.array_equal(stored[name], current[name])
    ]
    if not lines and not np.array_equal(stored["sources"], current["sources"]):
        lines = ["the same examples are divided differently among the data sets"]
    return lines


def check_data(data: Prepared, old: Config, config: Config, run: Run) -> None:
    if lines := data_differences(data, run):
        listed = "\n  ".join(lines)
        if settings.predates(type(config), run.stored_settings() or {}):
            listed += (
                "\nAn earlier version of Trainloom began this run. If the files are the same, this "
                "version may read them more correctly, and --from goes on with them."
            )
        raise TrainloomError(
            f"The data has changed since {run.folder} began:\n  {listed}\n"
            + _advice(old, config, run)
        )


def check_ranks_agree(config: Config, data: Prepared, world: World) -> None:
    if world.size == 1:
        return
    hashes = [xxhash.xxh3_64_intdigest(array.tobytes()) for array in digests(data).values()]
    gathered = world.gather((config, hashes))
    for rank, (rank_config, rank_hashes) in enumerate(gathered):
        first, values = settings.values(gathered[0][0]), settings.values(rank_config)
        # The data's paths and how it is loaded may differ between machines. Nothing else may.
        local = ("train", "valid", "hardware.threads", "hardware.workers")
        differing = [
            settings.flag(key) for key in values if values[key] != first[key] and key not in local
        ]
        if differing or rank_hashes != gathered[0][1]:
            raise TrainloomError(
                f"Rank {rank} has other {abridge(differing) or 'data'} than rank 0. "
                "Give every machine the same command and the same data."
            )


def _advice(old: Config, new: Config, run: Run) -> str:
    """The command that does what was asked, in a new run."""
    changed = settings.differences(old, new).keys() - {*_LENGTH_KEYS, "planned_steps"}
    if changed & _STARTING_KEYS:
        return "Give another --out, to start a new run."
    if any(key.partition(".")[0] in new.model_sections for key in changed):
        return f"Give another --out, and --init {run.folder} to start from its weights."
    done = max(checkpoint.by_step(run.checkpoints), default=0)
    if not new.budget and new.steps and new.steps != old.steps and new.steps <= done:
        return "Give another --out, to start a shorter run."
    values, stored = settings.values(new), dataclasses.asdict(new)
    flags = [x for key in sorted(changed) for x in (settings.flag(key), settings.show(values[key]))]
    kept_step = finished_record(run, old.steps).get("kept_step")
    command = fork_command(run.folder, stored, flags + _length_of_fork(old, new, done), kept_step)
    return f"To go on from its weights and optimizer, and keep it as it is:\n  {command}"


def _length_of_fork(old: Config, new: Config, done: int) -> list[str]:
    if new.budget and new.budget != old.budget:
        added = round(parse_seconds(new.budget) - parse_seconds(old.budget or new.budget))
        duration = f"{added}s" if added % 60 else f"{added // 60}m"
        return ["--budget", duration if added > 0 else new.budget]
    if new.epochs and new.epochs != old.epochs:
        return ["--epochs", f"{new.epochs:g}"]
    if new.steps and new.steps > done and not new.budget:
        return ["--steps", str(new.steps)]
    return as_long_again(dataclasses.asdict(old))


def _describe(stored: np.ndarray, current: np.ndarray, split: Split) -> str:
    new, gone = (
        np.flatnonzero(~np.isin(current, stored)),
        np.count_nonzero(~np.isin(stored, current)),
    )
    parts = [f"{len(stored):,} examples then, {len(current):,} now"]
    if len(new):
        parts.append(f"{len(new):,} new or edited ({abridge(map(split.name, new[:3].tolist()))})")
    if gone:
        parts.append(f"{gone:,} gone or edited")
    if not len(new) and not gone:
        parts.append("their order or repetition differs")
    return "; ".join(parts)
