"""The `configs:` of a data set's README: its subsets, and the files of their splits."""

import functools
import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from trainloom.storage import messages
from trainloom.storage.hub import client
from trainloom.storage.hub.snapshots import Snapshot

README = "README.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

Configs = dict[str, dict[str, list[str]]]  # subset -> split, or "" -> paths in the repository


@dataclass
class _Split:
    split: str
    path: str | list[str]


@dataclass
class _Config:
    config_name: str = "default"
    data_dir: str = ""
    data_files: str | list[str | _Split] | dict[str, str | list[str]] = "**"

    def globs(self) -> Iterable[tuple[str, str]]:
        """Each (split, glob)."""
        files = self.data_files
        if isinstance(files, dict):
            files = [_Split(split, paths) for split, paths in files.items()]
        folder = posixpath.normpath(self.data_dir)
        for entry in [files] if isinstance(files, str) else files:
            split, paths = ("", entry) if isinstance(entry, str) else (entry.split, entry.path)
            for path in [paths] if isinstance(paths, str) else paths:
                yield split, posixpath.normpath(posixpath.join(folder, path))


def read_configs(snapshot: Snapshot) -> Configs:
    if README not in snapshot.tree:
        return {}
    if client.is_offline() and not (snapshot.root / README).is_file():
        messages.warn_once(f"The {README} of {snapshot.repository} is not cached, and is not used.")
        return {}
    configs: Configs = {}
    paths = sorted(snapshot.tree)
    for config in _parse(snapshot.at("").read(README), snapshot.repository):
        splits = configs.setdefault(config.config_name, {})
        for split, glob in config.globs():
            # There can be thousands of globs, so each is tried only on paths that begin like it.
            prefix = re.split(r"[*?[]", glob)[0]
            candidates = paths[
                bisect_left(paths, prefix) : bisect_left(paths, prefix + "\U0010ffff")
            ]
            splits.setdefault(split, []).extend(filter(_compile(glob).fullmatch, candidates))
    return configs


@functools.lru_cache(maxsize=8)
def _parse(readme: Path, repository: str) -> list[_Config]:
    match = _FRONT_MATTER.match(readme.read_text("utf-8-sig", errors="replace"))
    try:
        # Every scalar is text, so that Norwegian stays "no".
        header = yaml.load(match[1], yaml.BaseLoader) if match else None
        configs = header.get("configs") if isinstance(header, dict) else None
        return msgspec.convert(configs or [], list[_Config])
    except (yaml.YAMLError, ValueError, RecursionError):
        messages.warn_once(
            f"The configs in the {README} of {repository} are malformed, and not used."
        )
        return []


def _compile(glob: str) -> re.Pattern[str]:
    def translate(match: re.Match[str]) -> str:
        if members := match[1]:
            members = re.escape(members).replace(r"\-", "-")
            return f"[^{members[1:]}]" if members[0] == "!" else f"[{members}]"
        return _WILDCARDS.get(match[0]) or re.escape(match[0])

    try:
        return re.compile(re.sub(r"\*\*/|\*\*|\[([^\]]+)\]|.", translate, glob))
    except re.error:  # a range that runs backwards
        return re.compile(re.escape(glob))
