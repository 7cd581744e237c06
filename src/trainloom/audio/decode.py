"""Reading any common audio file as mono samples at a chosen rate."""

import os
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr

from trainloom.errors import TrainloomError

LONGEST_SECONDS = 1800  # a clip is decoded whole, so this bounds memory


class BadAudio(TrainloomError):
    """The message has the cause and the cure. The caller adds the file's name."""


def read_audio(path: Path, rate: int, start: float = 0, seconds: float | None = None) -> np.ndarray:
    """float32 samples, with the channels averaged."""
    if not os.path.isfile(path):  # which also keeps pipes and devices from being opened
        raise BadAudio("no such audio file. Correct its name or its folder.")
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as file:
            samples, own_rate = _read(file, start, seconds), file.samplerate
    except OSError as error:
        raise BadAudio(f"{error.strerror}. Make it readable.") from None
    except soundfile.SoundFileError:
        raise BadAudio("not readable as audio. Convert it to WAV, FLAC, MP3 or OGG.") from None
    if not len(samples):
        raise BadAudio("it holds no sound. Replace it, or remove it from the listing.")
    if not np.isfinite(samples).all():
        raise BadAudio("it holds NaN or infinite samples. Export it again.")
    mono: np.ndarray = samples[:, 0] if samples.shape[1] == 1 else samples.mean(axis=1)
    return mono if own_rate == rate else soxr.resample(mono, own_rate, rate)


def _read(file: soundfile.SoundFile, start: float, seconds: float | None) -> np.ndarray:
    # libsndfile only logs a WAV that is cut off. Streaming writers declare a huge size on purpose.
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    if sizes and int(sizes[2]) + 1024 < int(sizes[1]) < 0x7FF00000:
        raise BadAudio("the file is cut off. Copy or export it again.")
    whole = file.frames / file.samplerate
    if start and (start >= whole or start + (seconds or 0) > whole + 0.25):
        raise BadAudio(f"offset and duration run past its end at {whole:.2f} s. Correct them.")
    length = min(seconds or whole, whole - start)
    if length > LONGEST_SECONDS:
        raise BadAudio(f"{length:,.0f} s is over the limit of {LONGEST_SECONDS:,} s. Cut it up.")
    if start:
        file.seek(round(start * file.samplerate))
    return file.read(round(length * file.samplerate), "float32", always_2d=True)
