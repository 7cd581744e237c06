"""A corpus's documents, copied once into the cache as plain UTF-8 with a paragraph a line.

A shard is keyed by the content of its files. So any document can be reached without unpacking,
and a corpus that is moved or added to needs little new work.
"""

import functools
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trainloom.engine.data.examples import Examples, Skipped, Split
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import entry, require_room
from trainloom.storage.hashes import content_digests
from trainloom.storage.jobs import divided
from trainloom.text import sentences
from trainloom.text.compression import COMPRESSED
from trainloom.text.decoding import encoding_advice
from trainloom.text.documents import (
    ENCODING_FLAG,
    BadDocument,
    DocumentsConfig,
    Event,
    UnusedColumns,
    read_file,
)

SHARD_BYTES, SHARD_FILES = 1 << 24, 1000
BLOCK_BYTES = 1 << 24  # the text that one task tokenizes
MAX_ERRORS_LISTED = 100  # per file
_USUAL_EXPANSION = 2.5  # of compressed prose
_VERSION = 3


class Documents(Examples):
    """Lengths are in bytes. Copies of a document fall on the same side of a split."""

    def __init__(self, paths: Sequence[Path], config: DocumentsConfig, reporter: Reporter) -> None:
        self.files = list(_shard_groups(paths))
        entries = divided(lambda group: _entry_of(group, config), self.files)
        shards = list(zip(entries, self.files, strict=True))
        if new := [path for cached, group in shards if not Arrays.exists(cached) for path in group]:
            reporter.note(require_room(sum(map(_cache_bytes, new)), "Preparing the text"))
        with reporter.task("Reading text", len(shards)) as advance:
            self.shards = divided(lambda shard: _load_shard(*shard, config), shards, advance)
        sizes = [np.diff(shard.read("starts")).astype(np.float32) for shard in self.shards]
        self.shard_offsets = np.cumsum([0, *map(len, sizes)])
        self.lengths = np.concatenate([np.zeros(0, np.float32), *sizes])
        digests = (shard.read("digests") for shard in self.shards)
        self.digests = self.groups = np.concatenate([np.zeros(0, np.uint64), *digests])
        self.layouts = sum((Counter(shard.index["layouts"]) for shard in self.shards), Counter())
        self.unused_columns = list(
            dict.fromkeys(name for shard in self.shards for name in shard.index["unused_columns"])
        )
        self.skipped = [
            Skipped(f"{group[file]}:{line}" if line else str(group[file]), why)
            for group, shard in zip(self.files, self.shards, strict=True)
            for file, line, why in shard.index["flaws"]
        ]

    def __getstate__(self) -> dict[str, Any]:
        """A loader worker needs only the names."""
        return {key: vars(self)[key] for key in ("files", "shards", "shard_offsets")}

    def __getitem__(self, index: int) -> np.ndarray:
        """The document's UTF-8 bytes, memory-mapped."""
        shard, row = self._locate(index)
        start, end = self.shards[shard]["starts"][row : row + 2]
        return self.shards[shard]["text"][start:end]

    def name(self, index: int) -> str:
        shard, row = self._locate(index)
        arrays = self.shards[shard]
        return f"{self.files[shard][arrays['files'][row]]}:{arrays['lines'][row]}"

    def opening(self, index: int, max_bytes: int) -> str:
        """The first `max_bytes` bytes of a document, decoded."""
        shard, row = self._locate(index)
        start, end = self.shards[shard]["starts"][row : row + 2].tolist()
        raw = self.shards[shard].read_bytes("text", start, min(end, start + max_bytes))
        return raw.decode(errors="ignore")

    def _locate(self, index: int) -> tuple[int, int]:
        shard = int(self.shard_offsets.searchsorted(index, side="right")) - 1
        return shard, index - int(self.shard_offsets[shard])


