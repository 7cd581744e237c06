"""Named arrays in one file of the cache, written as a stream and read through a memory map."""

import functools
import io
import json
import mmap
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from trainloom.storage import files
from trainloom.storage.cache import built_once


@functools.lru_cache(maxsize=128)  # each map holds a file open, and macOS allows 256
def mapped(path: Path, dtype: str) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, mode="r"))


def release(array: np.ndarray) -> None:
    """Hand a `mapped` array's pages back to the system's cache. They return when they are read."""
    if hasattr(mmap, "MADV_DONTNEED"):
        array.base.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]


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


@dataclass(frozen=True)
class Arrays:
    """Holds no data, so a loader worker gets it cheaply."""

    path: Path
    index: dict[str, Any]  # the builder's metadata, and the arrays' locations

    @classmethod
    def cached(cls, path: Path, build: Callable[[Appender], dict[str, Any]]) -> "Arrays":
        def write() -> dict[str, Any]:
            with files.atomically(path) as draft, draft.open("wb") as file:
                metadata = build(out := Appender(file))
                index = metadata | {"arrays": out.locations, "bytes": file.tell()}
            files.write_bytes(path.with_suffix(".json"), json.dumps(index).encode())
            return index

        return cls(path, built_once(path, write))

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
