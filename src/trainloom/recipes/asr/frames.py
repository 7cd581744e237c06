"""The number and timing of each architecture's output frames, and how many a transcript needs."""

import numpy as np

from trainloom.audio.features import FRAMES_PER_SECOND, RATE
from trainloom.recipes.asr.config import AsrConfig

STRIDE = 4  # 10 ms input frames per output frame of gated-conv
MARGIN = 1  # its extra output frames at each end of a clip, so that a cut-off word still fits
WAV2VEC2_STEM = ((10, 5), (3, 2), (3, 2), (3, 2), (3, 2), (2, 2), (2, 2))  # kernel, stride
_WAV2VEC2_WINDOW, _WAV2VEC2_HOP = 400, 320  # the stem's receptive field and stride, in samples


def output_length(config: AsrConfig, frames: int) -> int:
    """The number of output frames for `frames` input frames, or samples for wav2vec2."""
    match config.model.architecture:
        case "gated-conv":
            return -(-frames // STRIDE) + 2 * MARGIN
        case "quartznet":
            return (frames + 1) // 2
        case "crnn":
            return frames // 2 + 2
        case "wav2vec2":
            return (frames - _WAV2VEC2_WINDOW) // _WAV2VEC2_HOP + 1


def output_times(config: AsrConfig) -> tuple[float, float]:
    """The start of the first output frame and the duration of each, in seconds."""
    match config.model.architecture:
        case "gated-conv":
            return -MARGIN * STRIDE / FRAMES_PER_SECOND, STRIDE / FRAMES_PER_SECOND
        case "quartznet":
            return 0, 2 / FRAMES_PER_SECOND
        case "crnn":
            return -2 / FRAMES_PER_SECOND, 2 / FRAMES_PER_SECOND
        case "wav2vec2":
            return 0, _WAV2VEC2_HOP / RATE


def frames_needed(labels: np.ndarray) -> int:
    """The minimum number of output frames for `labels`: a blank must separate repeats."""
    return len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))
