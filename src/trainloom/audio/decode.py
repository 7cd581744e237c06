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

LONGEST_SECONDS = 1800  # a clip is decoded whole, so this bounds memory
BLOCK_SECONDS = 10
_ENDINGS = "wav|wave|flac|mp3|ogg|oga|opus|aif|aiff|au|caf|sph|pcm|m4a|m4b|mp4|aac|webm|wma|amr"
NAMES_AUDIO = re.compile(rf"\.(?i:{_ENDINGS})\b")
_ENDS_AS_AUDIO = re.compile(rf"\.(?i:{_ENDINGS})\Z")
_HEADERLESS = {"samplerate": 16_000, "channels": 1, "subtype": "PCM_16", "format": "RAW"}
_SYSTEM_ERROR = 2  # libsndfile's SF_ERR_SYSTEM
_UNKNOWN = 2**63 - 1  # its SF_COUNT_MAX: the length of a FLAC that was written to a pipe
_CUT_OFF = "the file is cut off. Copy or export it again."
_NOT_AUDIO = "not readable as audio. Convert it to WAV, FLAC, MP3 or OGG."


class BadAudio(TrainloomError):
    """The message has the cause and the cure. The caller adds the file's name."""


class Inaccessible(BadAudio):
    """The fault lies outside the file's content, and may be gone next time."""


class Audio(NamedTuple):
    samples: np.ndarray  # float32, mono
    rate: int
    channels: int  # that the file has

    def at(self, rate: int) -> np.ndarray:
        return self.samples if rate == self.rate else soxr.resample(self.samples, self.rate, rate)


def is_audio(name: str) -> bool:
    return _ENDS_AS_AUDIO.search(name) is not None


def audio_files(folder: Path) -> list[Path]:
    """Those of all subfolders too, in order, without hidden ones."""
    if not folder.is_dir():
        raise TrainloomError(f"{folder} is not a folder. Check the path.")
    found = sorted(
        path
        for path in folder.rglob("*")
        if is_audio(path.name) and not path.is_dir()
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not found:
        raise TrainloomError(f"{folder} holds no audio files. Check the path.")
    return found


def read_audio(
    path: Path, start: float = 0, seconds: float | None = None, channel: int | None = None
) -> Audio:
    """At the file's own rate. Without a `channel`, all are averaged."""
    blocks = list(_blocks(path, start, seconds, channel, LONGEST_SECONDS))
    return blocks[0]._replace(samples=np.concatenate([block.samples for block in blocks]))


def stream_audio(path: Path, rate: int | None = None) -> Iterator[Audio]:
    """A file of any length, a few seconds at a time, at its own rate or at `rate`."""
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
    """From the header alone. Zero if libsndfile cannot tell."""
    with contextlib.suppress(soundfile.LibsndfileError):
        if os.path.isfile(path):
            with _open(Path(path)) as file:
                return float(file.frames / file.samplerate) * (file.frames != _UNKNOWN)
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
    heard = 0.0
    try:
        for frames, rate in _frames(path, start, seconds, limit):
            _refuse_over(limit, heard := heard + len(frames) / rate)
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
        raise BadAudio(_CUT_OFF if heard else _NOT_AUDIO) from None
    if not heard:
        raise BadAudio("it holds no sound. Replace it, or remove it from the listing.")


def _refuse_over(limit: float, seconds: float) -> None:
    if seconds > limit + 0.01:
        raise BadAudio(f"it is over the limit of {limit:,} s. Cut it up with `trainloom segment`.")


def _frames(
    path: Path, start: float, seconds: float | None, limit: float
) -> Iterator[tuple[np.ndarray, int]]:
    """Blocks of (frames, channels), each with its rate."""
    with path.open("rb") as raw:  # libsndfile would not say why it cannot open a file
        opening = raw.read(4096)
    if re.match(
        rb"(?s)....ftyp|\x1aE\xdf\xa3|0&\xb2u|#!AMR|\xff[\xf0\xf1\xf8\xf9]", opening[:8]
    ) and (path.suffix.lower() != ".pcm"):
        yield from _container_frames(path, start, seconds)
        return
    with _open(path) as file:
        if file.frames == _UNKNOWN and file.format == "FLAC":
            yield from _container_frames(path, start, seconds)
            return
        # libsndfile only logs a WAV that is cut off. Streaming writers declare a huge size.
        sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if sizes and int(sizes[2]) + 1024 < int(sizes[1]) < 0x7FF00000:
            raise BadAudio(_CUT_OFF)
        rate, whole = file.samplerate, file.frames / file.samplerate
        if seconds and start > 0.25 and abs(whole - seconds) < 0.1:
            start = 0  # it is cut already, and the times say where it came from
        if start and (start >= whole or start + (seconds or 0) > whole + 0.25):
            raise BadAudio(f"its start and length run past the end at {whole:.2f} s. Correct them.")
        length = min(seconds or whole, whole - start)
        _refuse_over(limit, length)
        if start:
            file.seek(round(start * rate))
        left, size = round(length * rate), round(min(limit, length) * rate)
        size = size if limit < np.inf else BLOCK_SECONDS * rate
        while left and len(block := file.read(min(left, size), "float32", always_2d=True)):
            left -= len(block)
            yield block, rate
        # An MP3 without a length header only has an estimate, so falling short proves nothing.
        if left > 0.1 * rate and (file.format != "MP3" or re.search(rb"Xing|Info|VBRI", opening)):
            raise BadAudio(_CUT_OFF)


def _container_frames(
    path: Path, start: float, seconds: float | None
) -> Iterator[tuple[np.ndarray, int]]:
    """What phones and browsers record, through FFmpeg. Playlists, which name other files, fail."""
    try:
        import av
    except ImportError:
        raise Inaccessible(
            "this format needs PyAV. Run `pip install av`, or convert the file to WAV or FLAC."
        ) from None
    try:
        options = {"format_whitelist": "mov,mp4,m4a,matroska,webm,asf,amr,aac,flac"}
        with path.open("rb") as raw, av.open(raw, "r", options=options) as container:
            to_float, at = av.AudioResampler("fltp"), 0
            for decoded in container.decode(audio=0):
                for frame in to_float.resample(decoded):
                    rate, block = frame.sample_rate, frame.to_ndarray().T
                    end = None if seconds is None else round((start + seconds) * rate) - at
                    if end is not None and end <= 0:
                        return
                    yield block[max(round(start * rate) - at, 0) : end], rate
                    at += len(block)
    except (av.FFmpegError, IndexError, ValueError):
        raise BadAudio(_NOT_AUDIO) from None
