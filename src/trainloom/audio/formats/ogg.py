"""Chained Ogg files, of which libsndfile reads only the first stream (RFC 3533, RFC 7845)."""

import mmap
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import soundfile

from trainloom.audio.formats.base import mapped_bytes
from trainloom.audio.formats.sndfile import ByteRange, SndfileSection

MAGIC = b"OggS\0"
_HEADER_BYTES, _FLAGS, _CHECKSUM = 27, 5, slice(22, 26)
_FIRST_PAGE, _LAST_PAGE = 2, 4
_MAX_PAGE_BYTES = 65_307
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Page(NamedTuple):
    start: int
    stop: int
    flags: int


def sections(path: Path) -> list[SndfileSection]:
    with mapped_bytes(path) as data:
        streams: list[tuple[int, _Page]] = []  # where each starts, and its last page
        for page in _pages(data):
            # The first pages of multiplexed streams are adjacent, and start one link of the chain.
            if not streams or page.flags & ~streams[-1][1].flags & _FIRST_PAGE:
                streams.append((page.start, page))
            streams[-1] = streams[-1][0], page
        return [_section(path, data, *stream, chained=len(streams) > 1) for stream in streams]


def _section(
    path: Path, data: mmap.mmap, start: int, last_page: _Page, chained: bool
) -> SndfileSection:
    try:
        return SndfileSection.of(path, ByteRange(start, last_page.stop) if chained else None)
    except soundfile.LibsndfileError:
        if last_page.start - start > 16 * _MAX_PAGE_BYTES:
            raise
    # libsndfile refuses an Opus whose only page of audio ends at a later time than its packets
    # add up to. It accepts the same page as the first of a longer stream.
    page = bytearray(data[last_page.start : last_page.stop])
    page[_FLAGS] &= ~_LAST_PAGE
    page[_CHECKSUM] = bytes(4)
    page[_CHECKSUM] = _checksum(page)
    return SndfileSection.of(path, ByteRange(0, 0, data[start : last_page.start] + page))


def _pages(data: mmap.mmap) -> Iterator[_Page]:
    start = 0
    while 0 <= (start := data.find(MAGIC, start)) <= len(data) - _HEADER_BYTES:
        table = start + _HEADER_BYTES
        body = table + data[table - 1]
        stop = body + sum(data[table:body])
        if stop > len(data) or (data[stop : stop + 4] != MAGIC[:4] and _overlaps(data, body, stop)):
            start += 1
        else:
            yield _Page(start, stop, data[start + _FLAGS])
            start = stop


def _overlaps(data: mmap.mmap, body: int, stop: int) -> bool:
    """Whether another page starts inside this one, as when a file that was cut off is joined."""
    return data.find(MAGIC, body, stop) >= 0


def _checksum(page: bytearray) -> bytes:
    """Ogg's CRC is zlib's with the bits in the opposite order, and without its inversions."""
    mirrored = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_REVERSED_BITS)
