"""Reading any common audio file as mono samples: whole, in part, or as a stream."""

import contextlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from trainloom.audio import mixing
from trainloom.audio.formats import mp3
from trainloom.audio.formats.base import NOT_AUDIO, TRUNCATED, Block, cached_per_file
from trainloom.audio.formats.base import BadAudio as BadAudio
from trainloom.audio.formats.base import Inaccessible as Inaccessible
from trainloom.audio.formats.source import Source, open_source
from trainloom.errors import TrainloomError

MAX_CLIP_SECONDS = 1800  # a clip is decoded whole, so this bounds memory
_EXTENSIONS = "wav|wave|flac|mp3|ogg|oga|opus|aif|aiff|au|caf|sph|pcm|m4a|m4b|mp4|aac|webm|wma|amr"
AUDIO_EXTENSION = re.compile(rf"\.(?i:{_EXTENSIONS})\b")
_AUDIO_SUFFIX = re.compile(rf"\.(?i:{_EXTENSIONS})\Z")
_SYSTEM_ERROR = 2  # libsndfile's SF_ERR_SYSTEM

OnCancellation = Callable[[], object]  # called once, if the channels cancel and only one is used


class Audio(NamedTuple):
    samples: np.ndarray  # float32, mono
    rate: int
    channels: int  # in the source file

    def resampled(self, rate: int) -> np.ndarray:
        return self.samples if rate == self.rate else soxr.resample(self.samples, self.rate, rate)


def is_audio(name: str) -> bool:
    return _AUDIO_SUFFIX.search(name) is not None


def audio_files(folder: Path) -> list[Path]:
    """The audio files under `folder`, recursively and sorted, without hidden ones."""
    if not folder.is_dir():
        raise TrainloomError(f"{folder} is not a folder. Check the path.")
    paths = sorted(
        path
        for path in folder.rglob("*")
        if is_audio(path.name) and not path.is_dir()
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise TrainloomError(f"{folder} holds no audio files. Check the path.")
    return paths


def read_audio(
    path: Path,
    start: float = 0,
    seconds: float | None = None,
    channel: int | None = None,
    on_cancellation: OnCancellation | None = None,
) -> Audio:
    """Decodes at the file's sample rate. Without a `channel`, all channels are averaged."""
    with _opened(path) as source:
        if source.sections:
            _check_duration(source.span(start, seconds)[1])
        decoded, decoded_seconds = [], 0.0
        for samples, rate in _decode(source, start, seconds):
            _check_duration(decoded_seconds := decoded_seconds + len(samples) / rate)
            decoded.append((samples, rate))
        is_whole = not start and (seconds is None or 0 < source.seconds <= seconds + 0.01)
        mix = mixing.survey(decoded, source.is_float) if is_whole else _survey(path)
    blocks = list(_to_mono(decoded, mix, channel, on_cancellation))
    if len(blocks) == 1 and blocks[0].samples.flags.contiguous:
        return blocks[0]
    return blocks[0]._replace(samples=np.concatenate([block.samples for block in blocks]))


def stream_audio(
    path: Path, rate: int | None = None, on_cancellation: OnCancellation | None = None
) -> Iterator[Audio]:
    """Decodes a file of any length in blocks of a few seconds, resampled to `rate` if given."""
    resampler = None
    for block in _stream(path, on_cancellation):
        if rate is None or rate == block.rate:
            yield block
        else:
            resampler = resampler or soxr.ResampleStream(block.rate, rate, 1)
            yield Audio(resampler.resample_chunk(block.samples), rate, block.channels)
    if resampler and rate:
        yield Audio(resampler.resample_chunk(block.samples[:0], last=True), rate, block.channels)


def header_seconds(path: str | Path) -> float:
    """The duration, or zero if the file is unreadable or only decoding would tell."""
    with contextlib.suppress(BadAudio), _opened(Path(path)) as source:
        match source.sections:
            case [mp3.Mp3Section() as section]:  # stored runs have digests of the estimate
                return mp3.estimated_length(section) / section.rate
        return float(source.seconds)
    return 0.0


def pcm16(samples: np.ndarray) -> bytes:
    return (samples.clip(-1, 1) * (2**15 - 1)).round().astype("<i2").tobytes()


def wav_bytes(samples: np.ndarray, rate: int) -> bytes:
    soundfile.write(buffer := io.BytesIO(), samples.clip(-1, 1), rate, "PCM_16", format="WAV")
    return buffer.getvalue()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Source]:
    """Turns the errors of opening and of reading into `BadAudio`."""
    if not os.path.isfile(path):  # which also keeps pipes and devices from being opened
        raise BadAudio("no such audio file. Correct its name or its folder.")
    source = None
    try:
        yield (source := open_source(path))
    except OSError as error:
        raise Inaccessible(f"{error.strerror}. Make it readable.") from None
    except soundfile.LibsndfileError as error:
        if error.code == _SYSTEM_ERROR:
            raise Inaccessible("the disk failed to read it. Try again.") from None
        raise BadAudio(TRUNCATED if source else NOT_AUDIO) from None


def _decode(source: Source, start: float = 0, seconds: float | None = None) -> Iterator[Block]:
    blocks = source.blocks(start, seconds)
    if (first := next(blocks, None)) is None:
        raise BadAudio("it holds no sound. Replace it, or remove it from the listing.")
    yield first
    yield from blocks


def _stream(path: Path, on_cancellation: OnCancellation | None) -> Iterator[Audio]:
    with _opened(path) as source:
        yield from _to_mono(_decode(source), _survey(path), None, on_cancellation)


@cached_per_file(4096)
def _survey(path: Path) -> mixing.Mix:
    def readable_blocks() -> Iterator[Block]:
        # Damage is reported by the read that needs those samples.
        with contextlib.suppress(BadAudio, soundfile.LibsndfileError):
            yield from source.blocks()

    source = open_source(path)
    return mixing.survey(readable_blocks(), source.is_float)


def _to_mono(
    blocks: Iterable[Block],
    mix: mixing.Mix,
    channel: int | None,
    on_cancellation: OnCancellation | None,
) -> Iterator[Audio]:
    for samples, rate in blocks:
        mono, cancelled = mixing.to_mono(samples, mix, channel)
        if cancelled and on_cancellation:
            on_cancellation()
            on_cancellation = None
        yield Audio(mono, rate, samples.shape[1])


def _check_duration(seconds: float) -> None:
    if seconds > MAX_CLIP_SECONDS + 0.01:
        raise BadAudio(
            f"it is over the limit of {MAX_CLIP_SECONDS:,} s. Cut it up with `trainloom segment`."
        )
