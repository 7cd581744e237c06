"""WAV files that hold more audio than their header declares."""

import mmap
import re
import struct
from pathlib import Path
from typing import NamedTuple

from trainloom.audio.formats.base import mapped_bytes
from trainloom.audio.formats.sndfile import ByteRange

MAGIC = re.compile(rb"(?s)(?:RIFF|RF64)....WAVE")
_MAX_SIZE = 0xFFFFFFFF
_MAX_LEADING_CHUNKS, _MAX_FORMAT_BYTES = 1000, 1024
_STRAY_BYTES = 1024  # up to this many after the declared end are not taken for audio
_METADATA_BYTES = 2**20  # how far from the end of the file trailing chunks are looked for
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_METADATA = re.compile(rb"LIST|id3 |ID3[ \2-\4]|cue |bext|iXML|_PMX|smpl|JUNK|APETAGEX")
_NONZERO = re.compile(rb"[^\0]")


class _Header(NamedTuple):
    format_chunk: bytes
    data_start: int
    data_size: int


def corrected_ranges(path: Path) -> list[ByteRange]:
    """The audio of each WAV that was joined into this file. Empty if its header is right."""
    ranges: list[ByteRange] = []
    with mapped_bytes(path) as data:
        position: int | None = 0
        while position is not None and (header := _read_header(data, position)):
            stop = header.data_start + header.data_size
            if _audio_continues(data, header):
                stop, position = _trailing_metadata(data, stop), None
            elif not (position := _next_wav(data, stop)) and not ranges:
                return []
            size = stop - header.data_start
            ranges.append(
                ByteRange(header.data_start, min(stop, len(data)), _write_header(header, size))
            )
    return ranges


def _chunk_end(data: mmap.mmap, position: int) -> int:
    size = int.from_bytes(data[position + 4 : position + 8], "little")
    return position + 8 + size + size % 2


def _is_chunk(data: mmap.mmap, position: int) -> bool:
    return bool(_CHUNK_NAME.match(data, position)) and _chunk_end(data, position) <= len(data) + 1


def _read_header(data: mmap.mmap, start: int) -> _Header | None:
    position, format_chunk, long_size = start + 12, b"", None
    for _ in range(_MAX_LEADING_CHUNKS):
        if position + 8 > len(data):
            break
        name, size = struct.unpack_from("<4sI", data, position)
        if name == b"fmt " and size <= _MAX_FORMAT_BYTES:
            format_chunk = data[position : _chunk_end(data, position)]
        elif name == b"ds64":
            long_size = int.from_bytes(data[position + 16 : position + 24], "little")
        elif name == b"data" and format_chunk:
            size = size if long_size is None else min(long_size, 2**62)
            return _Header(format_chunk, position + 8, size)
        position = _chunk_end(data, position)
    return None


def _write_header(header: _Header, size: int) -> bytes:
    chunks = header.format_chunk + struct.pack("<4sI", b"data", min(size, _MAX_SIZE))
    if (riff_size := 4 + len(chunks) + size) <= _MAX_SIZE or size == header.data_size == _MAX_SIZE:
        return struct.pack("<4sI4s", b"RIFF", min(riff_size, _MAX_SIZE), b"WAVE") + chunks
    sizes = struct.pack("<4sIQQQI", b"ds64", 28, riff_size + 36, size, 0, 0)
    return struct.pack("<4sI4s", b"RF64", _MAX_SIZE, b"WAVE") + sizes + chunks


def _audio_continues(data: mmap.mmap, header: _Header) -> bool:
    """Whether what follows the declared end is neither a chunk, a tag nor padding."""
    end = header.data_start + header.data_size
    if len(data) - end <= (_STRAY_BYTES if header.data_size else 0):
        return False
    for position in (end, end + header.data_size % 2):  # writers may omit the padding byte
        if _is_chunk(data, position) or _METADATA.match(data, position):
            return False
    if not header.data_size:
        return not MAGIC.match(data, end)
    content = _NONZERO.search(data, end, len(data) - _STRAY_BYTES)
    return bool(content) and not any(
        pattern.match(data, content.start()) for pattern in (MAGIC, _METADATA) if content
    )


def _next_wav(data: mmap.mmap, position: int) -> int | None:
    match = MAGIC.search(data, min(position, len(data)), min(position + _METADATA_BYTES, len(data)))
    return match.start() if match else None


def _trailing_metadata(data: mmap.mmap, start: int) -> int:
    """Where the chunks that end the file begin, or else its size."""
    starts = [
        match.start() for match in _METADATA.finditer(data, max(start, len(data) - _METADATA_BYTES))
    ]
    stop = len(data)
    for position in reversed(starts):
        if _chunk_end(data, position) in (stop, stop + 1):
            stop = position
    return stop
