"""A data set's pictures at training size: decoded once into the cache, or else on the fly."""

import functools
import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from trainloom.engine.reporter import Reporter
from trainloom.robot.video import Unreadable, frames_at, resize_with_padding
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import cache_folder, content_digests, digest

VERSION = 1


class Source(NamedTuple):
    """A video, whose pictures go by stamp, or a column of a parquet file, where they go by row."""

    path: Path
    column: str | None

    def read(self, numbers: Sequence[int]) -> Iterator[Image.Image]:
        if self.column is None:
            return frames_at(self.path, numbers)
        return (self._embedded(self.column, row) for row in numbers)

    def _embedded(self, column: str, row: int) -> Image.Image:
        try:
            starts = _group_starts(self.path, stamp := self.path.stat().st_mtime_ns)
            group = int(starts.searchsorted(row, side="right")) - 1
            cell = _group(self.path, stamp, column, group)[row - int(starts[group])].as_py()
            return Image.open(io.BytesIO(cell["bytes"]), formats=("PNG", "JPEG")).convert("RGB")
        except (OSError, TypeError, KeyError, pa.ArrowException, Image.DecompressionBombError):
            raise Unreadable(
                f"{self.path} has no readable {column} in row {row}. Copy it again."
            ) from None


@functools.lru_cache(maxsize=4096)
def _group_starts(path: Path, changed: int) -> np.ndarray:
    about = pq.read_metadata(path)
    return np.cumsum([0, *(about.row_group(at).num_rows for at in range(about.num_row_groups))])


@functools.lru_cache(maxsize=8)
def _group(path: Path, changed: int, column: str, group: int) -> Any:
    with pq.ParquetFile(path) as file:
        return file.read_row_group(group, [column]).column(0)


class Images:
    def __init__(
        self, wanted: dict[Source, np.ndarray], size: int, room: float, reporter: Reporter
    ) -> None:
        """`wanted` has each source's rising numbers. Sources are cached while `room` bytes last."""
        self.size = size
        self._bytes = 3 * size * size
        kept = []
        for source, numbers in wanted.items():
            if (needed := len(numbers) * self._bytes) <= room:
                room -= needed
                kept.append(source)
        hashes = content_digests([str(source.path) for source in kept])

        def cached(source: Source, content: int | str) -> Arrays:
            numbers = wanted[source].tolist()

            def build(out: Appender) -> dict[str, Any]:
                for picture in source.read(numbers):
                    out.add("pixels", resize_with_padding(picture, size).ravel())
                return {}

            name = digest(VERSION, content, source.column, size, numbers)
            return Arrays.cached(cache_folder() / "pictures" / f"{name:016x}.bin", build)

        self._cached: dict[Source, tuple[np.ndarray, Arrays]] = {}
        pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
        try:
            with reporter.task("Decoding pictures", len(kept)) as advance:
                for source, arrays in zip(kept, pool.map(cached, kept, hashes), strict=True):
                    self._cached[source] = wanted[source], arrays
                    advance(len(self._cached), "")
        finally:
            pool.shutdown(cancel_futures=True)
        if left := sum(len(wanted[source]) for source in wanted.keys() - self._cached.keys()):
            reporter.note(
                f"{left:,} pictures ({left * self._bytes / 1e9:.2g} GB) are past "
                "--dataset.cache-gb, and are decoded on the fly. Add --hardware.workers if that "
                "slows training."
            )

    def get(self, source: Source, number: int) -> np.ndarray:
        if not (cached := self._cached.get(source)):
            (picture,) = source.read([number])
            return resize_with_padding(picture, self.size)
        numbers, arrays = cached
        start = int(numbers.searchsorted(number)) * self._bytes
        raw = arrays.read_bytes("pixels", start, start + self._bytes)
        return np.ndarray((self.size, self.size, 3), np.uint8, raw)
