"""What voices learn: log mel magnitudes in Vocos's convention, and the way back to sound."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from trainloom.audio.filters import mel_filters

if TYPE_CHECKING:
    from torch import Tensor

MOMENTUM, PHASE_STEPS, UNMIXING_STEPS = 0.99, 32, 30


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


def griffin_lim(mels: "Tensor", mel: Mel, iterations: int = PHASE_STEPS) -> "Tensor":
    """Samples for (frames, bins), by fast Griffin-Lim (Perraudin et al., 2013), on the CPU."""
    import torch
    import torch.nn.functional as F

    magnitudes = mel_to_linear(mels.cpu(), torch.from_numpy(mel.filters))
    frames, window, parts = len(magnitudes), torch.hann_window(mel.fft), -(-mel.fft // mel.hop)

    def overlapped(rows: "Tensor") -> "Tensor":
        """In place of torch.istft, which would build and check its envelope at each iteration."""
        total = torch.zeros(frames + parts - 1, mel.hop)
        for at, part in enumerate(rows.split(mel.hop, 1)):
            total[at : at + frames, : part.shape[1]] += part
        return total.flatten()

    gain = 1 / overlapped(window.square().expand(frames, -1)).clamp(min=0.1)
    phases = torch.rand(magnitudes.shape, generator=torch.Generator().manual_seed(0)) * 2 * np.pi
    spectrum, before = torch.polar(magnitudes, phases), torch.zeros(())
    for _ in range(iterations):
        samples = overlapped(torch.fft.irfft(spectrum, mel.fft).mul_(window)).mul_(gain)
        now = torch.fft.rfft(samples.unfold(0, mel.fft, mel.hop) * window)
        ahead, before = torch.sub(now, before, alpha=MOMENTUM / (1 + MOMENTUM)), now
        scale = ahead.real.square().addcmul_(ahead.imag, ahead.imag).add_(1e-20).rsqrt_()
        spectrum = torch.complex(ahead.real * scale.mul_(magnitudes), ahead.imag * scale)
    samples = overlapped(torch.fft.irfft(spectrum, mel.fft) * window) * gain
    return F.pad(samples, (-(mel.fft // 2), 0))[: (frames - 1) * mel.hop]


def mel_to_linear(mels: "Tensor", filters: "Tensor") -> "Tensor":
    """Magnitudes that have these mels, by multiplicative updates (Lee and Seung, 2001).

    A pseudo-inverse goes negative between harmonics, and cutting that off changes the timbre.
    """
    wanted, spread = mels.exp(), filters.T / filters.sum(1).clamp(min=1e-6)
    magnitudes = (wanted / filters.sum(0)) @ spread
    for _ in range(UNMIXING_STEPS):
        magnitudes = magnitudes * ((wanted / (magnitudes @ filters + 1e-12)) @ spread)
    return magnitudes
