"""Coloured noise."""

import functools

import numpy as np

COLOURS = {"white": 0, "pink": -0.5, "violet": 1}  # amplitude goes as frequency to this power
_SAMPLES = 1 << 20  # of each colour, from which stretches are taken


def coloured_noise(samples: int, rng: np.random.Generator) -> np.ndarray:
    """Of a random colour, with a deviation of 0.2."""
    loop = _loop(list(COLOURS)[rng.integers(len(COLOURS))])
    return loop.take(np.arange(samples) + rng.integers(_SAMPLES), mode="wrap")


@functools.cache
def _loop(colour: str) -> np.ndarray:
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(_SAMPLES))
    noise = np.fft.irfft(spectrum * np.arange(1.0, len(spectrum) + 1) ** COLOURS[colour])
    return (noise / noise.std() / 5).clip(-1, 1).astype(np.float32)
