"""Reading audio from a pipe as it arrives."""

from collections.abc import Iterator

import numpy as np
import soundfile
import soxr

from trainloom.errors import TrainloomError

BLOCK_SECONDS = 0.1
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
