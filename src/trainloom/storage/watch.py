"""Noticing whether the files and folders that some work has read have changed since.

Readers name what they look at. Files are compared by size and times, and folders by the names in
them, so that no file is read again.
"""

import array
import contextlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import xxhash

from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.hashes import statuses
from trainloom.storage.outputs import is_run_or_model
from trainloom.storage.records import Records

TICK_SECONDS = 0.02  # of the clock that stamps files, where it counts fractions of a second
_COARSE_TICK_SECONDS = 2  # FAT's
_LOGS = (".log", ".out", ".err")  # a batch job leaves one in the folder that it starts from
_CHUNK_FILES = 1 << 16


class Watch:
    def __init__(self) -> None:
        self._started = time.time_ns()
        self._files, self._hashes = Records[str](), array.array("q")
        self._folders: dict[str, int] = {}

    def save(self, out: Appender) -> int | None:
        """The fingerprint for `is_unchanged`. None if a file was written while it was read."""
        first = np.zeros(len(self._hashes), bool)
        first[np.unique(self._hashes, return_index=True)[1]] = True
        files = Records(itertools.compress(self._files, first))
        files.save(out, "watched files")
        Records(self._folders).save(out, "watched folders")
        state, is_settled = xxhash.xxh3_64(str(list(self._folders.values())).encode()), True
        for chunk in _statuses(files):
            state.update(chunk.tobytes())
            times = chunk[:, 1:]
            tick = np.where(times % 10**9, int(TICK_SECONDS * 1e9), _COARSE_TICK_SECONDS * 10**9)
            is_settled &= not ((times > self._started - tick) & (times < time.time_ns())).any()
        return state.intdigest() if is_settled else None


_current: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextlib.contextmanager
def watching(watch: Watch) -> Iterator[None]:
    token = _current.set(watch)
    try:
        yield
    finally:
        _current.reset(token)


def file(path: str | Path) -> None:
    """The result depends on this file, or on its absence."""
    if watch := _current.get():
        watch._files.append(name := os.fspath(path))
        watch._hashes.append(hash(name))


def folder(path: str | Path) -> None:
    """The result depends on which names this folder has. Call it before looking."""
    if (watch := _current.get()) and (name := os.fspath(path)) not in watch._folders:
        watch._folders[name] = _names_digest(name)


def is_unchanged(arrays: Arrays, fingerprint: int | None) -> bool:
    if fingerprint is None:
        return False
    folders = Records[str].stored(arrays, "watched folders")
    state = xxhash.xxh3_64(str(list(map(_names_digest, folders))).encode())
    for chunk in _statuses(Records[str].stored(arrays, "watched files")):
        state.update(chunk.tobytes())
    return state.intdigest() == fingerprint


def _statuses(paths: Iterable[str]) -> Iterator[np.ndarray]:
    remaining = iter(paths)
    while len(chunk := statuses(itertools.islice(remaining, _CHUNK_FILES))):
        yield chunk


def _names_digest(path: str) -> int:
    names = (name.encode(errors="surrogatepass") for name in _data_names(path))
    return sum(map(xxhash.xxh3_64_intdigest, names))  # in any order


def _data_names(path: str) -> Iterator[str]:
    """Leaves out what training itself puts beside its data: logs, runs and folders of runs."""
    with contextlib.suppress(OSError, ValueError), os.scandir(path or ".") as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.endswith(_LOGS):
                continue
            if not entry.is_dir(follow_symlinks=False) or (
                not is_run_or_model(Path(entry)) and any(_data_names(entry.path))
            ):
                yield entry.name
