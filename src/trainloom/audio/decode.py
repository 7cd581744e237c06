"""Reading any common audio file as mono samples at a chosen rate."""

import os
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr

from trainloom.errors import TrainloomError

LONGEST_SECONDS = 1800  # a clip is decoded whole, so this bounds memory
_SYSTEM_ERROR = 2  # libsndfile's SF_ERR_SYSTEM
_CUT_OFF = "the file is cut off. Copy or export it again."


class BadAudio(TrainloomError):
    """The message has the cause and the cure. The caller adds the file's name."""


class Inaccessible(BadAudio):
    """The fault lies outside the file's content, and may be gone next time."""


def read_audio(path: Path, rate: int, start: float = 0, seconds: float | None = None) -> np.ndarray:
    """float32 samples, with the channels averaged."""
    if not os.path.isfile(path):  # which also keeps pipes and devices from being opened
        raise BadAudio("no such audio file. Correct its name or its folder.")
    try:
        path.open("rb").close()  # libsndfile would not say why it cannot open a file
        with soundfile.SoundFile(path if os.name == "nt" else os.fsencode(path)) as file:
            samples, own_rate = _read(file, start, seconds), file.samplerate
    except OSError as error:
        raise Inaccessible(f"{error.strerror}. Make it readable.") from None
    except soundfile.LibsndfileError as error:
        if error.code == _SYSTEM_ERROR:
            raise Inaccessible("the disk failed to read it. Try again.") from None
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
        raise BadAudio(_CUT_OFF)
    whole = file.frames / file.samplerate
    if start and (start >= whole or start + (seconds or 0) > whole + 0.25):
        raise BadAudio(f"offset and duration run past its end at {whole:.2f} s. Correct them.")
    length = min(seconds or whole, whole - start)
    if length > LONGEST_SECONDS:
        raise BadAudio(f"{length:,.0f} s is over the limit of {LONGEST_SECONDS:,} s. Cut it up.")
    if start:
        file.seek(round(start * file.samplerate))
    samples = file.read(round(length * file.samplerate), "float32", always_2d=True)
    # An MP3 without a length header only has an estimate, so falling short proves nothing there.
    if len(samples) < (length - 0.1) * file.samplerate and (
        file.format != "MP3" or _states_length(file.name)
    ):
        raise BadAudio(_CUT_OFF)
    return samples


def _states_length(mp3: str | bytes) -> bool:
    with open(mp3, "rb") as file:
        return re.search(rb"Xing|Info|VBRI", file.read(4096)) is not None
