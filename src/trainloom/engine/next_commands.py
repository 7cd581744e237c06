"""The commands that go on from a run, ready to paste."""

import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainloom.errors import quoted
from trainloom.storage import files

RECIPE_PATHS: dict[str, str] = {}  # of users' recipe files, by name, as this command was given them


def short_path(path: str | Path) -> str:
    """From the working directory, if it lies inside."""
    with contextlib.suppress(ValueError):
        relative = str(Path(path).relative_to(Path.cwd()))
        return f"./{relative}" if relative.startswith("-") else relative
    return str(path)


def train_command(run: Path, stored: Mapping[str, Any], *flags: str) -> str:
    """Trains on the data of these settings, in an unused folder beside `run`."""
    folder = run.absolute()
    stem = re.sub(r"-\d{1,2}$", "", folder.name) or "run"
    names = (folder.parent / f"{stem}-{number}" for number in itertools.count(2))
    out = next(name for name in names if not name.exists())
    data = map(short_path, stored.get("train", ()))
    valid = (word for path in stored.get("valid", ()) for word in ("--valid", short_path(path)))
    recipe = RECIPE_PATHS.get(stored["recipe"], stored["recipe"])
    return quoted(["trainloom", "train", recipe, *data, *valid, *flags, "--out", short_path(out)])


def fork_command(
    run: Path, stored: Mapping[str, Any], flags: Sequence[str], kept_step: int | None
) -> str:
    """It goes on from the model's own step, where that is not the run's last."""
    origin = ["--from", short_path(run)]
    if kept_step is not None and (kept := files.at_step(run / "checkpoints", kept_step)).exists():
        origin = ["--from", short_path(kept), "--schedule.start", str(kept_step)]
    return train_command(run, stored, *origin, *flags)


def usage_command(run: Path, recipe: str, usage: str) -> str:
    path = quoted([RECIPE_PATHS.get(recipe, recipe)])
    named = usage.replace(f"--recipe {recipe}", f"--recipe {path}")
    return named.replace("MODEL", quoted([short_path(run)]), 1)


def as_long_again(stored: Mapping[str, Any]) -> list[str]:
    """The length flag of a fork. Its budget counts from now, and its steps from the start."""
    budget = stored.get("budget")
    return ["--budget", budget] if budget else ["--steps", str(2 * stored["steps"])]
