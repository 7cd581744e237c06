"""Checkpoints: written under a temporary name, synced, renamed, and only then pruned."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from torch import Tensor

from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.storage import files, tensors
from trainloom.storage.cache import digest, file_digest
from trainloom.storage.files import CorruptFile


class _State(TypedDict):
    step: int


class _Record(TypedDict):
    state: _State
    files: dict[str, str]


def read_state(folder: Path) -> dict[str, Any]:
    """A checkpoint's `state.json`, without verifying the checksums."""
    return files.read_record(folder / "state.json", _Record)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose checksums have been verified."""

    folder: Path
    state: dict[str, Any]  # `step`, and whatever else the loop put there
    parts: dict[str, str]  # tensor files and their checksums

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        record = read_state(folder)
        if record.pop("checksum", None) != f"{digest(record):016x}":
            raise CorruptFile(f"{folder / 'state.json'} fails its checksum.")
        for name, expected in record["files"].items():
            if not (folder / name).is_file():
                raise CorruptFile(f"{folder / name} is missing.")
            if checksum(folder / name) != expected:
                raise CorruptFile(f"{folder / name} fails its checksum.")
        return cls(folder, record["state"], record["files"])

    def tensors(self) -> dict[str, Tensor]:
        return {k: v for name in self.parts for k, v in tensors.load(self.folder / name).items()}


def part_of(state: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    prefix = part + "/"
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def by_step(folder: Path) -> dict[int, Path]:
    """The checkpoints in a run's `checkpoints` folder, oldest first."""
    matches = [re.fullmatch(r"step-(\d+)", path.name) for path in folder.glob("step-*")]
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches if match))


def newest_valid(folder: Path, reporter: Reporter) -> Checkpoint | None:
    """None if there are no checkpoints at all."""
    problems = []
    for path in reversed(by_step(folder).values()):
        try:
            checkpoint = Checkpoint.open(path)
        except CorruptFile as error:
            problems.append(str(error))
            continue
        for message in problems:
            reporter.warn(f"{message} Using {path.name} instead.")
        return checkpoint
    if problems:
        raise TrainloomError(
            f"No checkpoint in {folder} is intact, and nothing was deleted.\n  "
            + "\n  ".join(problems)
            + "\nRestore one from a backup, or start again with another --out."
        )
    return None


def checksum(path: Path) -> str:
    return f"{file_digest(path):016x}"


def seal(draft: Path, state: dict[str, Any], parts: dict[str, str]) -> None:
    """Write `state.json`, which makes a folder of tensor files a checkpoint."""
    record = {"state": state, "files": parts}
    files.write_record(draft / "state.json", {**record, "checksum": f"{digest(record):016x}"})


def prune(folder: Path, keep: int, best_step: int | None) -> None:
    for step, path in list(by_step(folder).items())[:-keep]:
        if step != best_step:
            with contextlib.suppress(PermissionError):  # it is in use, and the next prune takes it
                files.remove(path)


def set_aside_after(folder: Path, step: int) -> None:
    """Rename the damaged checkpoints that a run has fallen back past. They are never deleted."""
    for later, path in by_step(folder).items():
        if later > step:
            number = len(list(folder.glob("damaged-*")))
            files.rename(path, folder / f"damaged-{number}-{path.name}")
