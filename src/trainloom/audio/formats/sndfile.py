"""Decoding with libsndfile: a whole file, or a range of its bytes behind a corrected header."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile

from trainloom.audio.formats.base import BLOCK_SECONDS, TRUNCATED, BadAudio

UNKNOWN_LENGTH = 2**63 - 1  # libsndfile's SF_COUNT_MAX, as for a FLAC that was written to a pipe
_MAX_BLOCK_VALUES = 2**24  # since a header may claim any rate
_HEADERLESS = {
    "samplerate": 16_000,
    "channels": 1,
    "subtype": "PCM_16",
    "format": "RAW",
    "endian": "LITTLE",
}


class ByteRange(NamedTuple):
    start: int
    stop: int
    header: bytes = b""  # read before the range


class ForwardFile(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read of a seekable file, which garbles the next MP3 frames."""

    def seekable(self) -> bool:
        return False


@dataclass(frozen=True)
class SndfileSection:
    path: Path
    byte_range: ByteRange | None
    rate: int
    length: int
    is_float: bool

    @classmethod
    def of(cls, path: Path, byte_range: ByteRange | None = None) -> "SndfileSection":
        with _open(path, byte_range) as file:
            # libsndfile only logs a WAV that is cut off. Streaming writers declare a huge size.
            sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
            if sizes and int(sizes[2]) + 1024 < int(sizes[1]) < 0x7FF00000:
                raise BadAudio(TRUNCATED)
            is_float = file.subtype in ("FLOAT", "DOUBLE")
            return cls(path, byte_range, file.samplerate, file.frames, is_float)

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        with _open(self.path, self.byte_range) as file:
            # An Opus decoder needs longer to converge after a seek than libsndfile gives it.
            warm_up = min(start, self.rate) if file.subtype == "OPUS" else 0
            if start > warm_up:
                file.seek(start - warm_up)
            if warm_up:
                file.read(warm_up, "float32")
            block_size = min(BLOCK_SECONDS * self.rate, _MAX_BLOCK_VALUES // file.channels)
            remaining = stop - start
            while remaining > 0 and len(
                block := file.read(min(remaining, block_size), "float32", always_2d=True)
            ):
                remaining -= len(block)
                yield block
        if remaining > 0.1 * self.rate:
            raise BadAudio(TRUNCATED)


def is_headerless(path: Path) -> bool:
    return path.suffix.lower() == ".pcm"


@contextlib.contextmanager
def _open(path: Path, byte_range: ByteRange | None) -> Iterator[ForwardFile]:
    if byte_range:
        with path.open("rb") as raw, ForwardFile(_RangeReader(raw, byte_range)) as file:
            yield file
    else:
        name = path if os.name == "nt" else os.fsencode(path)
        with ForwardFile(name, **(_HEADERLESS if is_headerless(path) else {})) as file:
            yield file


class _RangeReader(io.RawIOBase):
    def __init__(self, file: BinaryIO, byte_range: ByteRange) -> None:
        self._file, self._range, self._position = file, byte_range, 0
        self._size = len(byte_range.header) + byte_range.stop - byte_range.start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, _, header = self._range
        count = min(len(buffer), self._size - self._position)
        if count <= 0:
            return 0
        data = header[self._position : self._position + count]
        self._file.seek(start + max(self._position - len(header), 0))
        data += self._file.read(count - len(data))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
