"""The STFT and its inverse as matrix products, for ONNX, which has no complex numbers.

A frame of `fft` = rows × columns samples takes two small products (Cooley and Tukey, 1965), an
eighth of the arithmetic of one large product. Frames are the last axis, so nothing is transposed.
A spectrum is (rows, 2, bins a row, frames), with real and imaginary parts on the second axis, and
bin `k` at row `k % rows`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.mel import GRIFFIN_LIM_ITERATIONS, MIN_ENVELOPE, MOMENTUM


class MatmulStft(nn.Module):
    def __init__(self, fft: int, hop: int) -> None:
        super().__init__()
        self.fft, self.hop, self.hops_per_window = fft, hop, -(-fft // hop)
        self.rows = rows = max(n for n in range(1, math.isqrt(fft) + 1) if fft % n == 0)
        self.columns = columns = fft // rows
        row, column = torch.arange(rows), torch.arange(columns)
        bins = row[:, None] + rows * torch.arange(fft // 2 // rows + 1)
        cos, sin = _roots(row[:, None] * row, rows)
        self.first = _constant(torch.stack([cos, -sin], 1).flatten(0, 1))
        cos, sin = _roots(bins[..., None] * column, fft)
        self.second = _constant(torch.cat([torch.cat([cos, sin], 2), torch.cat([-sin, cos], 2)], 1))
        self.bins = _constant(bins.clamp(max=fft // 2)[:, None])
        # In the inverse, a bin also stands for its mirror image, and the surplus bins for nothing.
        counts = torch.where(2 * bins % fft == 0, 1, 2) * (2 * bins <= fft)
        self.second_inverse = _constant(self.second.mT * counts.repeat(1, 2)[:, None] / fft)
        self.window = _constant(torch.hann_window(fft)[:, None])

    def forward(self, samples: Tensor) -> Tensor:
        """The spectrum of a whole number of hops, with a frame centred on the start of each."""
        return self._analyze(self._padded(samples).reshape(-1, self.hop).T)

    def frames(self, samples: Tensor) -> Tensor:
        """The windowed (frames, fft) that `forward` transforms."""
        return self._padded(samples).unfold(0, self.fft, self.hop) * self.window.T

    def from_frames(self, frames: Tensor) -> Tensor:
        """The inverse of `frames`."""
        hops = self._overlap_add(frames.T.contiguous() * self.window)
        return self._waveform(hops * self._gain(frames[:, 0]))

    def polar(self, magnitudes: Tensor, phases: Tensor) -> Tensor:
        """The spectrum of two (frames, fft // 2 + 1) arrays."""
        angles = phases.T[self.bins]
        return magnitudes.T[self.bins] * torch.cat([angles.cos(), angles.sin()], 1)

    def inverse(self, spectrum: Tensor) -> Tensor:
        """The waveform of centred frames."""
        return self._waveform(self._synthesize(spectrum) * self._gain(spectrum[0, 0, 0]))

    def griffin_lim(
        self, magnitudes: Tensor, phases: Tensor, iterations: int = GRIFFIN_LIM_ITERATIONS
    ) -> Tensor:
        """As `mel.griffin_lim`, from these first phases."""
        spectrum, wanted = self.polar(magnitudes, phases), magnitudes.T[self.bins]
        gain, previous = self._gain(spectrum[0, 0, 0]), torch.zeros(())
        for _ in range(iterations):
            rebuilt = self._analyze(self._synthesize(spectrum) * gain)
            update, previous = rebuilt - previous * (MOMENTUM / (1 + MOMENTUM)), rebuilt
            spectrum = update * (wanted / ((update * update).sum(1, keepdim=True) + 1e-20).sqrt())
        return self.inverse(spectrum)

    def _padded(self, samples: Tensor) -> Tensor:
        extra = (self.hops_per_window - 1) * self.hop
        return F.pad(samples, (self.fft // 2, extra - self.fft // 2))

    def _analyze(self, hops: Tensor) -> Tensor:
        """`hops` is the signal as (hop, frames + hops_per_window - 1)."""
        last = self.hops_per_window - 1
        frames = torch.cat([hops[:, shift : shift - last or None] for shift in range(last + 1)])
        x = self.first @ (frames[: self.fft] * self.window).reshape(self.rows, -1)
        x = self.second @ x.reshape(self.rows, 2 * self.columns, -1)
        return x.reshape(self.rows, 2, self.bins.shape[2], -1)

    def _synthesize(self, spectrum: Tensor) -> Tensor:
        x = self.second_inverse @ spectrum.flatten(1, 2)
        x = self.first.T @ x.reshape(2 * self.rows, -1)
        return self._overlap_add(x.reshape(self.fft, -1) * self.window)

    def _overlap_add(self, frames: Tensor) -> Tensor:
        last = self.hops_per_window - 1
        parts = [
            F.pad(part, (shift, last - shift, 0, self.hop - min(self.hop, self.fft - start)))
            for shift, start in enumerate(range(0, self.fft, self.hop))
            for part in [frames[start : start + self.hop]]
        ]
        return sum(parts[1:], parts[0])

    def _gain(self, one_per_frame: Tensor) -> Tensor:
        squares = self.window.square() * torch.ones_like(one_per_frame)
        return 1 / self._overlap_add(squares).clamp(min=MIN_ENVELOPE)

    def _waveform(self, hops: Tensor) -> Tensor:
        return hops.T.flatten()[self.fft // 2 : self.fft // 2 - self.hops_per_window * self.hop]


def _constant(x: Tensor) -> Tensor:
    return nn.Buffer(x, persistent=False)


def _roots(turns: Tensor, size: int) -> tuple[Tensor, Tensor]:
    angles = (turns % size).double() * (2 * math.pi / size)
    return angles.cos().float(), angles.sin().float()
