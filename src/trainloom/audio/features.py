"""Log-mel features for recognition: 20 ms windows every 10 ms of 16 kHz audio."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

FRAMES_PER_SECOND = 100
FEWEST_FRAMES = 4  # shorter clips are padded with silence, so that every model has an output
_RATE, _WINDOW, _FFT, _HOP = 16_000, 320, 512, 160
_CHUNK = 4096  # frames transformed at once


@dataclass(frozen=True)
class LogMel:
    """Samples to (frames, mels), in float16 as the cache stores them."""

    mels: int
    guard: float
    sample_rate: ClassVar[int] = _RATE

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        emphasized = np.zeros(max(len(samples), _FFT + (FEWEST_FRAMES - 1) * _HOP), np.float32)
        emphasized[: len(samples)] = samples
        emphasized[1 : len(samples)] -= 0.97 * samples[:-1]
        window = torch.nn.functional.pad(torch.hann_window(_WINDOW), [(_FFT - _WINDOW) // 2] * 2)
        filters = torch.from_numpy(mel_filters(self.mels))
        parts = []
        for frames in torch.from_numpy(emphasized).unfold(0, _FFT, _HOP).split(_CHUNK):
            spectrum = torch.fft.rfft(frames * window)
            power = spectrum.real.square() + spectrum.imag.square()
            parts.append((power @ filters + self.guard).log().half())
        return torch.cat(parts).numpy()


def standardize(features: np.ndarray, mode: str) -> np.ndarray:
    """Zero mean and unit deviation within one clip, as float32."""
    x = torch.tensor(features).float().numpy()  # NumPy widens float16 ten times more slowly
    x -= x[0] if mode == "per_feature" else x[0, 0]  # a constant becomes exactly zero
    if mode == "per_feature":
        x -= x.mean(axis=0)
        x /= np.sqrt(np.einsum("tm,tm->m", x, x) / len(x)) + 1e-5
    else:
        x -= x.mean()
        x /= max(float(np.sqrt(np.square(x).mean())), 1e-5)
    return x


@functools.cache
def mel_filters(mels: int) -> np.ndarray:
    """(FFT bins, mels): Slaney's triangles, each of unit area."""
    slope = 27 / np.log(6.4)
    points = np.linspace(0, 15 + slope * np.log(_RATE / 2 / 1000), mels + 2)
    hz = np.where(points < 15, points * 200 / 3, 1000 * np.exp((points - 15) / slope))
    low, peak, high = hz[:-2], hz[1:-1], hz[2:]
    bins = np.linspace(0, _RATE / 2, _FFT // 2 + 1)[:, None]
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(0)
    return (triangles * 2 / (high - low)).astype(np.float32)
