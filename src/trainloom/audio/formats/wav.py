"""The headers of WAV and RF64."""

import mmap
import re
import struct
from collections.abc import Iterator

from trainloom.audio.formats.chunks import MAX_FORMAT_BYTES, MAX_SIZE, Chunk, Container, Header


def _read_header(data: mmap.mmap, chunks: Iterator[Chunk]) -> Header | None:
    format_chunk, long_size = b"", None
    for name, start, size, stop in chunks:
        if name == b"fmt " and size <= MAX_FORMAT_BYTES:
            format_chunk = data[start:stop]
        elif name == b"ds64":
            long_size = min(int.from_bytes(data[start + 16 : start + 24], "little"), 2**62)
        elif name == b"data" and format_chunk:
            return Header(format_chunk, start + 8, size if long_size is None else long_size)
    return None


def _write_header(header: Header, size: int) -> bytes:
    chunks = header.format_chunk + struct.pack("<4sI", b"data", min(size, MAX_SIZE))
    if (riff_size := 4 + len(chunks) + size) <= MAX_SIZE or size == header.data_size == MAX_SIZE:
        return struct.pack("<4sI4s", b"RIFF", min(riff_size, MAX_SIZE), b"WAVE") + chunks
    sizes = struct.pack("<4sIQQQI", b"ds64", 28, riff_size + 36, size, 0, 0)
    return struct.pack("<4sI4s", b"RF64", MAX_SIZE, b"WAVE") + sizes + chunks


WAV = Container(
    re.compile(rb"(?s)(?:RIFF|RF64)....WAVE"),
    "little",
    re.compile(rb"LIST|id3 |ID3[ \2-\4]|cue |bext|iXML|_PMX|smpl|JUNK|APETAGEX"),
    _read_header,
    _write_header,
)
