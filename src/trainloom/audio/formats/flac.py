"""FLAC that libsndfile would read short: joined files, or an understated length (RFC 9639)."""

import itertools
import mmap
import re
from pathlib import Path

from trainloom.audio.formats.base import BadAudio, mapped_bytes
from trainloom.audio.formats.sndfile import UNKNOWN_LENGTH, ByteRange, SndfileSection

MAGIC = re.compile(rb"fLaC[\0\x80]\0\0\x22")  # with the header of the STREAMINFO block
_LAST_BLOCK = 0x80
_LENGTH_END, _LENGTH_MASK = 26, 2**36 - 1  # the length is the last 36 bits of a stream's 26 bytes
_FIXED_SYNC, _VARIABLE_SYNC = b"\xff\xf8", b"\xff\xf9"
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << power for power in range(8)))
_MAX_SYNC_CODES = 1000  # tried from the end. Chance puts one in each 64 KiB.


def sections(path: Path) -> list[SndfileSection]:
    """Empty if the file is a single stream with the right header."""
    with mapped_bytes(path) as data:
        starts, position, size = [], 0, len(data)
        while match := MAGIC.search(data, position):
            starts.append(match.start())
            position = _skip_metadata(data, match.start() + 4)
        ranges = [_corrected_range(data, *span) for span in itertools.pairwise([*starts, size])]
    if len(ranges) == 1 and not ranges[0].header:
        return []
    streams = [SndfileSection.of(path, byte_range) for byte_range in ranges]
    if any(stream.length == UNKNOWN_LENGTH for stream in streams):
        raise BadAudio(
            "it is several FLAC files in one, and not all declare their length. "
            "Join them in an audio editor instead."
        )
    return streams


def _corrected_range(data: mmap.mmap, start: int, stop: int) -> ByteRange:
    fields = int.from_bytes(data[start : start + _LENGTH_END], "big")
    if declared := fields & _LENGTH_MASK:  # zero stands for unknown
        length = _length_of_frames(data, _skip_metadata(data, start + 4), stop)
        if declared < length <= _LENGTH_MASK:
            header = (fields - declared + length).to_bytes(_LENGTH_END, "big")
            return ByteRange(start + _LENGTH_END, stop, header)
    return ByteRange(start, stop)


def _length_of_frames(data: mmap.mmap, start: int, stop: int) -> int:
    """In samples, by the first and the last frame's headers. Zero if they do not tell."""
    sync = data[start : start + 2]
    if sync not in (_FIXED_SYNC, _VARIABLE_SYNC) or not (first := _frame_header(data, start)):
        return 0
    first_number, first_size = first
    samples_per_number = first_size if sync == _FIXED_SYNC else 1
    # Sound may look like a header, so one counts only if it continues an earlier one.
    end_by_offset: dict[int, int] = {}
    for _ in range(_MAX_SYNC_CODES):
        if (stop := data.rfind(sync, start, stop)) < 0:
            break
        if frame := _frame_header(data, stop):
            number, size = frame
            offset = (number - first_number) * samples_per_number
            if offset + size in end_by_offset or stop == start:
                return end_by_offset.get(offset + size, size)
            end_by_offset[offset] = offset + size
    return 0


def _frame_header(data: mmap.mmap, position: int) -> tuple[int, int] | None:
    """The frame's or its first sample's number, and its block size. None if the CRC is wrong."""
    header = data[position : position + 16].ljust(16, b"\0")
    size_code, rate_code = divmod(header[2], 16)
    leading_ones = 8 - (header[4] ^ 0xFF).bit_length()  # the number is coded as in UTF-8
    number, number_end = header[4] & (0x7F >> leading_ones), 4 + max(leading_ones, 1)
    for byte in header[5:number_end]:
        number = number << 6 | byte & 0x3F
    size_end = number_end + {6: 1, 7: 2}.get(size_code, 0)
    size = _BLOCK_SIZES[size_code] or int.from_bytes(header[number_end:size_end], "big") + 1
    crc = 0
    for byte in header[: size_end + {12: 1, 13: 2, 14: 2}.get(rate_code, 0) + 1]:
        crc ^= byte
        for _ in range(8):
            crc = crc << 1 ^ (0x107 if crc & 0x80 else 0)
    return None if crc else (number, size)


def _skip_metadata(data: mmap.mmap, position: int) -> int:
    """Where the frames begin. A picture or other block may hold any bytes."""
    while len(header := data[position : position + 4]) == 4:
        position += 4 + int.from_bytes(header[1:], "big")
        if header[0] & _LAST_BLOCK:
            break
    return position
