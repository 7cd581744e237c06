"""Audio in pipes: read as it arrives, and written as it is made."""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from trainloom.audio.decode import pcm16
from trainloom.errors import TrainloomError

BLOCK_SECONDS = 0.1
UNKNOWN_SIZE = 2**32 - 1  # in the header of a WAV stream
_EXAMPLE = "as from `arecord -f S16_LE -r 16000` or `ffmpeg -i SOURCE -f wav -`"


def stream_pipe(descriptor: int, rate: int, raw_rate: int | None) -> Iterator[np.ndarray]:
    """Blocks of mono samples at `rate`, from WAV, or from headerless 16-bit mono at `raw_rate`."""
    raw = (raw_rate, 1, "PCM_16", "LITTLE", "RAW") if raw_rate else ()
    try:
        with soundfile.SoundFile(descriptor, "r", *raw, closefd=False) as file:
            resampler = soxr.ResampleStream(file.samplerate, rate, 1)
            size = max(round(BLOCK_SECONDS * file.samplerate), 1)
            while len(block := file.read(size, "float32", always_2d=True)):
                yield resampler.resample_chunk(np.nan_to_num(block.mean(1)))
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    except soundfile.LibsndfileError:
        raise TrainloomError(
            f"Standard input is not a WAV stream, {_EXAMPLE}. "
            "For headerless 16-bit mono samples, give their rate as --raw-rate."
        ) from None


def write_pipe(blocks: Iterable[np.ndarray], rate: int, pipe: BinaryIO) -> None:
    """A 16-bit mono WAV stream. libsndfile writes none, since it goes back to fill in the sizes."""
    pipe.write(struct.pack("<4sI4s", b"RIFF", UNKNOWN_SIZE, b"WAVE"))
    pipe.write(struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, 2 * rate, 2, 16))
    pipe.write(struct.pack("<4sI", b"data", UNKNOWN_SIZE))
    for block in blocks:
        pipe.write(pcm16(block))
        pipe.flush()
