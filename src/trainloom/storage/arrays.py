"""Named arrays in one file of the cache, written as a stream and read through a memory map."""

import contextlib
import functools
import io
import json
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from trainloom.storage import files, holds, locks
from trainloom.storage.cache import file_digest, read_checked, report_damage, write_memo
from trainloom.storage.hashes import content_digests

REREAD_BYTES = 1 << 28  # a larger file is verified again only once it has been written to


@functools.lru_cache(maxsize=128)  # each map holds a file open, and macOS allows 256
def mapped(path: Path, dtype: str) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, mode="r"))


class _Reader(io.FileIO):
    def __del__(self) -> None:
        self.close()  # without a warning, since leaving the cache below is its usual end


@functools.lru_cache(maxsize=32)  # opening costs more than reading a small image
def _opened(path: Path, thread: int) -> _Reader:
    return _Reader(path)


class Appender:
    """Writes arrays one after another, each in as many parts as it takes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.locations: dict[str, list[Any]] = {}  # dtype, byte offset and length

    def add(self, name: str, part: np.ndarray) -> None:
        if name not in self.locations:
            self._file.write(bytes(8 - self._file.tell() % 8))  # aligned, and never empty
            self.locations[name] = [part.dtype.str, self._file.tell(), 0]
        self._file.write(part.tobytes())
        self.locations[name][2] += len(part)


Build = Callable[[Appender], dict[str, Any]]  # writes the arrays, and returns their metadata


@dataclass(frozen=True)
class Arrays:
    """Holds no data, so a loader worker gets it cheaply."""

    path: Path
    index: dict[str, Any]  # the builder's metadata, and the arrays' locations

    @classmethod
    def cached(cls, entry: Path, build: Build) -> "Arrays":
        """A cache entry's arrays, which `build` writes if they are missing or damaged."""
        holds.use(entry)
        if arrays := cls._open(entry):
            return arrays
        with locks.acquire(entry.with_suffix(".lock")):  # another process may be making it
            files.remove_temporaries(entry.parent, entry.name)
            return cls._open(entry) or cls._write(entry, build)

    @staticmethod
    def exists(entry: Path) -> bool:
        return entry.with_suffix(".memo").exists()

    @classmethod
    def _open(cls, entry: Path) -> "Arrays | None":
        path = entry.with_suffix(".bin")
        if not ((memo := read_checked(entry.with_suffix(".memo"))) and path.is_file()):
            return None
        index = json.loads(memo)
        is_large = path.stat().st_size > REREAD_BYTES
        if index["checksum"] == (
            content_digests([str(path)])[0] if is_large else file_digest(path)
        ):
            return cls(path, index)
        report_damage(path)
        files.delete(path)
        return None

    @classmethod
    def _write(cls, entry: Path, build: Build) -> "Arrays":
        holds.use(entry)
        files.delete(entry.with_suffix(".memo"))
        with files.atomically(path := entry.with_suffix(".bin"), synced=False) as draft:
            with draft.open("wb") as file:
                metadata = build(out := Appender(file))
            index = metadata | {"arrays": out.locations, "checksum": file_digest(draft)}
        write_memo(entry, index)
        mapped.cache_clear()  # they may hold the file that this one replaces
        _opened.cache_clear()
        return cls(path, index)

    def retire(self) -> None:
        """No later command will find it. Those that have it open are not disturbed."""
        files.delete(self.path.with_suffix(".memo"))

    def __getitem__(self, name: str) -> np.ndarray:
        dtype, offset, count = self.index["arrays"][name]
        return np.frombuffer(mapped(self.path, "u1"), dtype, count, offset)

    def read(self, name: str) -> np.ndarray:
        """A copy, which leaves no mapped pages behind."""
        dtype, offset, count = self.index["arrays"][name]
        return np.fromfile(self.path, dtype, count, offset=offset)

    def read_bytes(self, name: str, start: int, end: int) -> bytes:
        file = _opened(self.path, threading.get_ident())
        file.seek(self.index["arrays"][name][1] + start)
        return file.read(end - start)


class Versions:
    """An entry whose arrays go out of date. Each version has a name of its own, so that a live
    command keeps the one that it has opened."""

    def __init__(self, entry: Path, is_current: Callable[[Arrays], bool]) -> None:
        self._entry, self._is_current = entry, is_current
        self._outdated: list[Path] = []

    def find(self) -> Arrays | None:
        for memo in self._entry.parent.glob(f"{self._entry.name}-*.memo"):
            if (version := memo.with_suffix("")) not in self._outdated:
                with contextlib.suppress(FileNotFoundError):  # another process has replaced it
                    if (arrays := Arrays._open(version)) and self._is_current(arrays):
                        holds.use(version)
                        if arrays.path.exists():
                            return arrays
                self._outdated.append(version)
        return None

    def build(self, compute: Callable[[], Build]) -> Arrays:
        """A current version. The others are deleted, unless a live command holds them."""
        holds.use(self._entry)
        with locks.acquire(self._entry.with_suffix(".lock")):
            if arrays := self.find():  # another process has just made it
                return arrays
            folder, name = self._entry.parent, self._entry.name
            files.remove_temporaries(folder, f"{name}-*")
            others, live = list(folder.glob(f"{name}-*")), holds.LiveCommands(folder.parent)
            arrays = Arrays._write(folder / f"{name}-{uuid.uuid4().hex[:16]}", compute())
            for path in others:
                if not live.hold(holds.name_of(path)):
                    files.delete(path)
        return arrays
