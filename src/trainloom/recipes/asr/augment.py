"""Augmenting one clip: first its spectrum, then its standardised (frames, mels) features."""

import functools
from collections.abc import Callable

import numpy as np

from trainloom.audio.features import FEWEST_FRAMES, FFT, FRAMES_PER_SECOND, HOP, LogMel
from trainloom.audio.noise import coloured_noise
from trainloom.recipes.asr.config import AugmentConfig

NOISE_GAINS, MIX_GAINS = (1e-5, 1e-3), (0.05, 0.2)
EQUALIZER_BANDS = 5
HOLE = 8  # frames and mel bins
NOISE_COLUMNS = 64  # classes beyond these share their noise, which keeps batches small

Rng = np.random.Generator


def happens(probability: float, rng: Rng) -> bool:
    """A step that is always on or always off draws nothing."""
    return probability == 1 or (probability > 0 and rng.random() < probability)


def distortion(config: AugmentConfig, mel: LogMel, rng: Rng) -> Callable[[np.ndarray], np.ndarray]:
    """Noise and a frequency shift, for (frames, bins) magnitudes."""
    gain = rng.uniform(*NOISE_GAINS) * happens(config.noise_probability, rng)
    bins = _either_way(config.frequency_shift, config.frequency_shift_probability, rng)

    def distort(magnitudes: np.ndarray) -> np.ndarray:
        if gain:
            noise = coloured_noise(len(magnitudes) * HOP + FFT, rng)
            magnitudes = magnitudes + gain * np.sqrt(mel.power(noise, 0, len(magnitudes)))
        return shifted(magnitudes.T, bins).T

    return distort


def augment(
    x: np.ndarray, config: AugmentConfig, rng: Rng, fits: Callable[[int], bool], masks: bool = True
) -> list[np.ndarray]:
    """One view of the clip, or two that differ only in their masks.

    A stretch is dropped unless the label `fits` its number of frames.
    """
    if happens(config.cutout_probability, rng):
        x = x.copy()
        for frame, mel in rng.integers(x.shape, size=(config.cutout_holes, 2)) - HOLE // 2:
            x[max(frame, 0) : frame + HOLE, max(mel, 0) : mel + HOLE] = 0
    if rng.random() < config.stretch_probability:
        frames = round(len(x) * rng.uniform(1 - config.stretch, 1 + config.stretch))
        if frames >= FEWEST_FRAMES and fits(frames):
            x = stretch(x, frames)
    if config.equalize:
        gains = rng.normal(0, config.equalize, EQUALIZER_BANDS).astype(np.float32)
        x = x + gains @ _band_shapes(x.shape[1])
    count = 2 if config.consistency else 1
    views = [masked(x.copy(), config, rng) if masks else x for _ in range(count)]
    frames = _either_way(int(config.time_shift * len(x)), config.time_shift_probability, rng)
    return [shifted(view, frames) for view in views]


def mixed(
    views: list[np.ndarray], other: np.ndarray, config: AugmentConfig, rng: Rng
) -> list[np.ndarray]:
    """With another clip's features added faintly, as far as both last."""
    faint = np.zeros_like(views[0])
    faint[: len(other)] = other[: len(faint)] * rng.uniform(*MIX_GAINS)
    return [view + faint for view in views]


def draft_noise(outputs: int, classes: int, scale: float, rng: Rng) -> np.ndarray:
    """Gumbel noise, under which a frame's likeliest class is a sample of its distribution."""
    waits = rng.standard_exponential((outputs, min(classes, NOISE_COLUMNS)), np.float32)
    return -scale * np.log(waits + 1e-9)


def masked(
    x: np.ndarray, config: AugmentConfig, rng: Rng, per_second: float = FRAMES_PER_SECOND
) -> np.ndarray:
    """SpecAugment, in place."""
    if not happens(config.mask_probability, rng):
        return x
    _mask(x.T, config.frequency_masks, config.frequency_mask_share * x.shape[1], rng)

    # Rounding at random keeps the rate right for clips shorter than the gap between masks.
    more = int(config.time_masks_per_second * len(x) / per_second + rng.random())
    longest = config.time_mask_share * len(x)
    if config.time_mask_seconds is not None:
        longest = min(longest, config.time_mask_seconds * per_second)
    _mask(x, config.time_masks + more, longest, rng)
    return x


def stretch(x: np.ndarray, frames: int) -> np.ndarray:
    """Linear interpolation along the first axis, keeping both ends."""
    where = np.arange(frames) * ((len(x) - 1) / (frames - 1))
    left = np.minimum(where.astype(np.int64), len(x) - 2)
    before, result = x.take(left, 0), x.take(left + 1, 0)
    result -= before
    result *= (where - left).astype(np.float32)[:, None]
    result += before
    return result


def shifted(x: np.ndarray, by: int) -> np.ndarray:
    """Along the first axis. What leaves is lost, and zeros come in."""
    if not by:
        return x
    result = np.roll(x, by, 0)
    result[slice(by) if by > 0 else slice(by, None)] = 0
    return result


def _either_way(most: int, probability: float, rng: Rng) -> int:
    return int(rng.integers(-most, most + 1)) if happens(probability, rng) else 0


@functools.cache
def _band_shapes(mels: int) -> np.ndarray:
    return stretch(np.eye(EQUALIZER_BANDS, dtype=np.float32), mels).T


def _mask(x: np.ndarray, count: int, widest: float, rng: Rng) -> None:
    for size, place in rng.random((count, 2)).tolist():
        width = int(size * (int(widest) + 1))
        start = int(place * (len(x) - width + 1))
        x[start : start + width] = 0
