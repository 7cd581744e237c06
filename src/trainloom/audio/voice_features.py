"""What a voice trains on: each frame's mels, pitch and samples, after an optional clean-up."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainloom.audio.mel import Mel

SPEECH_RANGE_DB = 35  # what is this far below the loudest 20 ms is silence
KEPT_SILENCE_SECONDS = 0.15
SPEECH_RMS = 0.08
SILENT_RMS = 1e-4  # a quieter clip is left as it is


class Frames(NamedTuple):
    mels: np.ndarray  # (frames, bins)
    pitch: np.ndarray  # (frames, 2), as `track_pitch` gives it. Like `samples`, it may be empty.
    samples: np.ndarray  # (frames, hop), each from its frame's centre on


@dataclass(frozen=True)
class VoiceFeatures:
    """Samples to the columns of `Frames`, side by side in float16."""

    mel: Mel
    clean_up: bool
    pitch: bool  # with the samples, which only a vocoder that is driven by pitch trains on

    @property
    def sample_rate(self) -> int:
        return self.mel.sample_rate

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        if self.clean_up:
            samples = trim_and_level(samples, self.sample_rate)
        mels, hop = self.mel(samples), self.mel.hop
        if not self.pitch:
            return mels
        import torch

        from trainloom.audio.pitch import track_pitch

        samples = np.pad(samples, (0, len(mels) * hop - len(samples)))
        pitch = track_pitch(torch.from_numpy(samples[:-1]), self.sample_rate, hop)
        return np.concatenate([mels, pitch, samples.reshape(-1, hop)], 1, dtype=np.float16)

    def split(self, encoded: np.ndarray) -> Frames:
        bins = self.mel.bins
        return Frames(*np.split(encoded, [bins, bins + 2], axis=-1))


def trim_and_level(samples: np.ndarray, rate: int) -> np.ndarray:
    """Cut the silence at both ends, and bring the speech to one loudness."""
    size = rate // 50
    blocks = np.pad(samples, (0, size - len(samples) % size)).reshape(-1, size)
    powers = blocks.var(1, dtype=np.float64)
    if powers.max() < SILENT_RMS**2:
        return samples
    speech = np.flatnonzero(powers > powers.max() * 10 ** (-SPEECH_RANGE_DB / 10))
    margin = round(KEPT_SILENCE_SECONDS * rate)
    kept = samples[max(speech[0] * size - margin, 0) : (speech[-1] + 1) * size + margin]
    return kept * np.float32(SPEECH_RMS / np.sqrt(powers[speech].mean()))
