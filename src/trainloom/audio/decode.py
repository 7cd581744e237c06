"""Reading any common audio file as mono samples: whole, in part, or as a stream."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from trainloom.errors import TrainloomError

MAX_CLIP_SECONDS = 1800  # a clip is decoded whole, so this bounds memory
BLOCK_SECONDS = 10
_EXTENSIONS = "wav|wave|flac|mp3|ogg|oga|opus|aif|aiff|au|caf|sph|pcm|m4a|m4b|mp4|aac|webm|wma|amr"
AUDIO_EXTENSION = re.compile(rf"\.(?i:{_EXTENSIONS})\b")
_AUDIO_SUFFIX = re.compile(rf"\.(?i:{_EXTENSIONS})\Z")
# MP4, Matroska or WebM, ASF, AMR, and ADTS AAC
_CONTAINER_MAGIC = re.compile(rb"(?s)....ftyp|\x1aE\xdf\xa3|0&\xb2u|#!AMR|\xff[\xf0\xf1\xf8\xf9]")
_HEADERLESS = {"samplerate": 16_000, "channels": 1, "subtype": "PCM_16", "format": "RAW"}
_SYSTEM_ERROR = 2  # libsndfile's SF_ERR_SYSTEM
_UNKNOWN_LENGTH = 2**63 - 1  # its SF_COUNT_MAX: the length of a FLAC that was written to a pipe
_TRUNCATED = "the file is cut off. Copy or export it again."
_NOT_AUDIO = "not readable as audio. Convert it to WAV, FLAC, MP3 or OGG."


class BadAudio(TrainloomError):
    """Unreadable audio. The message gives the cause and the fix; the caller adds the file name."""


class Inaccessible(BadAudio):
    """A failure outside the file's content, which may be transient."""


class Audio(NamedTuple):
    samples: np.ndarray  # float32, mono
    rate: int
    channels: int  # in the source file

    def at(self, rate: int) -> np.ndarray:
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
    path: Path, start: float = 0, seconds: float | None = None, channel: int | None = None
) -> Audio:
    """Decodes at the file's sample rate. Without a `channel`, all channels are averaged."""
    blocks = list(_blocks(path, start, seconds, channel, MAX_CLIP_SECONDS))
    return blocks[0]._replace(samples=np.concatenate([block.samples for block in blocks]))


def stream_audio(path: Path, rate: int | None = None) -> Iterator[Audio]:
    """Decodes a file of any length in blocks of a few seconds, resampled to `rate` if given."""
    resampler = None
    for block in _blocks(path, 0, None, None, np.inf):
        if rate is None or rate == block.rate:
            yield block
        else:
            resampler = resampler or soxr.ResampleStream(block.rate, rate, 1)
            yield Audio(resampler.resample_chunk(block.samples), rate, block.channels)
    if resampler and rate:
        yield Audio(resampler.resample_chunk(block.samples[:0], last=True), rate, block.channels)


def header_seconds(path: str | Path) -> float:
    """The duration according to the file's header, or zero if libsndfile cannot tell."""
    with contextlib.suppress(soundfile.LibsndfileError):
        if os.path.isfile(path):
            with _open(Path(path)) as file:
                return (
                    0.0 if file.frames == _UNKNOWN_LENGTH else float(file.frames / file.samplerate)
                )
    return 0.0


def wav_bytes(samples: np.ndarray, rate: int) -> bytes:
    soundfile.write(buffer := io.BytesIO(), samples.clip(-1, 1), rate, "PCM_16", format="WAV")
    return buffer.getvalue()


def _open(path: Path) -> soundfile.SoundFile:
    with_header = path.suffix.lower() != ".pcm"
    name = path if os.name == "nt" else os.fsencode(path)
    return soundfile.SoundFile(name, **({} if with_header else {**_HEADERLESS, "endian": "LITTLE"}))


