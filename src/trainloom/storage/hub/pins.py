"""The commit that each Hub name stands for. A run stores them, and resumes on the same ones."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from trainloom.storage.cache import entry
from trainloom.storage.hub.names import HubName, RepoType


@dataclass(frozen=True)
class Pins:
    commits: dict[str, str] = field(default_factory=dict)  # by `key`
    # The names of a run that began before commits were stored. They keep the meaning that they
    # had: the main branch, and all subsets and splits as one.
    legacy: list[str] = field(default_factory=list)


_current = Pins()


def current() -> Pins:
    """Those of the run, and every other name that has been resolved since `begin`."""
    return _current


def begin(pins: Pins) -> None:
    """Start a training command. A name without a commit in `pins` is looked up on first use."""
    global _current
    _current = Pins(dict(pins.commits), list(pins.legacy))


def key(name: HubName, repo_type: RepoType) -> str:
    return ("datasets/" if repo_type == "dataset" else "") + str(name._replace(folder=""))


def release(name: HubName, repo_type: RepoType) -> None:
    """Have the name looked up again on its next use."""
    _current.commits.pop(key(name, repo_type), None)


def is_legacy(name: HubName) -> bool:
    return str(name) in _current.legacy


def legacy_commit(name: HubName, repo_type: RepoType) -> str | None:
    """The commit that an earlier release noted in this machine's cache."""
    folder = name.folder.split("/") if name.folder else []
    memo = entry("hub", repo_type, *name.repository.split("/"), folder).with_suffix(".json")
    try:
        return Path(json.loads(memo.read_bytes())["root"]).name
    except (OSError, ValueError, LookupError, TypeError):
        return None
