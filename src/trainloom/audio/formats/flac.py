"""Joined FLAC files, of which libsndfile reads only the first (RFC 9639)."""

import mmap
import re
from pathlib import Path

from trainloom.audio.formats.base import BadAudio, mapped_bytes
from trainloom.audio.formats.sndfile import UNKNOWN_LENGTH, ByteRange, SndfileSection

MAGIC = re.compile(rb"fLaC[\0\x80]\0\0\x22")  # with the header of the STREAMINFO block
_LAST_BLOCK = 0x80


def sections(path: Path) -> list[SndfileSection]:
    """Empty if the file is a single stream."""
    with mapped_bytes(path) as data:
        starts, position, size = [], 0, len(data)
        while match := MAGIC.search(data, position):
            starts.append(match.start())
            position = _skip_metadata(data, match.start() + 4)
    if len(starts) < 2:
        return []
    streams = [
        SndfileSection.of(path, ByteRange(start, stop))
        for start, stop in zip(starts, [*starts[1:], size], strict=True)
    ]
    if any(stream.length == UNKNOWN_LENGTH for stream in streams):
        raise BadAudio(
            "it is several FLAC files in one, and not all declare their length. "
            "Join them in an audio editor instead."
        )
    return streams


def _skip_metadata(data: mmap.mmap, position: int) -> int:
    """Where the frames begin. A picture or other block may hold any bytes."""
    while len(header := data[position : position + 4]) == 4:
        position += 4 + int.from_bytes(header[1:], "big")
        if header[0] & _LAST_BLOCK:
            break
    return position