def _blocks(
    path: Path, start: float, seconds: float | None, channel: int | None, limit: float
) -> Iterator[Audio]:
    if not os.path.isfile(path):  # which also keeps pipes and devices from being opened
        raise BadAudio("no such audio file. Correct its name or its folder.")
    decoded_seconds = 0.0
    try:
        for frames, rate in _frames(path, start, seconds, limit):
            _check_duration(limit, decoded_seconds := decoded_seconds + len(frames) / rate)
            if not np.isfinite(frames).all():
                raise BadAudio("it holds NaN or infinite samples. Export it again.")
            channels = frames.shape[1]
            if (channel or 0) >= channels:
                raise BadAudio(f"it has no channel {channel}. Correct the listing.")
            mixed = channel is None and channels > 1
            yield Audio(frames.mean(axis=1) if mixed else frames[:, channel or 0], rate, channels)
    except OSError as error:
        raise Inaccessible(f"{error.strerror}. Make it readable.") from None
    except soundfile.LibsndfileError as error:
        if error.code == _SYSTEM_ERROR:
            raise Inaccessible("the disk failed to read it. Try again.") from None
        raise BadAudio(_TRUNCATED if decoded_seconds else _NOT_AUDIO) from None
    if not decoded_seconds:
        raise BadAudio("it holds no sound. Replace it, or remove it from the listing.")


def _check_duration(limit: float, seconds: float) -> None:
    if seconds > limit + 0.01:
        raise BadAudio(f"it is over the limit of {limit:,} s. Cut it up with `trainloom segment`.")


def _frames(
    path: Path, start: float, seconds: float | None, limit: float
) -> Iterator[tuple[np.ndarray, int]]:
    """Blocks of (frames, channels), each with its sample rate."""
    with path.open("rb") as raw:  # libsndfile would not say why it cannot open a file
        head = raw.read(4096)
    if _CONTAINER_MAGIC.match(head[:8]) and path.suffix.lower() != ".pcm":
        yield from _container_frames(path, start, seconds)
        return
    with _open(path) as file:
        if file.frames == _UNKNOWN_LENGTH and file.format == "FLAC":
            yield from _container_frames(path, start, seconds)
            return
        # libsndfile only logs a WAV that is cut off. Streaming writers declare a huge size.
        sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if sizes and int(sizes[2]) + 1024 < int(sizes[1]) < 0x7FF00000:
            raise BadAudio(_TRUNCATED)
        rate = file.samplerate
        file_seconds = file.frames / rate
        if seconds and start > 0.25 and abs(file_seconds - seconds) < 0.1:
            start = 0  # an already cut clip, whose times refer to the source recording
        if start and (start >= file_seconds or start + (seconds or 0) > file_seconds + 0.25):
            raise BadAudio(
                f"its start and length run past the end at {file_seconds:.2f} s. Correct them."
            )
        length = min(seconds or file_seconds, file_seconds - start)
        _check_duration(limit, length)
        if start:
            file.seek(round(start * rate))
        remaining = round(length * rate)
        block_size = round(min(limit, length) * rate) if limit < np.inf else BLOCK_SECONDS * rate
        while remaining and len(
            block := file.read(min(remaining, block_size), "float32", always_2d=True)
        ):
            remaining -= len(block)
            yield block, rate
        # An MP3 without a length header only has an estimate, so falling short proves nothing.
        if remaining > 0.1 * rate and (file.format != "MP3" or re.search(rb"Xing|Info|VBRI", head)):
            raise BadAudio(_TRUNCATED)


def _container_frames(
    path: Path, start: float, seconds: float | None
) -> Iterator[tuple[np.ndarray, int]]:
    """Decodes phone and browser formats with FFmpeg. Playlists, which name other files, fail."""
    try:
        import av
    except ImportError:
        raise Inaccessible(
            "this format needs PyAV. Run `pip install av`, or convert the file to WAV or FLAC."
        ) from None
    try:
        options = {"format_whitelist": "mov,mp4,m4a,matroska,webm,asf,amr,aac,flac"}
        with path.open("rb") as raw, av.open(raw, "r", options=options) as container:
            to_float = av.AudioResampler("fltp")
            position = 0
            for decoded in container.decode(audio=0):
                for frame in to_float.resample(decoded):
                    rate, block = frame.sample_rate, frame.to_ndarray().T
                    end = None if seconds is None else round((start + seconds) * rate) - position
                    if end is not None and end <= 0:
                        return
                    yield block[max(round(start * rate) - position, 0) : end], rate
                    position += len(block)
    except (av.FFmpegError, IndexError, ValueError):
        raise BadAudio(_NOT_AUDIO) from None
