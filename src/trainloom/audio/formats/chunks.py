"""Files made of chunks, WAV and AIFF, that hold more audio than their header declares."""

import mmap
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from trainloom.audio.formats.base import mapped_bytes
from trainloom.audio.formats.sndfile import ByteRange

MAX_SIZE = 0xFFFFFFFF
MAX_FORMAT_BYTES = 1024
STRAY_BYTES = 1024  # up to this many after the declared end are not taken for audio
_MAX_CHUNKS = 1000
_METADATA_BYTES = 2**20  # how far from the end of the file trailing chunks are looked for
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_NONZERO = re.compile(rb"[^\0]")


class Header(NamedTuple):
    format_chunk: bytes
    data_start: int
    data_size: int  # zero if it is unknown


class Chunk(NamedTuple):
    name: bytes
    start: int  # of its name
    size: int
    stop: int


class Container(NamedTuple):
    magic: re.Pattern[bytes]
    byte_order: Literal["little", "big"]
    metadata: re.Pattern[bytes]  # the names of chunks and tags that may follow the audio
    read_header: Callable[[mmap.mmap, Iterator[Chunk]], Header | None]
    write_header: Callable[[Header, int], bytes]  # for this many bytes of audio

    def corrected_ranges(self, path: Path) -> list[ByteRange]:
        """The audio of each file that was joined into this one. Empty if its header is right."""
        ranges: list[ByteRange] = []
        with mapped_bytes(path) as data:
            position: int | None = 0
            while position is not None and (
                header := self.read_header(data, self._chunks(data, position + 12))
            ):
                stop = header.data_start + header.data_size
                if self._audio_continues(data, header):
                    stop, position = self._trailing_metadata(data, stop), None
                elif not (position := self._next_file(data, stop)) and not ranges:
                    return []
                corrected = self.write_header(header, stop - header.data_start)
                ranges.append(ByteRange(header.data_start, min(stop, len(data)), corrected))
        return ranges

    def _chunk_at(self, data: mmap.mmap, start: int) -> Chunk:
        size = int.from_bytes(data[start + 4 : start + 8], self.byte_order)
        return Chunk(data[start : start + 4], start, size, start + 8 + size + size % 2)

    def _chunks(self, data: mmap.mmap, position: int) -> Iterator[Chunk]:
        for _ in range(_MAX_CHUNKS):
            if position + 8 <= len(data):
                yield (chunk := self._chunk_at(data, position))
                position = chunk.stop

    def _audio_continues(self, data: mmap.mmap, header: Header) -> bool:
        """Whether what follows the declared end is neither a chunk, a tag nor padding."""
        end = header.data_start + header.data_size
        if len(data) - end <= (STRAY_BYTES if header.data_size else 0):
            return False
        for position in (end, end + header.data_size % 2):  # writers may omit the padding byte
            fits = self._chunk_at(data, position).stop <= len(data) + 1
            if (fits and _CHUNK_NAME.match(data, position)) or self.metadata.match(data, position):
                return False
        if not header.data_size:
            return not self.magic.match(data, end)
        content = _NONZERO.search(data, end, len(data) - STRAY_BYTES)
        return content is not None and not any(
            pattern.match(data, content.start()) for pattern in (self.magic, self.metadata)
        )

    def _next_file(self, data: mmap.mmap, position: int) -> int | None:
        start, stop = min(position, len(data)), min(position + _METADATA_BYTES, len(data))
        match = self.magic.search(data, start, stop)
        return match.start() if match else None

    def _trailing_metadata(self, data: mmap.mmap, start: int) -> int:
        """Where the chunks that end the file begin, or else its size."""
        names = self.metadata.finditer(data, max(start, len(data) - _METADATA_BYTES))
        stop = len(data)
        for position in reversed([match.start() for match in names]):
            if self._chunk_at(data, position).stop in (stop, stop + 1):
                stop = position
        return stop
