"""A file's sections as one run of samples at one rate, whatever its format."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from trainloom.audio.formats import ffmpeg, flac, mp3, ogg
from trainloom.audio.formats.aiff import AIFF
from trainloom.audio.formats.base import (
    NOT_AUDIO,
    TRUNCATED,
    BadAudio,
    Block,
    Section,
    cached_per_file,
    mapped_bytes,
    sliced,
    span_within,
)
from trainloom.audio.formats.sndfile import UNKNOWN_LENGTH, SndfileSection, is_headerless
from trainloom.audio.formats.wav import WAV

_MAX_RATE_RATIO = 48  # between joined files. It bounds the size of a resampled block.


@dataclass(frozen=True)
class Source:
    path: Path
    sections: Sequence[Section]  # none, if FFmpeg must decode it
    is_cut_off: bool = False  # after the sections, so only spans that end earlier can be read

    @property
    def seconds(self) -> float:
        """Zero if only decoding would tell."""
        return sum(section.length / section.rate for section in self.sections)

    @property
    def is_float(self) -> bool:
        return any(isinstance(part, SndfileSection) and part.is_float for part in self.sections)

    def span(self, start: float, seconds: float | None) -> tuple[float, float]:
        if self.is_cut_off and (start or seconds) and start + (seconds or math.inf) > self.seconds:
            raise BadAudio(TRUNCATED)
        return span_within(self.seconds, start, seconds)

    def blocks(self, start: float = 0, seconds: float | None = None) -> Iterator[Block]:
        """At the highest rate of any section."""
        if not self.sections:
            yield from ffmpeg.blocks(self.path, start, seconds)
            return
        rate = max(section.rate for section in self.sections)
        if rate > _MAX_RATE_RATIO * min(section.rate for section in self.sections):
            raise BadAudio(NOT_AUDIO)
        start, seconds = self.span(start, seconds)
        first = round(start * rate)
        stop = first + round(seconds * rate)
        for section in self._sections_to_read(first):
            length = round(section.length * rate / section.rate)
            if max(first, 0) < min(stop, length):
                for samples in _read_at(rate, section, max(first, 0), min(stop, length)):
                    yield samples, rate
            first, stop = first - length, stop - length
        if self.is_cut_off and start + seconds > self.seconds - 0.01:
            raise BadAudio(TRUNCATED)

    def _sections_to_read(self, first: int) -> Sequence[Section]:
        match self.sections:
            case [mp3.Mp3Section() as section] if not first and mp3.has_exact_header(section):
                # The same samples, without the callbacks into Python that hold up other threads.
                return [SndfileSection(self.path, None, section.rate, section.length, False)]
        return self.sections


@cached_per_file(256)
def open_source(path: Path) -> Source:
    with path.open("rb") as file:  # libsndfile would not say why it cannot open a file
        is_empty = not file.read(1)
    if is_empty or is_headerless(path):
        return Source(path, [SndfileSection.of(path)])
    with mapped_bytes(path) as data:
        head, after_tags = data[:12], data[(start := mp3.skip_id3(data, 0)) : start + 12]
    if ffmpeg.MAGIC.match(after_tags):
        return Source(path, [])
    sections: Sequence[Section] = []
    is_cut_off = False
    if container := next((known for known in (WAV, AIFF) if known.magic.match(head)), None):
        sections = [SndfileSection.of(path, part) for part in container.corrected_ranges(path)]
    elif flac.MAGIC.match(after_tags):
        sections = flac.sections(path)
    elif head.startswith(ogg.MAGIC):
        sections, is_cut_off = ogg.sections(path)
        if not sections:
            return Source(path, [])
    elif mp3.SYNC.match(after_tags) or (
        (start or path.suffix.lower() == ".mp3") and not after_tags[1:4].isalpha()
    ):  # Padding may precede the first frame. Other formats start with their name.
        sections = mp3.sections(path)
    sections = sections or [SndfileSection.of(path)]
    is_measured = all(section.length != UNKNOWN_LENGTH for section in sections)
    return Source(path, sections if is_measured else [], is_cut_off)


def _read_at(rate: int, section: Section, start: int, stop: int) -> Iterator[np.ndarray]:
    if section.rate == rate:
        return section.read(start, stop)
    # Whole seconds lie on both rates' grids. One more on each side lets the filter settle.
    first_second, last_second = max(start // rate - 1, 0), math.ceil(stop / rate) + 1
    blocks = section.read(
        first_second * section.rate, min(last_second * section.rate, section.length)
    )
    offset = first_second * rate
    return sliced(_resampled(blocks, section.rate, rate), start - offset, stop - offset)


def _resampled(blocks: Iterator[np.ndarray], old_rate: int, rate: int) -> Iterator[np.ndarray]:
    resampler = None
    for block in blocks:
        resampler = resampler or soxr.ResampleStream(old_rate, rate, block.shape[1])
        yield resampler.resample_chunk(block)
    if resampler:
        yield resampler.resample_chunk(block[:0], last=True)
