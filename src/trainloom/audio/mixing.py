"""Decoded channels to mono at full scale 1, without cancellation or absurd samples."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from trainloom.audio.formats.base import BadAudio, Block

MAX_AMPLITUDE = 1000  # 60 dB over full scale. Float recorders do peak well over 1.
INT16_SCALE = 32_768
INT16_LEVEL, INT16_FRACTION = 32, 0.01  # so many samples this large mean the scale of int16
# The power of the channels' mean, relative to that of unrelated channels, below which they cancel:
FILE_CANCELLATION, BLOCK_CANCELLATION = 0.25, 0.05
AUDIBLE_POWER = 1e-5  # -50 dBFS
SURVEY_SECONDS, MAX_SURVEY_SECONDS = 60, 600  # of audible sound, and in all
CANCELLATION_NOTE = "its channels are in opposite phase and would cancel, so only one is used."


class Mix(NamedTuple):
    """What is decided once for a file, so that all its blocks and spans are treated alike."""

    scale: float = 1
    channel: int | None = None  # the one to use, if the channels cancel


def survey(blocks: Iterable[Block], is_float: bool) -> Mix:
    """Judges a file by its first minute of sound."""
    powers: list[np.ndarray] = []
    large = nonzero = 0
    seconds = audible_seconds = 0.0
    for samples, rate in blocks:
        if samples.shape[1] == 1 and not is_float:
            break
        seconds += len(samples) / rate
        amplitudes = np.abs(samples)
        if amplitudes.max() <= 2 * INT16_SCALE:  # which NaN is not
            large += int(np.count_nonzero(amplitudes > INT16_LEVEL))
            nonzero += int(np.count_nonzero(amplitudes))
            power = _powers(samples)
            if not powers or len(power) == len(powers[0]):
                powers.append(power * len(samples))
            audible_seconds += len(samples) / rate * (power.max() > AUDIBLE_POWER)
        if audible_seconds >= SURVEY_SECONDS or seconds >= MAX_SURVEY_SECONDS:
            break
    return Mix(
        1 / INT16_SCALE if is_float and large > INT16_FRACTION * nonzero else 1,
        _surviving_channel(np.sum(powers, axis=0), FILE_CANCELLATION) if powers else None,
    )


def to_mono(samples: np.ndarray, mix: Mix, channel: int | None) -> tuple[np.ndarray, bool]:
    """The given channel or else the mean, and whether a channel had to replace the mean."""
    peak = float(np.maximum(samples.max(), -samples.min()))
    if not np.isfinite(peak):
        raise BadAudio("it holds NaN or infinite samples. Export it again.")
    if peak * mix.scale > MAX_AMPLITUDE:
        raise BadAudio(f"it holds a sample of {peak:.3g}, where full scale is 1. Export it again.")
    if mix.scale != 1:
        samples = samples * np.float32(mix.scale)
    channels = samples.shape[1]
    if (channel or 0) >= channels:
        raise BadAudio(f"it has no channel {channel}. Correct the listing.")
    if channel is not None or channels == 1:
        return samples[:, channel or 0], False
    if (channel := mix.channel) is None and (power := _powers(samples)).max() > AUDIBLE_POWER:
        channel = _surviving_channel(power, BLOCK_CANCELLATION)  # in only a part of the file
    if channel is None or channel >= channels:
        return samples.mean(axis=1), False
    return samples[:, channel], True


def _powers(samples: np.ndarray) -> np.ndarray:
    """The variance of each channel, and last that of their mean."""
    channels = np.ascontiguousarray(samples.T)
    return np.append(channels.var(axis=1), channels.mean(axis=0).var()).astype(np.float64)


def _surviving_channel(powers: np.ndarray, threshold: float) -> int | None:
    """If the channels cancel, the first that is nearly as loud as any."""
    channel_powers, mean_power = powers[:-1], powers[-1]
    if mean_power >= threshold * channel_powers.mean() / len(channel_powers):
        return None
    return int(np.argmax(channel_powers >= channel_powers.max() / 4))
