"""MPEG audio (layers II and III), measured and seeked by an index of its frames.

libsndfile stops at the length that the first frame declares or suggests, and its seeks lose the
bit reservoir: the bytes that a frame keeps in the frames before it.
"""

import functools
import io
import mmap
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio.formats.base import BLOCK_SECONDS, TRUNCATED, BadAudio, mapped_bytes
from trainloom.audio.formats.sndfile import ForwardFile, SndfileSection

SYNC = re.compile(rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd][\x10-\xef]")
_SYNC_OR_TAG = re.compile(SYNC.pattern + rb"|ID3[\2-\4]")
_ID3V2 = re.compile(rb"(?s)ID3[\2-\4].(.)([\0-\x7f]{4})")
_OTHER_TAG = re.compile(rb"TAG|APETAGEX|LYRICSBEGIN")
_KILOBITS = {  # by the header's bitrate index, from 1
    "MPEG-1 II": (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    "MPEG-1 III": (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    "MPEG-2": (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_DECODER_DELAY = 529  # samples
_RESERVOIR_BYTES = 511
_WARM_UP_FRAMES = 3  # for the overlap of the transforms, and the filter bank
_FILTER_CYCLE_FRAMES = 8  # a decoder that starts at a multiple of this rounds exactly alike


class _Format(NamedTuple):
    rate: int
    channels: int
    frame_samples: int
    side_bytes: int  # of layer III's side information. Zero in layer II, which has no reservoir.


class _Frame(NamedTuple):
    format: _Format
    size: int
    data_offset: int


@dataclass
class Mp3Section:
    path: Path
    format: _Format
    declared_frames: int = 0  # by a Xing header, as are the samples of delay and padding
    delay: int = 0
    padding: int = 0
    damaged: bool = False  # it has bytes that are neither frames nor tags
    offsets: "array[int]" = field(default_factory=lambda: array("q"))

    @property
    def rate(self) -> int:
        return self.format.rate

    @property
    def is_cut_off(self) -> bool:
        """If fewer frames than declared end cleanly, the header is wrong instead."""
        missing = (self.declared_frames - len(self.offsets)) * self.format.frame_samples
        return self.damaged and missing > 0.1 * self.rate

    @property
    def length(self) -> int:
        frames = self.declared_frames if self.is_cut_off else len(self.offsets)
        frame_samples = self.format.frame_samples
        end = frames * frame_samples
        if self.declared_frames and frames <= self.declared_frames + 1:
            end = min(end, self.declared_frames * frame_samples - self.padding + _DECODER_DELAY)
        return max(end - self._skipped, 0)

    @property
    def _skipped(self) -> int:
        return self.delay + _DECODER_DELAY if self.declared_frames else 0

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        block_size = BLOCK_SECONDS * self.rate
        for position in range(start, stop, block_size):
            yield self._decode(position + self._skipped, min(block_size, stop - position))

    def _decode(self, start: int, count: int) -> np.ndarray:
        frame_samples = self.format.frame_samples
        first = start // frame_samples - _WARM_UP_FRAMES - 1
        first = max(first - first % _FILTER_CYCLE_FRAMES, 0)
        last = (start + count - 1) // frame_samples
        if last >= len(self.offsets):
            raise BadAudio(TRUNCATED)
        with mapped_bytes(self.path) as data:
            frames = [_frame_bytes(data, offset) for offset in self.offsets[first : last + 1]]
            if first and self.format.side_bytes:
                frames[0] = self._reservoir_frame(data, first)
        frames.append(frames[-1])  # mpg123 accepts a first frame only if another follows it
        # The length is estimated from the file's size and its first frame's, so pad the file.
        padded = b"".join(frames).ljust((len(frames) + 1) * (len(frames[0]) + 1), b"\0")
        skipped = start - first * frame_samples
        with ForwardFile(io.BytesIO(padded)) as file:
            samples: np.ndarray = file.read(skipped + count, "float32", always_2d=True)[skipped:]
        if len(samples) < count:
            raise BadAudio(TRUNCATED)
        return samples

    def _reservoir_frame(self, data: mmap.mmap, index: int) -> bytes:
        """A silent stand-in for frame `index`, which holds the reservoir of the frames after it."""
        header = bytearray(data[self.offsets[index] : self.offsets[index] + 4])
        header[1] |= 1  # no checksum
        header[2] = 0xE0 | header[2] & 0x0C  # the highest bitrate
        reservoir = b""
        for offset in reversed(self.offsets[max(index - _RESERVOIR_BYTES, 0) : index + 1]):
            frame = _frame_bytes(data, offset)
            reservoir = frame[_known(frame).data_offset :] + reservoir
            if len(reservoir) >= _RESERVOIR_BYTES:
                break
        _, size, data_offset = _known(bytes(header))
        return bytes(header) + reservoir[data_offset - size :].rjust(size - 4, b"\0")


def skip_id3(data: mmap.mmap, position: int) -> int:
    while tag := _ID3V2.match(data, position):
        size = functools.reduce(lambda total, byte: total << 7 | byte, tag[2], 0)
        position += 10 + size + (10 if tag[1][0] & 0x10 else 0)  # the flag of a footer
    return position


def sections(path: Path) -> list[Mp3Section]:
    """A section starts at each Xing header, and wherever the rate or channel count changes."""
    scanned: list[Mp3Section] = []
    with mapped_bytes(path) as data:
        position, expected, size = 0, -1, len(data)
        while position < size:
            frame = _parse(data[position : position + 4])
            continues = frame and position == expected and frame.format == scanned[-1].format
            if (
                frame
                and position + frame.size <= size
                and (continues or _starts_run(data, position))
            ):
                section = _xing_section(path, data, position, frame)
                if section or not scanned or frame.format != scanned[-1].format:
                    scanned.append(section or Mp3Section(path, frame.format))
                if not section:
                    scanned[-1].offsets.append(position)
                position = expected = position + frame.size
            elif (after_tags := skip_id3(data, position)) > position:
                position = after_tags
            else:
                if position == expected and not _OTHER_TAG.match(data, position):
                    scanned[-1].damaged = True
                match = _SYNC_OR_TAG.search(data, position + 1)
                position = match.start() if match else size
    if any(section.is_cut_off for section in scanned[:-1]):
        raise BadAudio(TRUNCATED)
    return [section for section in scanned if section.length]


def has_exact_header(section: Mp3Section) -> bool:
    return section.declared_frames == len(section.offsets) and not section.damaged


def estimated_length(section: Mp3Section) -> int:
    """libsndfile's estimate for a file without a Xing header, if it is close. Else the length."""
    estimate = section.length if section.declared_frames else SndfileSection.of(section.path).length
    return estimate if abs(estimate - section.length) < 0.01 * section.length else section.length


@functools.lru_cache(1024)
def _parse(header: bytes) -> _Frame | None:
    if len(header) < 4 or not SYNC.match(header) or (rate_index := header[2] >> 2 & 3) == 3:
        return None
    version, layer_three = header[1] >> 3 & 3, header[1] >> 1 & 3 == 1
    mpeg1, channels = version == 3, 1 if header[3] >> 6 == 3 else 2
    rate = (44_100, 48_000, 32_000)[rate_index] // {3: 1, 2: 2, 0: 4}[version]
    table = ("MPEG-1 III" if layer_three else "MPEG-1 II") if mpeg1 else "MPEG-2"
    samples = 576 if layer_three and not mpeg1 else 1152
    size = samples * 125 * _KILOBITS[table][(header[2] >> 4) - 1] // rate + (header[2] >> 1 & 1)
    side_bytes = ((17, 32) if mpeg1 else (9, 17))[channels - 1] if layer_three else 0
    checksum_bytes = 0 if header[1] & 1 else 2
    return _Frame(
        _Format(rate, channels, samples, side_bytes), size, 4 + checksum_bytes + side_bytes
    )


def _known(frame: bytes) -> _Frame:
    if not (parsed := _parse(frame[:4])):
        raise BadAudio("it changed while it was being read. Try again.")
    return parsed


def _frame_bytes(data: mmap.mmap, offset: int) -> bytes:
    return data[offset : offset + _known(data[offset : offset + 4]).size]


def _starts_run(data: mmap.mmap, position: int) -> bool:
    """Whether like frames follow, since a picture or other bytes can look like one header."""
    formats: set[_Format] = set()
    for count in range(4):
        if not (frame := _parse(data[position : position + 4])):
            at_end = position == len(data) or _OTHER_TAG.match(data, position)
            return count > 1 and len(formats) == 1 and bool(at_end or _ID3V2.match(data, position))
        formats.add(frame.format)
        position += frame.size
    return len(formats) == 1


def _xing_section(path: Path, data: mmap.mmap, position: int, frame: _Frame) -> Mp3Section | None:
    """An empty section, if this frame holds a Xing header instead of audio."""
    tag = position + 4 + frame.format.side_bytes
    if data[tag : tag + 4] not in (b"Xing", b"Info") or any(data[position + 6 : tag]):
        return None
    fields = data[tag : position + frame.size].ljust(144, b"\0")
    flags = fields[7]
    frames = int.from_bytes(fields[8:12], "big") if flags & 1 else 0
    encoder = 8 + sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1)
    trims = int.from_bytes(fields[encoder + 21 : encoder + 24], "big") if fields[encoder] else 0
    return Mp3Section(path, frame.format, frames, delay=trims >> 12, padding=trims & 0xFFF)
