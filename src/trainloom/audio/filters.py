"""Triangular mel filters, in the three conventions that published models use."""

import functools
from typing import Literal

import numpy as np

_SLANEY_SLOPE = 27 / np.log(6.4)


@functools.cache
def mel_filters(
    convention: Literal["slaney", "htk", "kaldi"], mels: int, rate: int, fft: int
) -> np.ndarray:
    """The (FFT bins, mels) filter bank, up to the Nyquist frequency.

    Slaney's filters have unit area, and the others a peak of 1. Kaldi's start at 20 Hz, and their
    sides are linear in mels and not in Hz.
    """
    bins = np.linspace(0, rate / 2, fft // 2 + 1)[:, None]
    if convention == "slaney":
        points = np.linspace(0, 15 + _SLANEY_SLOPE * np.log(rate / 2 / 1000), mels + 2)
        points = np.where(
            points < 15, points * 200 / 3, 1000 * np.exp((points - 15) / _SLANEY_SLOPE)
        )
    elif convention == "htk":
        points = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), mels + 2))
    else:
        bins = np.log1p(bins / 700)
        points = np.linspace(np.log1p(20 / 700), bins[-1, 0], mels + 2)
    low, peak, high = points[:-2], points[1:-1], points[2:]
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(0)
    return (triangles * 2 / (high - low) if convention == "slaney" else triangles).astype(
        np.float32
    )
