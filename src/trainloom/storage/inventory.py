"""What the cache holds, by the data that it was made from, and freeing it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, get_args

from trainloom.storage import files, holds
from trainloom.storage.cache import Kind, cache_folder

# Hashes, in hexadecimal or decimal. Any other name in these folders is not Trainloom's.
_ENTRY_NAME = re.compile(r"\w+/[0-9a-f]{15,20}(-[0-9a-f]{16})?")
OTHER = "(other)"  # entries that no recorded command has used


class Item(NamedTuple):
    data: str
    bytes: int  # an entry that several data sets share counts for each
    last_use: float
    in_use: bool


class Inventory:
    def __init__(self) -> None:
        self.folder = cache_folder().absolute()
        self._live = holds.LiveCommands(self.folder)
        self._paths = defaultdict[str, list[Path]](list)
        for kind in get_args(Kind):
            for path in (self.folder / kind).glob("*"):
                if _ENTRY_NAME.fullmatch(name := holds.name_of(path)):
                    self._paths[name].append(path)
        self._sizes = {name: sum(map(_size, paths)) for name, paths in self._paths.items()}

    @property
    def bytes(self) -> int:
        return sum(self._sizes.values())

    def items(self) -> list[Item]:
        """The latest first."""
        by_label = defaultdict[str, list[holds.Usage]](list)
        for usage in [*self._live.usages(), *holds.past_usages(self.folder).values()]:
            by_label[usage.label].append(usage)
        items, unclaimed = [], set(self._sizes)
        for label, usages in by_label.items():
            if names := self._sizes.keys() & set[str]().union(*(use.entries for use in usages)):
                last_use, in_use = max(use.time for use in usages), any(use.live for use in usages)
                items.append(Item(label, self._total(names), last_use, in_use))
                unclaimed -= names
        if unclaimed:
            written = max(_modified(path) for name in unclaimed for path in self._paths[name])
            items.append(Item(OTHER, self._total(unclaimed), written, False))
        return sorted(items, key=lambda item: (not item.in_use, -item.last_use))

    def clean(self) -> int:
        """Deletes all that no live command holds. Returns the bytes freed."""
        before = self.bytes
        for name in list(self._paths):
            if not self._live.hold(name):  # asked each time, since one may start meanwhile
                # Indexes go first, so that a kill leaves none that names missing data.
                for path in sorted(self._paths[name], key=lambda path: path.suffix in ("", ".bin")):
                    files.delete(path)
                if not any(map(os.path.lexists, self._paths[name])):
                    del self._paths[name], self._sizes[name]
        for path, usage in holds.past_usages(self.folder).items():
            if not usage.entries & self._sizes.keys():
                files.delete(path)
        return before - self.bytes

    def _total(self, names: Iterable[str]) -> int:
        return sum(self._sizes[name] for name in names)


def _size(path: Path) -> int:
    try:
        if path.is_dir() and not path.is_symlink():
            return sum(map(_size, path.iterdir()))
        return path.lstat().st_size
    except OSError:  # a live command has renamed it
        return 0


def _modified(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except OSError:
        return 0
