"""Noticing whether the files and folders that some work has read have changed since.

Readers name what they look at. Files are compared by size and times, and folders by the names in
them, so that no file is read again.
"""

import array
import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.hashes import statuses
from trainloom.storage.outputs import is_run_or_model
from trainloom.storage.records import BLOCK_ROWS, Records

T = TypeVar("T")
TICK_SECONDS = 0.02  # of the clock that stamps files, where it counts fractions of a second
_COARSE_TICK_SECONDS = 2  # FAT's
_LOGS = (".log", ".out", ".err")  # a batch job leaves one in the folder that it starts from
SAMPLED_MEDIA = 100_000
_BACKGROUND_REST = 20  # times the CPU time of the work, which competes with training for the GIL
_FILES, _MEDIA = "watched files", "watched media"


class _Files:
    def __init__(self) -> None:
        self._paths, self._hashes = Records[str](), array.array("q")

    def add(self, path: str) -> None:
        self._paths.append(path)
        self._hashes.append(hash(path))

    def save(self, out: Appender, name: str, started: int) -> bool:
        """False if one has been written since `started`, and so may have been read too early."""
        first = np.zeros(len(self._hashes), bool)
        first[np.unique(self._hashes, return_index=True)[1]] = True
        (paths := Records(itertools.compress(self._paths, first))).save(out, name)
        states, is_settled = [], True
        for start in range(0, len(paths), BLOCK_ROWS):
            block = statuses(paths[start : start + BLOCK_ROWS])
            states.append(xxhash.xxh3_64_intdigest(block.tobytes()))
            is_settled &= not _written_since(started, block)
        out.add(f"{name} states", np.array(states, np.uint64))
        return is_settled


class _Folder(NamedTuple):
    path: str
    names: int  # a hash
    status: list[int] | None  # while it is the same, so are the names

    @classmethod
    def of(cls, path: str) -> "_Folder":
        now, status = time.time_ns(), statuses([path or "."])
        return cls(
            path, _names_digest(path), None if _written_since(now, status) else status[0].tolist()
        )

    def is_unchanged(self) -> bool:
        is_untouched = self.status == statuses([self.path or "."])[0].tolist()
        return is_untouched or self.names == _names_digest(self.path)


class Watch:
    def __init__(self) -> None:
        self._started = time.time_ns()
        self.files, self.media, self.folders = _Files(), _Files(), dict[str, _Folder]()

    def save(self, out: Appender) -> dict[str, Any]:
        """Returns metadata, which `is_unchanged` expects in the index."""
        Records(self.folders.values()).save(out, "watched folders")
        files_are_settled = self.files.save(out, _FILES, self._started)
        return {"is_settled": self.media.save(out, _MEDIA, self._started) and files_are_settled}


_current: ContextVar[Watch | None] = ContextVar("watch", default=None)
_deferred: ContextVar[list[Arrays] | None] = ContextVar("deferred", default=None)


@contextlib.contextmanager
def _setting(variable: ContextVar[T | None], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def watching(watch: Watch) -> contextlib.AbstractContextManager[Watch]:
    return _setting(_current, watch)


def file(path: str | Path) -> None:
    """The result depends on this file, or on its absence."""
    if watch := _current.get():
        watch.files.add(os.fspath(path))


def media(path: str) -> None:
    """Like `file`, for a kind of which there may be millions. See `deferring`."""
    if watch := _current.get():
        watch.media.add(path)


def folder(path: str | Path) -> None:
    """The result depends on which names this folder has. Call it before looking."""
    if (watch := _current.get()) and (name := os.fspath(path)) not in watch.folders:
        watch.folders[name] = _Folder.of(name)


def is_unchanged(arrays: Arrays) -> bool:
    folders = itertools.starmap(_Folder, Records[Any].stored(arrays, "watched folders"))
    if not arrays.index["is_settled"] or _changed_near(arrays, _FILES):
        return False
    deferred, blocks = _deferred.get(), len(arrays[f"{_MEDIA} states"])
    stride = 1 if deferred is None else math.ceil(blocks * BLOCK_ROWS / SAMPLED_MEDIA) or 1
    if _changed_near(arrays, _MEDIA, stride) or not all(map(_Folder.is_unchanged, folders)):
        return False
    if deferred is not None and stride > 1:
        deferred.append(arrays)
    return True


def deferring() -> contextlib.AbstractContextManager[list[Arrays]]:
    """Within this, only a sample of very many media files is looked at, since each takes a call to
    the file system. Yields the results that still need `check_in_background`."""
    return _setting(_deferred, [])


def check_in_background(deferred: list[Arrays], warn: Callable[[str], None]) -> threading.Thread:
    def check() -> None:
        for arrays in deferred:
            if path := _changed_near(arrays, _MEDIA, rest=_BACKGROUND_REST):
                arrays.retire()
                warn(
                    f"{path}, or a file listed soon after it, has changed since it was prepared. "
                    "This run uses it as it was. To use it as it is now, stop, and give a new "
                    "--out, with --from to keep the progress."
                )

    (thread := threading.Thread(target=check, daemon=True)).start()
    return thread


def _changed_near(arrays: Arrays, name: str, stride: int = 1, rest: float = 0) -> str | None:
    """The first file of a block in which one has changed, among every `stride` blocks."""
    paths, states = Records[str].stored(arrays, name), arrays[f"{name} states"]
    for number in range(0, len(states), stride):
        began = time.thread_time()
        block = paths[number * BLOCK_ROWS : (number + 1) * BLOCK_ROWS]
        if xxhash.xxh3_64_intdigest(statuses(block).tobytes()) != int(states[number]):
            return block[0]
        if rest:
            time.sleep(rest * (time.thread_time() - began))
    return None


def _written_since(moment: int, statuses: np.ndarray) -> bool:
    times = statuses[:, 1:]
    tick = np.where(times % 10**9, int(TICK_SECONDS * 1e9), _COARSE_TICK_SECONDS * 10**9)
    return bool(((times > moment - tick) & (times < time.time_ns())).any())


def _names_digest(path: str) -> int:
    names = (name.encode(errors="surrogatepass") for name in _data_names(path))
    return sum(map(xxhash.xxh3_64_intdigest, names))  # in any order


def _data_names(path: str) -> Iterator[str]:
    """Leaves out what training itself puts beside its data: logs, runs and folders of runs."""
    with contextlib.suppress(OSError, ValueError), os.scandir(path or ".") as entries:
        for entry in entries:
            if entry.name.startswith(".") or (entry.name.endswith(_LOGS) and entry.is_file()):
                continue
            if not entry.is_dir(follow_symlinks=False) or (
                not is_run_or_model(Path(entry)) and any(_data_names(entry.path))
            ):
                yield entry.name