def sample(split: Split, max_bytes: int) -> list[str]:
    """The paragraphs of a seeded random sample of documents, about `max_bytes` in all."""
    max_per_document = (
        max_bytes
        if split.lengths.sum(dtype=float) <= max_bytes
        else max(max_bytes // len(split), 1 << 16)
    )
    fraction = max_bytes / np.minimum(split.lengths, max_per_document).sum(dtype=float)
    rng = np.random.default_rng(0)
    paragraphs = []
    for documents, chosen in zip(split.sets, split.chosen(), strict=True):
        assert isinstance(documents, Documents)
        drawn = chosen & (rng.random(len(chosen), np.float32) < fraction)
        for index in np.flatnonzero(drawn).tolist():
            paragraphs += documents.opening(index, max_per_document).split("\n")
    return list(filter(None, paragraphs))


def first_copies(split: Split) -> np.ndarray:
    """For each document, the index of the first that has the same text."""
    _, first_indices, inverse = np.unique(
        split.column("digests"), return_index=True, return_inverse=True
    )
    return first_indices[inverse]


def without_duplicates(split: Split) -> Split:
    chosen = np.concatenate(split.chosen())
    chosen[np.flatnonzero(chosen)] = first_copies(split) == np.arange(len(split))
    return Split(split.sets, chosen)


def _shard_groups(paths: Sequence[Path]) -> Iterator[list[Path]]:
    group, size = [], 0
    for path in paths:
        if not path.is_file():
            raise TrainloomError(f"{path} is a broken link, or not a plain file. Remove it.")
        group.append(path)
        if (size := size + path.stat().st_size) >= SHARD_BYTES or len(group) == SHARD_FILES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _cache_bytes(path: Path) -> float:
    """For its text and its tokens."""
    is_packed = path.suffix.lower() in (*COMPRESSED, ".parquet")
    return 1.5 * path.stat().st_size * (_USUAL_EXPANSION if is_packed else 1)


def _entry_of(paths: list[Path], config: DocumentsConfig) -> Path:
    contents = content_digests(list(map(str, paths))).tolist()
    suffixes = [path.suffixes for path in paths]
    key = _VERSION, contents, suffixes, asdict(replace(config, drop_duplicates=False))
    return entry("text", *key)


def _load_shard(cached: Path, paths: list[Path], config: DocumentsConfig) -> Arrays:
    return Arrays.cached(cached, functools.partial(_write_shard, paths, config))


def _write_shard(paths: list[Path], config: DocumentsConfig, out: Appender) -> dict[str, Any]:
    writer, layouts = _Writer(out), []
    errors: list[tuple[int, int, str]] = []
    unused_columns: dict[str, None] = {}
    for file, path in enumerate(paths):
        layout, events = read_file(path, config)
        layouts.append(layout)
        good, bad = 0, 0
        for line, text in _in_parts(events):
            if text is None:
                writer.end_document()
            elif isinstance(text, UnusedColumns):
                unused_columns |= dict.fromkeys(text.names)
            elif error := text if isinstance(text, BadDocument) else writer.add(file, line, text):
                bad += 1
                if bad <= MAX_ERRORS_LISTED:
                    errors.append((file, line, error.why))
                if bad == MAX_ERRORS_LISTED and good < 4 * bad:
                    _, line, why = errors[-bad]
                    raise TrainloomError(f"Much of {path} cannot be read. Line {line}: {why}")
            else:
                good += 1
        if bad > MAX_ERRORS_LISTED:
            errors.append((file, 0, f"{bad - MAX_ERRORS_LISTED:,} more lines like those above."))
        writer.end_document()
    return {
        "layouts": Counter(filter(None, layouts)),
        "flaws": errors,
        "unused_columns": list(unused_columns),
        "blocks": writer.finish(),
    }


def _in_parts(events: Iterator[Event]) -> Iterator[Event]:
    """Splits long lines, so that an invalid byte loses only a small part of one."""
    for line, text in events:
        for part in sentences.parts(text) if isinstance(text, str) else [text]:
            yield line, part


class _Writer:
    def __init__(self, out: Appender) -> None:
        self.out = out
        self.buffer = bytearray()
        self.size = 0
        self.blocks = [0]
        self.columns = {name: array("Q") for name in ("starts", "digests", "files", "lines")}
        self.hash: xxhash.xxh3_64 | None = None  # of the open document

    def add(self, file: int, line: int, text: str) -> BadDocument | None:
        if not (text := text.strip()):
            return None
        try:
            raw = (text + "\n").encode()
        except UnicodeEncodeError as error:
            code = ord(error.object[error.start])
            preceding = error.object[: error.start][-20:]
            what = f"the byte 0x{code - 0xDC00:02x}" if code >> 8 == 0xDC else "half a character"
            return BadDocument(
                f"{what} after {preceding!r} is not text. {encoding_advice(ENCODING_FLAG)}"
            )
        if self.hash is None:
            self.hash = xxhash.xxh3_64()
            for name, value in (("starts", self.size), ("files", file), ("lines", line)):
                self.columns[name].append(value)
        self.hash.update(raw)
        self.buffer += raw
        self.size += len(raw)
        if self.size - self.blocks[-1] >= 2 * BLOCK_BYTES:  # within an enormous document
            self._end_block()
        return None

    def end_document(self) -> None:
        if self.hash is not None:
            self.columns["digests"].append(self.hash.intdigest())
            self.hash = None
            if self.size - self.blocks[-1] >= BLOCK_BYTES:
                self._end_block()

    def _end_block(self) -> None:
        self.out.add("text", np.frombuffer(bytes(self.buffer), np.uint8))
        self.buffer.clear()
        if self.size > self.blocks[-1]:
            self.blocks.append(self.size)

    def finish(self) -> list[int]:
        """Writes the remaining data, and returns the blocks' byte offsets."""
        self._end_block()
        self.columns["starts"].append(self.size)
        for name, column in self.columns.items():
            self.out.add(name, np.array(column, np.uint64))
        return self.blocks
