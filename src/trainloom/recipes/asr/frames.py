"""How many outputs each design has, when they are, and how many a transcript needs."""

import numpy as np

from trainloom.audio.features import FRAMES_PER_SECOND, RATE
from trainloom.recipes.asr.config import AsrConfig

STRIDE = 4  # 10 ms frames in one of gated-conv's
MARGIN = 1  # its extra outputs at each end of a clip, so that a clipped word still has room
WAV2VEC2_STEM = ((10, 5), (3, 2), (3, 2), (3, 2), (3, 2), (2, 2), (2, 2))  # taps, stride
_WAV2VEC2_WINDOW, _WAV2VEC2_HOP = 400, 320  # what those come to, in samples


def output_length(config: AsrConfig, frames: int) -> int:
    """`frames` are samples for wav2vec2."""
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
    """When the first output starts, and how long each lasts, in seconds."""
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
    """The fewest outputs that can spell `labels`: a blank must separate equal neighbours."""
    return len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))
