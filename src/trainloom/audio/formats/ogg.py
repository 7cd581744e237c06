"""Ogg files that are chained or cut off, which libsndfile reads in part (RFC 3533, RFC 7845)."""

import mmap
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import soundfile

from trainloom.audio.formats.base import TRUNCATED, BadAudio, mapped_bytes
from trainloom.audio.formats.sndfile import UNKNOWN_LENGTH, ByteRange, SndfileSection

MAGIC = b"OggS\0"
_HEADER_BYTES, _FLAGS, _CHECKSUM = 27, 5, slice(22, 26)
_FIRST_PAGE, _LAST_PAGE = 2, 4
_MAX_PAGE_BYTES = 65_307
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Page(NamedTuple):
    start: int
    stop: int
    flags: int


def sections(path: Path) -> tuple[list[SndfileSection], bool]:
    """The streams, or none if only FFmpeg reads them, and whether the last one is cut off."""
    with mapped_bytes(path) as data:
        streams: list[tuple[int, _Page]] = []  # where each starts, and its last page
        for page in _pages(data):
            # The first pages of multiplexed streams are adjacent, and start one link of the chain.
            if not streams or page.flags & ~streams[-1][1].flags & _FIRST_PAGE:
                streams.append((page.start, page))
            streams[-1] = streams[-1][0], page
        *cuts, is_cut_off = [_ends_inside_page(data, page) for _, page in streams] or [True]
        if any(cuts) or not streams:
            raise BadAudio(TRUNCATED)
        is_part = len(streams) > 1 or is_cut_off
        try:
            measured = [_section(path, data, *stream, is_part) for stream in streams]
        except soundfile.LibsndfileError:  # such as timestamps that only FFmpeg tolerates
            measured = []
    if is_cut_off and not (measured and 0 < measured[-1].length < UNKNOWN_LENGTH):
        raise BadAudio(TRUNCATED)
    return measured, is_cut_off


def _ends_inside_page(data: mmap.mmap, last_page: _Page) -> bool:
    """A recording of a live stream may lack the flag of the last page, but its pages are whole."""
    page = bytearray(data[last_page.start : last_page.stop])
    if page[_CHECKSUM] != _checksum(page):  # a download's unwritten part is zeros
        return True
    following = data[last_page.stop : last_page.stop + len(MAGIC)]
    is_next_stream = (
        page_after := _page_at(data, last_page.stop)
    ) and page_after.flags & _FIRST_PAGE
    return bool(following) and MAGIC.startswith(following) and not is_next_stream


def _section(
    path: Path, data: mmap.mmap, start: int, last_page: _Page, is_part: bool
) -> SndfileSection:
    try:
        return SndfileSection.of(path, ByteRange(start, last_page.stop) if is_part else None)
    except soundfile.LibsndfileError:
        if last_page.start - start > 16 * _MAX_PAGE_BYTES:
            raise
    # libsndfile refuses an Opus whose only page of audio ends at a later time than its packets
    # add up to. It accepts the same page as the first of a longer stream.
    page = bytearray(data[last_page.start : last_page.stop])
    page[_FLAGS] &= ~_LAST_PAGE
    page[_CHECKSUM] = _checksum(page)
    return SndfileSection.of(path, ByteRange(0, 0, data[start : last_page.start] + page))


def _pages(data: mmap.mmap) -> Iterator[_Page]:
    start = 0
    while (start := data.find(MAGIC, start)) >= 0:
        if page := _page_at(data, start):
            yield page
        start = page.stop if page else start + 1


def _page_at(data: mmap.mmap, start: int) -> _Page | None:
    """None unless it is whole. Another starts inside it when a file that was cut off is joined."""
    if (table := start + _HEADER_BYTES) > len(data):
        return None
    body = table + data[table - 1]
    stop = body + sum(data[table:body])
    if stop > len(data) or (
        data[stop : stop + 4] != MAGIC[:4] and data.find(MAGIC, start + 1, stop) >= 0
    ):
        return None
    return _Page(start, stop, data[start + _FLAGS])


def _checksum(page: bytearray) -> bytes:
    """Ogg's CRC is zlib's with the bits in the opposite order, and without its inversions."""
    blanked = page[: _CHECKSUM.start] + bytes(4) + page[_CHECKSUM.stop :]
    mirrored = zlib.crc32(blanked.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_REVERSED_BITS)
