"""The headers of AIFF and AIFF-C."""

import mmap
import re
import struct
from collections.abc import Iterator

from trainloom.audio.formats.base import TRUNCATED, BadAudio
from trainloom.audio.formats.chunks import (
    MAX_FORMAT_BYTES,
    MAX_SIZE,
    STRAY_BYTES,
    Chunk,
    Container,
    Header,
)

_COMM_BYTES = 18  # AIFF-C adds the compression after these
_UNCOMPRESSED = (b"", b"NONE", b"twos", b"sowt", b"fl32", b"FL32", b"fl64", b"FL64")
_STREAMING_SIZE = 0x7E000000  # writers to a pipe declare at least this, or zero


def _read_header(data: mmap.mmap, chunks: Iterator[Chunk]) -> Header | None:
    common, sound = b"", None
    for chunk in chunks:
        if chunk.name == b"COMM" and _COMM_BYTES <= chunk.size <= MAX_FORMAT_BYTES:
            common = data[chunk.start : chunk.stop]
        elif chunk.name == b"SSND":
            sound = chunk
        if sound and len(common) >= 8 + _COMM_BYTES:
            break
    else:
        return None
    offset = int.from_bytes(data[sound.start + 8 : sound.start + 12], "big")
    start, size = sound.start + 16 + offset, max(sound.size - 8 - offset, 0)
    if size <= len(data) - start + STRAY_BYTES:
        return Header(common, start, size)
    if sound.size < _STREAMING_SIZE and not 0 < _frames_size(common) <= len(data) - start:
        raise BadAudio(TRUNCATED)
    return Header(common, start, 0)


def _frames_size(common: bytes) -> int:
    """The bytes of audio that the COMM chunk declares, or zero if they are compressed."""
    channels, frames, bits = struct.unpack_from(">HIH", common, 8)
    return channels * frames * -(-bits // 8) if common[26:30] in _UNCOMPRESSED else 0


def _write_header(header: Header, size: int) -> bytes:
    # libsndfile takes the length from the size, but for some encodings stops at the frame count.
    common = header.format_chunk[:10] + struct.pack(">I", 2**31 - 1) + header.format_chunk[14:]
    if (form_size := 4 + len(common) + 16 + size) > MAX_SIZE:
        raise BadAudio("it is larger than the 4 GiB of an AIFF. Export it again as FLAC.")
    form = b"AIFC" if len(common) > 8 + _COMM_BYTES else b"AIFF"
    sound = struct.pack(">4sIII", b"SSND", size + 8, 0, 0)
    return struct.pack(">4sI4s", b"FORM", form_size, form) + common + sound


AIFF = Container(
    re.compile(rb"(?s)FORM....AIF[FC]"),
    "big",
    re.compile(rb"COMM|MARK|INST|COMT|NAME|AUTH|\(c\) |ANNO|APPL|CHAN|id3 |ID3[ \2-\4]"),
    _read_header,
    _write_header,
)
