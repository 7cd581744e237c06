"""Speaker encoder features: Kaldi's log mel filter banks, of 25 ms windows every 10 ms."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from trainloom.audio.filters import mel_filters

if TYPE_CHECKING:
    from torch import Tensor

RATE, WINDOW, FFT, HOP, BINS, PREEMPHASIS = 16_000, 400, 512, 160, 80, 0.97
FLOOR = 2**-23  # of an energy
MIN_FRAMES = 100  # a shorter clip is repeated


@dataclass(frozen=True)
class Fbank:
    """Samples to (frames, 80), in float16 as the cache stores them."""

    sample_rate: ClassVar[int] = RATE

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        import torch

        padded = np.pad(samples, (0, max(WINDOW - len(samples), 0)))
        frames = windowed(torch.from_numpy(padded).unfold(0, WINDOW, HOP))
        power = torch.fft.rfft(frames, FFT).abs().square()
        energies = power @ torch.from_numpy(mel_filters("kaldi", BINS, RATE, FFT))
        return energies.clamp(min=FLOOR).log().half().numpy()


def windowed(frames: "Tensor") -> "Tensor":
    """(frames, samples) without their means, pre-emphasised, and under Povey's window."""
    import torch

    frames = frames - frames.mean(1, keepdim=True)
    frames = frames - PREEMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], 1)
    return frames * torch.hann_window(WINDOW, periodic=False, device=frames.device) ** 0.85


def crop_features(banks: np.ndarray, first: int = 0, frames: int | None = None) -> np.ndarray:
    """A (frames, bins) crop for the encoder, wrapping around if needed, with zero mean per bin."""
    indices = np.arange(first, first + (frames or max(len(banks), MIN_FRAMES)))
    crop = banks.take(indices, axis=0, mode="wrap").astype(np.float32)
    return crop - crop.mean(0)
