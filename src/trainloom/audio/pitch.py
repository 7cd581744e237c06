"""Pitch tracking: SWIPE' scores (Camacho and Harris, 2008) at one window size, then Viterbi.

The track is continuous. Where nothing is voiced it runs straight between its neighbours.
"""

import functools

import numpy as np
import torch
from torch import Tensor

from trainloom.audio.mel import Mel
from trainloom.ops.jit import compiled

MIN_HZ, OCTAVES, STEPS_PER_OCTAVE = 50.0, 4, 64
WINDOW_SECONDS = 0.048
MAX_HARMONIC_HZ = 3000
JUMP_COST = 2.0  # of an octave between frames, in units of one frame's score
VOICED_SCORES = 0.12, 0.24  # between which voicing rises from 0 to 1
TABLE_ROWS = 1024
USUAL_OCTAVES = 1.5  # for a clip with no voiced frame


def track_pitch(samples: Tensor, rate: int, hop: int) -> np.ndarray:
    """(frames, 2) for centred frames: the pitch in octaves above MIN_HZ, and voicing, 0 to 1."""
    size = 2 * round(WINDOW_SECONDS * rate / 2)
    kernels, weights = _kernels(rate, 2 * size)
    window = torch.hann_window(size)
    spectrum = torch.stft(
        samples, 2 * size, hop, size, window, pad_mode="constant", return_complex=True
    )
    loudness = spectrum[: len(weights)].T.abs().sqrt() * weights
    norms = loudness.norm(dim=1, keepdim=True)
    # Hum in a pause is periodic too, so quiet frames count for less.
    scores = (loudness @ kernels / norms.clamp(min=0.15 * norms.max() + 1e-9)).numpy()
    path = _best_path(scores, JUMP_COST / STEPS_PER_OCTAVE).clip(1, scores.shape[1] - 2)
    frames = np.arange(len(path))
    below, best, above = (scores[frames, path + shift] for shift in (-1, 0, 1))
    vertex = (above - below) / (2 * (2 * best - below - above).clip(1e-6))
    octaves = (path + vertex.clip(-1, 1)) / STEPS_PER_OCTAVE
    voicing = np.interp(best, VOICED_SCORES, (0, 1))
    if not (voiced := voicing > 0.5).any():
        return np.stack([np.full(len(path), USUAL_OCTAVES), voicing], 1)
    return np.stack([np.interp(frames, frames[voiced], octaves[voiced]), voicing], 1)


@functools.cache
@torch.inference_mode(False)
def harmonic_mels(mel: Mel) -> Tensor:
    """The ripple that harmonics give to log mels: (TABLE_ROWS, bins), from the lowest pitch up."""
    # On the host, even if a model that is built on the meta device is the first to ask.
    octaves = torch.linspace(0, OCTAVES, TABLE_ROWS, device="cpu")
    spacing = hertz(octaves)[:, None] * mel.fft / mel.sample_rate
    harmonics = torch.arange(mel.fft // 2 + 1, device="cpu") / spacing
    distance = (harmonics - harmonics.round().clamp(min=1)) * spacing  # in FFT bins
    # A Gaussian close to the Hann window's main lobe, scaled to a mean of about 1, above a floor.
    comb = (-distance.square() / 1.4).exp() * spacing / 2.1 + 0.1
    return (comb @ torch.from_numpy(mel.filters / mel.filters.sum(0))).log()


def ripple(table: Tensor, pitch: Tensor) -> Tensor:
    """Each frame's row of `harmonic_mels`, scaled by its voicing."""
    rows = (pitch[:, 0].nan_to_num() / OCTAVES).clamp(0, 1) * (TABLE_ROWS - 1) + 0.5
    return table[rows.long()] * pitch[:, 1:]


def hertz(octaves: Tensor) -> Tensor:
    return MIN_HZ * (octaves.clamp(0, OCTAVES) * np.log(2)).exp()


@functools.cache
@torch.inference_mode(False)
def _kernels(rate: int, fft: int) -> tuple[Tensor, Tensor]:
    """A unit-norm comb for each candidate, (bins, candidates), and the bins' ERB weights.

    Its teeth are at the first and the prime harmonics only, so half the pitch scores poorly.
    """
    hz = np.arange(int(MAX_HARMONIC_HZ * fft / rate))[:, None] * rate / fft
    harmonics = hz / (MIN_HZ * 2 ** (np.arange(OCTAVES * STEPS_PER_OCTAVE) / STEPS_PER_OCTAVE))
    lobes = np.zeros_like(harmonics)
    for number in range(1, int(MAX_HARMONIC_HZ / MIN_HZ)):
        if all(number % factor for factor in range(2, number)):
            distance = np.abs(harmonics - number)
            lobes += np.where(distance < 0.25, 1, 0.5 * (distance < 0.75))
    weights = (hz + 229) ** -0.5
    combs = lobes * np.cos(2 * np.pi * harmonics) * weights / np.sqrt(hz.clip(1))
    combs /= np.linalg.norm(combs.clip(0), axis=0)
    return torch.tensor(combs).float(), torch.tensor(weights[:, 0]).float()


@compiled
def _best_path(scores: np.ndarray, step_cost: float) -> np.ndarray:
    """The cost of a jump is linear, so a sweep in each direction finds every best predecessor."""
    frames, size = scores.shape
    sources = np.empty((frames, size), np.int16)
    total = np.zeros(size)
    for frame in range(frames):
        source = sources[frame]
        source[:] = np.arange(size)
        for i in range(1, size):
            if total[i - 1] - step_cost > total[i]:
                total[i], source[i] = total[i - 1] - step_cost, source[i - 1]
        for i in range(size - 2, -1, -1):
            if total[i + 1] - step_cost > total[i]:
                total[i], source[i] = total[i + 1] - step_cost, source[i + 1]
        total += scores[frame]
    path = np.full(frames, total.argmax())
    for frame in range(frames - 1, 0, -1):
        path[frame - 1] = sources[frame, path[frame]]
    return path
