"""What the formats share: errors, sections, spans and per-file caches."""

import contextlib
import functools
import mmap
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from trainloom.errors import TrainloomError

BLOCK_SECONDS = 10
TRUNCATED = "the file is cut off. Copy or export it again."
NOT_AUDIO = "not readable as audio. Convert it to WAV, FLAC, MP3 or OGG."

Block = tuple[np.ndarray, int]  # float32 (samples, channels), and the sample rate
T = TypeVar("T")


class BadAudio(TrainloomError):
    """Unreadable audio. The message gives the cause and the fix; the caller adds the file name."""


class Inaccessible(BadAudio):
    """A failure outside the file's content, which may be transient."""


class Section(Protocol):
    """A stretch of a file with one rate and channel count. Joined files have several."""

    @property
    def rate(self) -> int: ...

    @property
    def length(self) -> int:
        """In samples per channel."""

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Blocks of float32 (samples, channels)."""


def span_within(file_seconds: float, start: float, seconds: float | None) -> tuple[float, float]:
    """The start and duration to read from a file of this length."""
    if seconds and start > 0.25 and abs(file_seconds - seconds) < 0.1:
        start = 0  # an already cut clip, whose times refer to the source recording
    if start and not (0 < start < file_seconds and start + (seconds or 0) <= file_seconds + 0.25):
        raise BadAudio(
            f"its start and length run past the end at {file_seconds:.2f} s. Correct them."
        )
    return start, min(seconds or file_seconds, file_seconds - start)


def sliced(blocks: Iterable[np.ndarray], start: int, stop: int) -> Iterator[np.ndarray]:
    """Rows `start` to `stop` of the blocks' concatenation. No block past `stop` is requested."""
    position = 0
    for block in blocks:
        if len(rows := block[max(start - position, 0) : max(stop - position, 0)]):
            yield rows
        if (position := position + len(block)) >= stop:
            return


@contextlib.contextmanager
def mapped_bytes(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def cached_per_file(max_files: int) -> Callable[[Callable[[Path], T]], Callable[[Path], T]]:
    """Runs a scan once for each version of a file, however many threads read spans of it."""

    def decorate(scan: Callable[[Path], T]) -> Callable[[Path], T]:
        @functools.lru_cache(max_files)
        def slot(*version: object) -> "tuple[threading.Lock, list[T]]":
            return threading.Lock(), []

        def cached(path: Path) -> T:
            stat = path.stat()
            lock, results = slot(
                path, stat.st_ino, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns
            )
            with lock:
                if not results:
                    results.append(scan(path))
                return results[0]

        return cached

    return decorate
