"""The number and timing of each architecture's output frames, and how many a transcript needs."""

import numpy as np

from trainloom.audio import fbank
from trainloom.audio.features import FRAMES_PER_SECOND, HOP
from trainloom.recipes.asr.config import AsrConfig

STRIDE = 4  # 10 ms input frames per output frame of gated-conv
MARGIN = 1  # its extra output frames at each end of a clip, so that a cut-off word still fits
WAV2VEC2_STEM = ((10, 5), (3, 2), (3, 2), (3, 2), (3, 2), (2, 2), (2, 2))  # kernel, stride
_WAV2VEC2_WINDOW, _WAV2VEC2_HOP = 400, 320  # the stem's receptive field and stride, in samples

ENCODER_FRAME_RATE = 50  # of every pretrained encoder
WHISPER_POOLING = 2  # of its frames are averaged, for the head


def encoder_length(config: AsrConfig, samples: int) -> int:
    """The number of frames inside a pretrained encoder."""
    match config.model.architecture:
        case "whisper":
            return (samples // HOP + 1) // 2
        case "wav2vec2-bert":
            return ((samples - fbank.WINDOW) // fbank.HOP + 1) // 2
        case _:
            return (samples - _WAV2VEC2_WINDOW) // _WAV2VEC2_HOP + 1


def output_length(config: AsrConfig, frames: int) -> int:
    """The number of output frames for `frames` input frames, or a pretrained encoder's samples."""
    match config.model.architecture:
        case "gated-conv":
            return -(-frames // STRIDE) + 2 * MARGIN
        case "quartznet":
            return (frames + 1) // 2
        case "crnn":
            return frames // 2 + 2
        case "whisper":
            return -(-encoder_length(config, frames) // WHISPER_POOLING) + 2 * MARGIN
        case _:
            return -(-encoder_length(config, frames) >> config.encoder.halvings)


def output_times(config: AsrConfig) -> tuple[float, float]:
    """The start of the first output frame and the duration of each, in seconds."""
    match config.model.architecture:
        case "gated-conv" | "whisper":
            return -MARGIN * STRIDE / FRAMES_PER_SECOND, STRIDE / FRAMES_PER_SECOND
        case "quartznet":
            return 0, 2 / FRAMES_PER_SECOND
        case "crnn":
            return -2 / FRAMES_PER_SECOND, 2 / FRAMES_PER_SECOND
        case _:
            return 0, 2**config.encoder.halvings / ENCODER_FRAME_RATE


def frames_needed(labels: np.ndarray) -> int:
    """The minimum number of output frames for `labels`: a blank must separate repeats."""
    return len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))
