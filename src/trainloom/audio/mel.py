"""TTS targets: log mel magnitudes in Vocos's convention, and their inversion to a waveform."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from trainloom.audio.filters import mel_filters

if TYPE_CHECKING:
    from torch import Tensor

MOMENTUM, GRIFFIN_LIM_ITERATIONS, MEL_INVERSION_ITERATIONS = 0.99, 32, 30
MIN_ENVELOPE = 0.1  # of the overlapping squared windows, which is near 0 at the ends


@dataclass(frozen=True)
class Mel:
    """Samples to (frames, bins), in float16 as the cache stores them. Frames are centred."""

    sample_rate: int = 16_000
    bins: int = 80
    fft: int = 1024
    hop: int = 256
    floor: float = 1e-3

    @property
    def filters(self) -> np.ndarray:
        return mel_filters("htk", self.bins, self.sample_rate, self.fft)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        import torch

        x = torch.from_numpy(np.pad(samples, (0, max(self.fft - len(samples), 0))))
        window = torch.hann_window(self.fft)
        magnitudes = torch.stft(x, self.fft, self.hop, window=window, return_complex=True).abs()
        mels = magnitudes.T @ torch.from_numpy(self.filters)
        return mels.clamp(min=self.floor).log().half().numpy()


def griffin_lim(mels: "Tensor", mel: Mel, iterations: int = GRIFFIN_LIM_ITERATIONS) -> "Tensor":
    """A waveform for (frames, bins) mels, by fast Griffin-Lim (Perraudin et al., 2013), on CPU."""
    import torch
    import torch.nn.functional as F

    magnitudes = mel_to_linear(mels.cpu(), torch.from_numpy(mel.filters))
    frames = len(magnitudes)
    window = torch.hann_window(mel.fft)
    hops_per_window = -(-mel.fft // mel.hop)

    def overlap_add(rows: "Tensor") -> "Tensor":
        """Replaces torch.istft, which would build and check its envelope at each iteration."""
        total = torch.zeros(frames + hops_per_window - 1, mel.hop)
        for shift, part in enumerate(rows.split(mel.hop, 1)):
            total[shift : shift + frames, : part.shape[1]] += part
        return total.flatten()

    gain = 1 / overlap_add(window.square().expand(frames, -1)).clamp(min=MIN_ENVELOPE)
    phases = torch.rand(magnitudes.shape, generator=torch.Generator().manual_seed(0)) * 2 * np.pi
    spectrum = torch.polar(magnitudes, phases)
    previous = torch.zeros(())
    for _ in range(iterations):
        samples = overlap_add(torch.fft.irfft(spectrum, mel.fft).mul_(window)).mul_(gain)
        rebuilt = torch.fft.rfft(samples.unfold(0, mel.fft, mel.hop) * window)
        update = torch.sub(rebuilt, previous, alpha=MOMENTUM / (1 + MOMENTUM))
        previous = rebuilt
        scale = update.real.square().addcmul_(update.imag, update.imag).add_(1e-20).rsqrt_()
        spectrum = torch.complex(update.real * scale.mul_(magnitudes), update.imag * scale)
    samples = overlap_add(torch.fft.irfft(spectrum, mel.fft) * window) * gain
    return F.pad(samples, (-(mel.fft // 2), 0))[: (frames - 1) * mel.hop]


def mel_to_linear(mels: "Tensor", filters: "Tensor") -> "Tensor":
    """Linear magnitudes for these mels, by multiplicative updates (Lee and Seung, 2001).

    A pseudo-inverse goes negative between harmonics, and clamping that changes the timbre.
    """
    target = mels.exp()
    spread = filters.T / filters.sum(1).clamp(min=1e-6)
    magnitudes = (target / filters.sum(0)) @ spread
    for _ in range(MEL_INVERSION_ITERATIONS):
        magnitudes = magnitudes * ((target / (magnitudes @ filters + 1e-12)) @ spread)
    return magnitudes
