"""Coloured noise."""

import functools

import numpy as np

COLOURS = {"white": 0, "pink": -0.5, "violet": 1}  # amplitude goes as frequency to this power
_LOOP_SAMPLES = 1 << 20  # length of the loop that is cached for each colour


def coloured_noise(samples: int, rng: np.random.Generator) -> np.ndarray:
    """Noise of a random colour, with a standard deviation of 0.2."""
    loop = _loop(list(COLOURS)[rng.integers(len(COLOURS))])
    return loop.take(np.arange(samples) + rng.integers(_LOOP_SAMPLES), mode="wrap")


@functools.cache
def _loop(colour: str) -> np.ndarray:
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(_LOOP_SAMPLES))
    noise = np.fft.irfft(spectrum * np.arange(1.0, len(spectrum) + 1) ** COLOURS[colour])
    return (noise / noise.std() / 5).clip(-1, 1).astype(np.float32)
