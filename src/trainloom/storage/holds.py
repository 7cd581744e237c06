"""Which cache entries each command uses: so that a live one's are spared, and for their last use.

A running command has a folder in `holds/`, with a lock and the names of its entries. When it has
ended, or is found dead, they are merged into its data's record in `uses/`.
"""

import contextlib
import json
import os
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from trainloom.errors import TrainloomError, abridge
from trainloom.storage import files, locks

_ENTRIES, _LOCK = "entries", "lock"


class Usage(NamedTuple):
    label: str  # the data, as the command named it
    entries: set[str]  # each as KIND/STEM
    time: float
    live: bool = False


class _Hold:
    def __init__(self, label: str) -> None:
        self._label, self._seen = label, set[str]()
        self._folder: Path | None = None
        self._stack, self._mutex = contextlib.ExitStack(), threading.Lock()

    def add(self, root: Path, names: set[str]) -> None:
        with self._mutex:
            if not (new := names - self._seen):
                return
            self._seen |= new
            if not self._folder:  # only now, so that a command without a cache writes nothing
                folder = root / "holds" / uuid.uuid4().hex
                folder.mkdir(parents=True)
                self._stack.enter_context(locks.acquire_or_fail(folder / _LOCK))
                _write(folder / _ENTRIES, self._label, set())
                self._folder = folder
            with (self._folder / _ENTRIES).open("a", encoding="ascii") as file:
                file.writelines(f"{name}\n" for name in new)

    def release(self) -> None:
        self._stack.close()
        if self._folder:
            _retire(self._folder)


_active: list[_Hold] = []


@contextlib.contextmanager
def holding(data: str | Sequence[str]) -> Iterator[None]:
    """Entries that are used within this are held until its end. They are listed under `data`."""
    names = map(str, data if isinstance(data, list | tuple) else [data])
    paths = (os.path.abspath(name) if os.path.exists(name) else name for name in names)
    _active.append(hold := _Hold(abridge(paths, 3)))
    try:
        yield
    finally:
        _active.remove(hold)
        hold.release()


def use(*entries: Path) -> None:
    """Call it before reading or writing them."""
    for hold in _active if entries else ():
        with contextlib.suppress(OSError, TrainloomError):  # a cache may be read-only
            hold.add(entries[0].parent.parent, set(map(name_of, entries)))


def name_of(path: Path) -> str:
    """The entry that a file or folder belongs to, also while it is being written."""
    name = path.name.split("-", 2)[-1] if path.name.startswith(files.TEMPORARY) else path.name
    return f"{path.parent.name}/{name.partition('.')[0]}"


class LiveCommands:
    """Follows the commands that are running, on any machine that shares the cache."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[Path, tuple[int, Usage]] = {}  # with the size of its list

    def usages(self) -> list[Usage]:
        usages = []
        for path in self._root.glob(f"holds/*/{_ENTRIES}"):
            with contextlib.suppress(FileNotFoundError):  # it has just ended
                size = path.stat().st_size
                if path not in self._known and not _is_locked(path.parent):
                    _retire(path.parent, killed=True)
                    continue
                if path not in self._known or self._known[path][0] != size:
                    self._known[path] = size, _read(path)._replace(live=True)
                usages.append(self._known[path][1])
        return usages

    def hold(self, name: str) -> bool:
        return any(name in usage.entries for usage in self.usages())


def past_usages(root: Path) -> dict[Path, Usage]:
    return {path: _read(path) for path in root.glob(f"uses/*.{_ENTRIES}") if path.name[0] != "."}


def _is_locked(folder: Path) -> bool:
    try:
        with locks.acquire_or_fail(folder / _LOCK):
            return False
    except (locks.LockHeld, TrainloomError):
        return True


def _retire(folder: Path, killed: bool = False) -> None:
    with contextlib.suppress(OSError, TrainloomError):
        usage = _read(folder / _ENTRIES)
        name = xxhash.xxh3_64_hexdigest(json.dumps(usage.label).encode())
        record = folder.parent.with_name("uses") / f"{name}.{_ENTRIES}"
        earlier = _read(record) if record.exists() else usage
        last_use = max(usage.time, earlier.time) if killed else time.time()
        _write(record, usage.label, usage.entries | earlier.entries)
        os.utime(record, (last_use, last_use))
    files.delete(folder)


def _write(path: Path, label: str, entries: set[str]) -> None:
    with files.atomically(path, synced=False) as draft:
        draft.write_text("\n".join([json.dumps(label), *entries, ""]), "ascii", "replace")


def _read(path: Path) -> Usage:
    first, *entries = path.read_text(encoding="ascii", errors="replace").split("\n")
    try:
        label = str(json.loads(first))
    except ValueError:
        label = ""
    return Usage(label, set(entries) - {""}, path.stat().st_mtime)
