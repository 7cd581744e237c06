"""Time stretch, equalising and SpecAugment, on one clip's standardised (frames, mels) features."""

import functools
from collections.abc import Callable

import numpy as np

from trainloom.audio.features import FEWEST_FRAMES, FRAMES_PER_SECOND
from trainloom.recipes.asr.config import AugmentConfig

EQUALIZER_BANDS = 5
NOISE_COLUMNS = 64  # classes beyond these share their noise, which keeps batches small


def augment(
    x: np.ndarray, config: AugmentConfig, rng: np.random.Generator, fits: Callable[[int], bool]
) -> list[np.ndarray]:
    """One view of the clip, or two that differ only in their masks.

    A stretch is dropped unless the label `fits` its number of frames.
    """
    if rng.random() < config.stretch_probability:
        frames = round(len(x) * rng.uniform(1 - config.stretch, 1 + config.stretch))
        if frames >= FEWEST_FRAMES and fits(frames):
            x = stretch(x, frames)
    if config.equalize:
        gains = rng.normal(0, config.equalize, EQUALIZER_BANDS).astype(np.float32)
        x = x + gains @ _band_shapes(x.shape[1])
    return [_spec_augment(x.copy(), config, rng) for _ in range(2 if config.consistency else 1)]


def draft_noise(outputs: int, classes: int, scale: float, rng: np.random.Generator) -> np.ndarray:
    """Gumbel noise, under which a frame's likeliest class is a sample of its distribution."""
    waits = rng.standard_exponential((outputs, min(classes, NOISE_COLUMNS)), np.float32)
    return -scale * np.log(waits + 1e-9)


@functools.cache
def _band_shapes(mels: int) -> np.ndarray:
    return stretch(np.eye(EQUALIZER_BANDS, dtype=np.float32), mels).T


def _spec_augment(x: np.ndarray, config: AugmentConfig, rng: np.random.Generator) -> np.ndarray:
    _mask(x.T, config.frequency_masks, config.frequency_mask_share * x.shape[1], rng)

    # Rounding at random keeps the rate right for clips shorter than the gap between masks.
    more = int(config.time_masks_per_second * len(x) / FRAMES_PER_SECOND + rng.random())
    longest = config.time_mask_share * len(x)
    if config.time_mask_seconds is not None:
        longest = min(longest, config.time_mask_seconds * FRAMES_PER_SECOND)
    _mask(x, config.time_masks + more, longest, rng)
    return x


def stretch(x: np.ndarray, frames: int) -> np.ndarray:
    """Linear interpolation along the first axis, keeping both ends."""
    where = np.arange(frames) * ((len(x) - 1) / (frames - 1))
    left = np.minimum(where.astype(np.int64), len(x) - 2)
    before = x[left]
    result: np.ndarray = (
        before + (x[left + 1] - before) * (where - left).astype(np.float32)[:, None]
    )
    return result


def _mask(x: np.ndarray, count: int, widest: float, rng: np.random.Generator) -> None:
    for size, place in rng.random((count, 2)).tolist():
        width = int(size * (int(widest) + 1))
        start = int(place * (len(x) - width + 1))
        x[start : start + width] = 0
