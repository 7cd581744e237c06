"""Phone, camera and browser formats, through PyAV. Playlists, which name other files, fail."""

import bisect
import contextlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainloom.audio.formats.base import (
    BLOCK_SECONDS,
    NOT_AUDIO,
    BadAudio,
    Block,
    Inaccessible,
    cached_per_file,
    sliced,
    span_within,
)

# MP4, Matroska or WebM, ASF, AMR, and ADTS AAC
MAGIC = re.compile(rb"(?s)....ftyp|\x1aE\xdf\xa3|0&\xb2u|#!AMR|\xff[\xf0\xf1\xf8\xf9]")
_OPTIONS = {"format_whitelist": "mov,mp4,m4a,matroska,webm,asf,amr,aac,flac,ogg"}
_WARM_UP_MARKS = 2  # a decoder's first output after a seek is not yet right
_MIN_SEEK_SECONDS = 10


class _Index(NamedTuple):
    """Timestamps can be rounded or have gaps, so seeking needs the samples before each of them."""

    rate: int
    seconds: float  # infinite if decoding failed before the end
    positions: list[int]  # of a mark about every second, in samples
    timestamps: list[int]


def blocks(path: Path, start: float, seconds: float | None) -> Iterator[Block]:
    position, frames = 0, _frames(path)
    if start:
        index = _index(path)
        start, _ = span_within(index.seconds, start, seconds)
        if start >= _MIN_SEEK_SECONDS:
            position, frames = _seek(path, index, round(start * index.rate)) or (0, frames)
    if (first := next(frames, None)) is None:
        return
    rate = first.sample_rate
    stop = sys.maxsize if seconds is None else round(min((start + seconds) * rate, sys.maxsize))
    arrays = _arrays(itertools.chain([first], frames), rate)
    batch: list[np.ndarray] = []
    batch_samples = 0
    for samples in sliced(arrays, round(start * rate) - position, stop - position):
        if batch and (
            batch_samples >= BLOCK_SECONDS * rate or samples.shape[1] != batch[0].shape[1]
        ):
            yield np.concatenate(batch), rate
            batch, batch_samples = [], 0
        batch.append(samples)
        batch_samples += len(samples)
    if batch:
        yield np.concatenate(batch), rate


def _arrays(frames: Iterable[Any], rate: int) -> Iterator[np.ndarray]:
    for frame in frames:
        if frame.sample_rate != rate:
            raise BadAudio("its sample rate changes part of the way. Convert it to WAV or FLAC.")
        yield frame.to_ndarray().T


@cached_per_file(4096)
def _index(path: Path) -> _Index:
    rate, position = 1, 0
    positions: list[int] = []
    timestamps: list[int] = []
    try:
        for frame in _frames(path):
            rate = frame.sample_rate
            due = not positions or position >= positions[-1] + rate
            if due and frame.pts is not None:
                positions.append(position)
                timestamps.append(frame.pts)
            position += frame.samples
        seconds = position / rate
    except BadAudio as error:
        if isinstance(error, Inaccessible) or not position:
            raise
        seconds = np.inf  # the spans before the damage can still be read
    if any(later <= earlier for earlier, later in itertools.pairwise(timestamps)):
        return _Index(rate, seconds, [], [])
    return _Index(rate, seconds, positions, timestamps)


def _seek(path: Path, index: _Index, target: int) -> tuple[int, Iterator[Any]] | None:
    """The frames from the last mark before sample `target`, and that mark's position."""
    mark = bisect.bisect(index.positions, target) - 1
    if mark >= _WARM_UP_MARKS:
        with contextlib.suppress(BadAudio):  # not every file can be seeked
            frames = _frames(path, index.timestamps[mark - _WARM_UP_MARKS])
            for count, frame in enumerate(frames):
                if count > 1 and frame.pts == index.timestamps[mark]:
                    return index.positions[mark], itertools.chain([frame], frames)
    return None


def _frames(path: Path, timestamp: int | None = None) -> Iterator[Any]:
    """The first audio stream's frames as planar floats, from about `timestamp`."""
    try:
        import av
    except ImportError:
        raise Inaccessible(
            "this file needs PyAV. Run `pip install av`, or convert it to WAV or FLAC."
        ) from None
    try:
        with path.open("rb") as raw, av.open(raw, "r", options=_OPTIONS) as container:
            stream, to_float = container.streams.audio[0], av.AudioResampler("fltp")
            if timestamp is not None:
                container.seek(timestamp, stream=stream)
            for decoded in container.decode(stream):
                for frame in to_float.resample(decoded):
                    frame.pts = decoded.pts  # in the stream's time base
                    yield frame
    except (av.FFmpegError, IndexError, ValueError):
        raise BadAudio(NOT_AUDIO) from None
