"""A data set's images at training size: decoded once into the cache, or else on the fly."""

import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from trainloom.cores import usable_cores
from trainloom.engine.reporter import Reporter
from trainloom.errors import pluralize
from trainloom.robot.depth import depth_to_rgb
from trainloom.robot.video import UnreadableMedia, frames_at, resize_with_padding
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import entry, require_room
from trainloom.storage.hashes import content_digests
from trainloom.storage.jobs import divided

VERSION = 2


class ImageSource(NamedTuple):
    """A video or a parquet column of images. An image's id is its pts or its row, respectively."""

    path: Path
    column: str | None

    def read(self, image_ids: Sequence[int]) -> Iterator[Image.Image]:
        if self.column is None:
            return frames_at(self.path, image_ids)
        return (self._read_embedded(self.column, row) for row in image_ids)

    def _read_embedded(self, column: str, row: int) -> Image.Image:
        try:
            starts = _row_group_starts(self.path, mtime := self.path.stat().st_mtime_ns)
            group = int(starts.searchsorted(row, side="right")) - 1
            cell = _read_row_group(self.path, mtime, column, group)[
                row - int(starts[group])
            ].as_py()
            image = Image.open(io.BytesIO(cell["bytes"]), formats=("PNG", "JPEG", "TIFF"))
            if image.mode.startswith(("I", "F")):  # over 8 bits, in one channel
                return Image.fromarray(depth_to_rgb(np.asarray(image)))
            return image.convert("RGB")
        except (OSError, TypeError, KeyError, pa.ArrowException, Image.DecompressionBombError):
            raise UnreadableMedia(
                f"{self.path} has no readable {column} in row {row}. Copy it again."
            ) from None


@functools.lru_cache(maxsize=4096)
def _row_group_starts(path: Path, mtime: int) -> np.ndarray:
    metadata = pq.read_metadata(path)
    return np.cumsum(
        [0, *(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))]
    )


@functools.lru_cache(maxsize=8)
def _read_row_group(path: Path, mtime: int, column: str, group: int) -> Any:
    with pq.ParquetFile(path) as file:
        return file.read_row_group(group, [column]).column(0)


class ImageCache:
    def __init__(
        self,
        ids_by_source: dict[ImageSource, np.ndarray],
        size: int,
        cache_bytes: float,
        reporter: Reporter,
    ) -> None:
        """Each source's ids must be ascending. Sources are cached while `cache_bytes` lasts."""
        self.size = size
        self._image_bytes = 3 * size * size
        to_cache = []
        for source, image_ids in ids_by_source.items():
            if (needed := len(image_ids) * self._image_bytes) <= cache_bytes:
                cache_bytes -= needed
                to_cache.append(source)
        hashes = content_digests([str(source.path) for source in to_cache]).tolist()

        entries = {
            source: entry(
                "pictures",
                VERSION,
                file_digest,
                source.column,
                size,
                ids_by_source[source].tolist(),
            )
            for source, file_digest in zip(to_cache, hashes, strict=True)
        }
        if new := sum(len(ids_by_source[s]) for s in to_cache if not Arrays.exists(entries[s])):
            what, advice = f"Decoding {pluralize(new, 'image')}", " Or lower --dataset.cache-gb."
            reporter.note(require_room(new * self._image_bytes, what, advice))

        def decode(source: ImageSource) -> Arrays:
            def build(out: Appender) -> dict[str, Any]:
                for image in source.read(ids_by_source[source].tolist()):
                    out.add("pixels", resize_with_padding(image, size).ravel())
                return {}

            return Arrays.cached(entries[source], build)

        with reporter.task("Decoding images", len(to_cache)) as advance:
            decoded = divided(decode, to_cache, advance, min(16, usable_cores()))
        self._cached = {
            source: (ids_by_source[source], arrays)
            for source, arrays in zip(to_cache, decoded, strict=True)
        }
        uncached = ids_by_source.keys() - self._cached.keys()
        if num_uncached := sum(len(ids_by_source[source]) for source in uncached):
            reporter.note(
                f"{num_uncached:,} images ({num_uncached * self._image_bytes / 1e9:.2g} GB) exceed "
                "--dataset.cache-gb, and are decoded on the fly. Add --hardware.workers if that "
                "slows training."
            )

    def get(self, source: ImageSource, image_id: int) -> np.ndarray:
        if not (cached := self._cached.get(source)):
            (image,) = source.read([image_id])
            return resize_with_padding(image, self.size)
        image_ids, arrays = cached
        start = int(image_ids.searchsorted(image_id)) * self._image_bytes
        raw = arrays.read_bytes("pixels", start, start + self._image_bytes)
        return np.ndarray((self.size, self.size, 3), np.uint8, raw)
