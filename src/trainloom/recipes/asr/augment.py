"""Augmentation of a clip: first its spectrum, then its standardised (frames, mels) features."""

import functools
from collections.abc import Callable

import numpy as np

from trainloom.audio.features import FFT, FRAMES_PER_SECOND, HOP, MIN_FRAMES, LogMel
from trainloom.audio.noise import coloured_noise
from trainloom.recipes.asr.sections import AugmentConfig

NOISE_GAINS, MIX_GAINS = (1e-5, 1e-3), (0.05, 0.2)
EQUALIZER_BANDS = 5
CUTOUT_SIZE = 8  # frames and mel bins
NOISE_COLUMNS = 64  # further classes reuse these columns of noise, which keeps batches small

Rng = np.random.Generator


def happens(probability: float, rng: Rng) -> bool:
    """True with `probability`. At exactly 0 or 1, no random number is drawn."""
    return probability == 1 or (probability > 0 and rng.random() < probability)


def spectrum_distortion(
    config: AugmentConfig, mel: LogMel, rng: Rng
) -> Callable[[np.ndarray], np.ndarray]:
    """A function that adds noise and a frequency shift to (frames, bins) magnitudes."""
    gain = rng.uniform(*NOISE_GAINS) * happens(config.noise_probability, rng)
    bins = _random_shift(config.frequency_shift, config.frequency_shift_probability, rng)

    def distort(magnitudes: np.ndarray) -> np.ndarray:
        if gain:
            noise = coloured_noise(len(magnitudes) * HOP + FFT, rng)
            magnitudes = magnitudes + gain * np.sqrt(mel.power(noise, 0, len(magnitudes)))
        return shift(magnitudes.T, bins).T

    return distort


def augment(
    x: np.ndarray,
    config: AugmentConfig,
    rng: Rng,
    fits: Callable[[int], bool],
    apply_masks: bool = True,
) -> list[np.ndarray]:
    """One view of the clip, or two that differ only in their masks.

    A time stretch is dropped unless `fits(frames)` says that the transcript still fits.
    """
    if happens(config.cutout_probability, rng):
        x = x.copy()
        for frame, mel in rng.integers(x.shape, size=(config.cutout_holes, 2)) - CUTOUT_SIZE // 2:
            x[max(frame, 0) : frame + CUTOUT_SIZE, max(mel, 0) : mel + CUTOUT_SIZE] = 0
    if rng.random() < config.stretch_probability:
        frames = round(len(x) * rng.uniform(1 - config.stretch, 1 + config.stretch))
        if frames >= MIN_FRAMES and fits(frames):
            x = stretch(x, frames)
    if config.equalize:
        gains = rng.normal(0, config.equalize, EQUALIZER_BANDS).astype(np.float32)
        x = x + gains @ _band_shapes(x.shape[1])
    num_views = 2 if config.consistency else 1
    views = [spec_augment(x.copy(), config, rng) if apply_masks else x for _ in range(num_views)]
    frames = _random_shift(int(config.time_shift * len(x)), config.time_shift_probability, rng)
    return [shift(view, frames) for view in views]


def augment_frozen(
    x: np.ndarray, config: AugmentConfig, rng: Rng, fits: Callable[[int], bool], frame_rate: float
) -> list[np.ndarray]:
    """`augment`, for a frozen encoder's wide float16 features, on which NumPy computes slowly."""
    frames = len(x)
    if happens(config.stretch_probability, rng):
        stretched = max(round(frames * rng.uniform(1 - config.stretch, 1 + config.stretch)), 1)
        frames = stretched if fits(stretched) else frames
    bits = x.view(np.uint16)[np.linspace(0, len(x) - 1, frames).round().astype(np.int64)]
    views = []
    for _ in range(2 if config.consistency else 1):
        kept = np.uint16(0xFFFF) * (rng.random(x.shape[1]) >= config.channel_dropout)
        views.append(spec_augment(bits & kept, config, rng, frame_rate).view(np.float16))
    return views


def mix_in(
    views: list[np.ndarray], other: np.ndarray, config: AugmentConfig, rng: Rng
) -> list[np.ndarray]:
    """Adds another clip's features to each view at a low gain, over the frames they share."""
    background = np.zeros_like(views[0])
    background[: len(other)] = other[: len(background)] * rng.uniform(*MIX_GAINS)
    return [view + background for view in views]


def draft_noise(num_frames: int, num_classes: int, scale: float, rng: Rng) -> np.ndarray:
    """Gumbel noise, under which a frame's argmax is a sample of its distribution."""
    exponentials = rng.standard_exponential(
        (num_frames, min(num_classes, NOISE_COLUMNS)), np.float32
    )
    return -scale * np.log(exponentials + 1e-9)


def spec_augment(
    x: np.ndarray, config: AugmentConfig, rng: Rng, frame_rate: float = FRAMES_PER_SECOND
) -> np.ndarray:
    """SpecAugment, in place."""
    if not happens(config.mask_probability, rng):
        return x
    _mask(x.T, config.frequency_masks, config.frequency_mask_share * x.shape[1], rng)

    # Rounding at random keeps the rate right for clips shorter than the gap between masks.
    extra_masks = int(config.time_masks_per_second * len(x) / frame_rate + rng.random())
    max_frames = config.time_mask_share * len(x)
    if config.time_mask_seconds is not None:
        max_frames = min(max_frames, config.time_mask_seconds * frame_rate)
    _mask(x, config.time_masks + extra_masks, max_frames, rng)
    return x


def stretch(x: np.ndarray, frames: int) -> np.ndarray:
    """Linear interpolation along the first axis, keeping both ends."""
    positions = np.arange(frames) * ((len(x) - 1) / (frames - 1))
    left = np.minimum(positions.astype(np.int64), len(x) - 2)
    before, result = x.take(left, 0), x.take(left + 1, 0)
    result -= before
    result *= (positions - left).astype(np.float32)[:, None]
    result += before
    return result


def shift(x: np.ndarray, offset: int) -> np.ndarray:
    """Shifts along the first axis, filling with zeros."""
    if not offset:
        return x
    result = np.roll(x, offset, 0)
    result[slice(offset) if offset > 0 else slice(offset, None)] = 0
    return result


def _random_shift(max_shift: int, probability: float, rng: Rng) -> int:
    return int(rng.integers(-max_shift, max_shift + 1)) if happens(probability, rng) else 0


@functools.cache
def _band_shapes(mels: int) -> np.ndarray:
    return stretch(np.eye(EQUALIZER_BANDS, dtype=np.float32), mels).T


def _mask(x: np.ndarray, count: int, max_width: float, rng: Rng) -> None:
    for width_draw, start_draw in rng.random((count, 2)).tolist():
        width = int(width_draw * (int(max_width) + 1))
        start = int(start_draw * (len(x) - width + 1))
        x[start : start + width] = 0
