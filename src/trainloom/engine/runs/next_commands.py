"""The commands that go on from a run, ready to paste."""

import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainloom.engine.runs.run import Run
from trainloom.errors import quoted


def short_path(path: str | Path) -> str:
    """From the working directory, if it lies inside."""
    with contextlib.suppress(ValueError):
        relative = str(Path(path).relative_to(Path.cwd()))
        return f"./{relative}" if relative.startswith("-") else relative
    return str(path)


def train_command(run: Run, stored: Mapping[str, Any], *flags: str) -> str:
    """Trains on the data of these settings, in an unused folder beside `run`."""
    folder = run.folder.absolute()
    stem = re.sub(r"-\d{1,2}$", "", folder.name) or "run"
    names = (folder.parent / f"{stem}-{number}" for number in itertools.count(2))
    out = next(name for name in names if not name.exists())
    data = map(short_path, stored.get("train", ()))
    valid = (word for path in stored.get("valid", ()) for word in ("--valid", short_path(path)))
    return quoted(
        ["trainloom", "train", stored["recipe"], *data, *valid, *flags, "--out", short_path(out)]
    )


def fork_command(run: Run, stored: Mapping[str, Any], flags: Sequence[str]) -> str:
    return train_command(run, stored, "--from", short_path(run.folder), *flags)


def as_long_again(stored: Mapping[str, Any]) -> list[str]:
    """The length flag of a fork. Its budget counts from now, and its steps from the start."""
    budget = stored.get("budget")
    return ["--budget", budget] if budget else ["--steps", str(2 * stored["steps"])]
