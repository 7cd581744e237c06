"""Silence, hiss and hum around and under training clips, so that they give no words."""

import functools

import numpy as np

from trainloom.audio.features import FRAMES_PER_SECOND, RATE, LogMel, to_float32
from trainloom.audio.noise import NUM_ROOM_TONES, looped, room_tones

MAX_PAUSE_SECONDS = 1  # at each end of a clip
SNR_DB = (15, 60)


def under_samples(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    before, after = rng.integers(MAX_PAUSE_SECONDS * RATE, size=2)
    noise = looped(room_tones()[rng.integers(NUM_ROOM_TONES)], before + len(samples) + after, rng)
    gain = samples.std() / (noise.std() or 1) * 10 ** (-rng.uniform(*SNR_DB) / 20)
    return np.pad(samples, (before, after)) + np.float32(gain) * noise


def under_log_mels(log_mels: np.ndarray, mel: LogMel, rng: np.random.Generator) -> np.ndarray:
    """The same in the mel domain, where the energies of independent sounds add."""
    before, after = rng.integers(MAX_PAUSE_SECONDS * FRAMES_PER_SECOND, size=2)
    speech = np.exp(to_float32(log_mels))
    noise = looped(_energies(mel)[rng.integers(NUM_ROOM_TONES)], before + len(speech) + after, rng)
    gain = speech.mean() / (noise.mean() or 1) * 10 ** (-rng.uniform(*SNR_DB) / 10)
    speech = np.pad(speech, ((before, after), (0, 0)), constant_values=mel.guard)
    return np.log(speech + np.float32(gain) * noise)


@functools.cache
def _energies(mel: LogMel) -> list[np.ndarray]:
    return [np.exp(to_float32(mel(sound))) * sound.any() for sound in room_tones()]
