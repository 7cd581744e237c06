"""A vocoder that trains in minutes: pulses at the pitch, and noise, each through a learnt filter.

The source gives the harmonics and their phases, so a spectral loss needs no discriminator beside
it. The network corrects the filters that the mels imply. The pulses' filter has minimum phase, as
a vocal tract has, plus a learnt offset.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainloom.audio.mel import Mel
from trainloom.audio.pitch import harmonic_mels, hertz, ripple
from trainloom.models.gated import Stack
from trainloom.models.matmul_stft import MatmulStft
from trainloom.ops.packing import Packing

DEPTH, KERNEL_SIZE = 3, 5
LOSS_WINDOW_SECONDS = 0.008, 0.032, 0.064
COMPRESSION = 0.3  # the power of the magnitudes that the loss compares
MAX_LOG_GAIN = 5


class _Filters(NamedTuple):
    """Each is (frames, mel bins). The gains are logarithms."""

    pulse_gains: Tensor
    noise_gains: Tensor
    phases: Tensor


class SourceFilter(nn.Module):
    def __init__(self, mel: Mel, width: int) -> None:
        super().__init__()
        self.mel, self.stft = mel, MatmulStft(mel.fft, mel.hop)
        self.input = nn.Linear(2 * mel.bins + 2, width)
        self.network = Stack(width, DEPTH, KERNEL_SIZE, 0, 3 * mel.bins)
        filters = torch.from_numpy(mel.filters)
        spread = filters / filters.sum(1, keepdim=True).clamp(min=1e-6)
        spread[0, 0] = spread[-1, -1] = 1
        self.spread = nn.Buffer(spread, persistent=False)  # from mel bins to FFT bins
        self.to_phase = nn.Buffer(_minimum_phase(spread.T).T.contiguous(), persistent=False)
        # The log mels of a source with unit power.
        unit = (filters.sum(0) * math.sqrt(mel.fft * 3 / 8)).log()
        self.unit = nn.Buffer(unit, persistent=False)
        self.harmonics = nn.Buffer(harmonic_mels(mel).clone(), persistent=False)

    def forward(self, mels: Tensor, pitch: Tensor, noise: Tensor) -> Tensor:
        """Log mels, `track_pitch`'s columns and `hop` samples of white noise, to flat samples.

        Inputs are (sequences, frames, channels). The sequences come out as one signal, so they
        overlap near each join.
        """
        source = pulse_train(hertz(pitch[..., 0]), self.mel)
        packing = Packing.of_rows(mels)
        mels, pitch = mels.flatten(0, 1), pitch.flatten(0, 1)
        harmonics, levels, voicing = ripple(self.harmonics, pitch), mels - self.unit, pitch[:, 1:]
        inputs = torch.cat([(levels + 4.7) / 2.5, harmonics, pitch - 1], 1)
        outputs = self.network(packing.apply_framewise(self.input, inputs), packing)[1]
        with torch.autocast(mels.device.type, enabled=False):
            pulse_gains, noise_gains, phases = outputs.chunk(3, 1)
            envelope = levels - 0.7 * harmonics
            filters = _Filters(
                (envelope + pulse_gains - 3 * (1 - voicing)).clamp(max=MAX_LOG_GAIN),
                (envelope + noise_gains - 2 * voicing).clamp(max=MAX_LOG_GAIN),
                phases,
            )
            # ONNX has no complex numbers, and cuFFT would plan again for each length.
            by_fft = mels.is_cpu and not torch.jit.is_tracing()  # type: ignore[attr-defined]
            apply = self._filter_by_fft if by_fft else self._filter_by_products
            return apply(source, noise.flatten(), filters)

    def _filter_by_fft(self, pulses: Tensor, noise: Tensor, filters: _Filters) -> Tensor:
        pulse_gains, noise_gains = ((x @ self.spread.T).exp() for x in filters[:2])
        angles = filters.pulse_gains @ self.to_phase.T + filters.phases @ self.spread.T
        response = torch.complex(pulse_gains * angles.cos(), pulse_gains * angles.sin())
        pulses, noise = (torch.fft.rfft(self.stft.frames(x)) for x in (pulses, noise))
        spectrum = pulses * response + noise * noise_gains
        return self.stft.from_frames(torch.fft.irfft(spectrum, self.mel.fft))

    def _filter_by_products(self, pulses: Tensor, noise: Tensor, filters: _Filters) -> Tensor:
        spread, to_phase = (x[self.stft.bins.flatten()] for x in (self.spread, self.to_phase))
        shape = self.stft.rows, 1, self.stft.bins.shape[2], -1
        pulse_gains, noise_gains = ((spread @ x.T).exp().reshape(shape) for x in filters[:2])
        angles = (to_phase @ filters.pulse_gains.T + spread @ filters.phases.T).reshape(shape)
        real, imaginary = self.stft(pulses).chunk(2, 1)
        cos, sin = angles.cos(), angles.sin()
        turned = torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], 1)
        return self.stft.inverse(turned * pulse_gains + self.stft(noise) * noise_gains)


def pulse_train(frequencies: Tensor, mel: Mel) -> Tensor:
    """Equal harmonics up to Nyquist, with a power of 1: (sequences, frames) to flat samples."""
    cycles = frequencies[..., None] * (mel.hop / mel.sample_rate)  # in a hop
    change = torch.cat([cycles[:, 1:], cycles[:, -1:]], 1) - cycles
    # Whole cycles are dropped before the sum, which float32 could not hold for long.
    steps = _fraction(cycles + change / 2)
    time = torch.arange(mel.hop, device=cycles.device) / mel.hop
    angles = math.pi * _fraction(steps.cumsum(1) - steps + (cycles + change * time / 2) * time)
    angles = angles.abs().clamp(min=1e-6)
    count = (mel.hop / 2 / (cycles + change * time)).floor()
    cosines = ((2 * count + 1) * angles).sin() / (2 * angles.sin()) - 0.5  # Lagrange's identity
    return (cosines * (2 / count).sqrt()).flatten()


def spectral_loss(samples: Tensor, targets: Tensor, rate: int) -> Tensor:
    """Of each row of two (segments, samples) tensors, at several resolutions."""
    total = samples.new_zeros(len(samples))
    for seconds in LOSS_WINDOW_SECONDS:
        size = min(round(seconds * rate), samples.shape[1])
        window = torch.hann_window(size, device=samples.device)
        spectra = (
            torch.fft.rfft(x.unfold(1, size, size // 4) * window) for x in (samples, targets)
        )
        made, real = (
            ((x.real.square() + x.imag.square() + 1e-6).log() * (COMPRESSION / 2)).exp()
            for x in spectra
        )
        total = total + (made - real).square().mean((1, 2))
    return total


def _fraction(x: Tensor) -> Tensor:
    return x - (x + 0.5).floor()


def _minimum_phase(log_magnitudes: Tensor) -> Tensor:
    """By the folded cepstrum. It is linear in its input."""
    cepstra = torch.fft.irfft(log_magnitudes)
    return 2 * torch.fft.rfft(cepstra[:, : cepstra.shape[1] // 2], cepstra.shape[1]).imag
