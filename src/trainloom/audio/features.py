"""ASR input features: log-mels of 20 ms windows every 10 ms, or the raw 16 kHz waveform.

PyTorch is imported where it is used, so that a command whose data is cached never loads it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from trainloom.audio.config import FeatureConfig
from trainloom.audio.filters import mel_filters

FRAMES_PER_SECOND = 100
MIN_FRAMES = 4  # shorter clips are padded with silence, so that every model has an output
RATE, WINDOW, FFT, HOP, PREEMPHASIS = 16_000, 320, 512, 160, 0.97
MIN_SAMPLES = FFT + (MIN_FRAMES - 1) * HOP
FULL_SCALE = 32768
_SILENT_RMS = 1e-6
_CHUNK_FRAMES = 4096  # frames transformed at once


@dataclass(frozen=True)
class Waveform:
    """Samples to (samples, 1), in int16 as the cache stores them."""

    sample_rate: ClassVar[int] = RATE

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        pcm = (samples * FULL_SCALE).round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
        return np.pad(pcm, (0, max(MIN_SAMPLES - len(pcm), 0)))[:, None]


@dataclass(frozen=True)
class LogMel:
    """Samples to (frames, mels), in float16 as the cache stores them."""

    mels: int
    guard: float
    centred: bool = False  # NeMo's framing, which also has a symmetric window
    level: float | None = None  # the RMS that each clip is scaled to
    sample_rate: ClassVar[int] = RATE

    @property
    def filters(self) -> np.ndarray:
        return mel_filters("slaney", self.mels, RATE, FFT)

    def frames(self, samples: int) -> int:
        samples = max(samples, MIN_SAMPLES)
        return samples // HOP if self.centred else 1 + (samples - FFT) // HOP

    def window(self) -> np.ndarray:
        hann = np.hanning(WINDOW) if self.centred else np.hanning(WINDOW + 1)[:-1]
        return np.pad(hann, (FFT - WINDOW) // 2).astype(np.float32)

    def __call__(
        self, samples: np.ndarray, distort: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """`distort` is an augmentation of the (frames, bins) magnitude spectrogram."""
        import torch

        if self.level and len(samples):
            samples = levelled(torch.tensor(samples), self.level).numpy()
        filters = torch.from_numpy(self.filters)
        parts = []
        for first in range(0, self.frames(len(samples)), _CHUNK_FRAMES):
            power = self.power(samples, first, _CHUNK_FRAMES)
            power = distort(np.sqrt(power)) ** 2 if distort else power
            parts.append((torch.from_numpy(power) @ filters).add_(self.guard).log_().half())
        return torch.cat(parts).numpy()

    def power(self, samples: np.ndarray, first: int, max_frames: int) -> np.ndarray:
        """The (frames, bins) power spectrogram of up to `max_frames` frames, from `first`."""
        import torch

        count = min(max_frames, self.frames(len(samples)) - first)
        start = first * HOP - self.centred * FFT // 2 - 1  # one sample more, for the pre-emphasis
        span = np.zeros(1 + FFT + (count - 1) * HOP, np.float32)
        available = samples[max(start, 0) : start + len(span)]
        end = max(-start, 0) + len(available)
        span[end - len(available) : end] = available
        span[1:end] -= PREEMPHASIS * span[: end - 1]
        frames = torch.from_numpy(span[1:]).unfold(0, FFT, HOP)
        spectrum = torch.fft.rfft(frames * torch.from_numpy(self.window()))
        squares = torch.view_as_real(spectrum).square_()
        return (squares[..., 0] + squares[..., 1]).numpy()


def levelled(samples: Any, rms: float) -> Any:
    """A tensor of samples with zero mean and this RMS. Digital silence stays silent."""
    centred = samples - samples.mean()
    return centred * (rms / centred.square().mean().sqrt().clamp(min=_SILENT_RMS))


def encoder_for(config: FeatureConfig) -> LogMel | Waveform:
    if config.style == "waveform":
        return Waveform()
    level = None if config.normalize == "no" else config.level
    return LogMel(config.mels, config.log_guard, config.style == "nemo", level)


def to_float32(features: np.ndarray) -> np.ndarray:
    """A float32 copy. NumPy widens float16 ten times more slowly."""
    import torch

    return torch.tensor(features, dtype=torch.float32).numpy()


def standardize(features: np.ndarray, config: FeatureConfig) -> np.ndarray:
    """Zero mean and unit standard deviation within one clip, as float32."""
    x = to_float32(features)
    if config.style == "waveform":
        x /= FULL_SCALE
    if config.normalize == "no":
        return x
    per_feature = config.normalize == "per_feature"
    x -= x[0] if per_feature else x[0, 0]  # a constant becomes exactly zero
    x -= x.mean(axis=0) if per_feature else x.mean()
    squares = np.einsum("tm,tm->m", x, x) if per_feature else np.square(x).sum()
    x /= std_from_squares(squares, len(x) if per_feature else x.size, config)
    return x


def std_from_squares(squares: Any, count: Any, config: FeatureConfig) -> Any:
    """The standard deviation from a sum of squares, with each style's epsilon.

    Takes arrays or tensors.
    """
    if config.style == "waveform":
        return (squares / count + 1e-7) ** 0.5
    if config.style == "nemo":
        return (squares / (count - 1)) ** 0.5 + 1e-5
    std = (squares / count) ** 0.5
    return std + 1e-5 if config.normalize == "per_feature" else std.clip(1e-5)
