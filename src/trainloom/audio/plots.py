"""PNG images of standardised (frames, bins) mels, and of their alignment with a text."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

ZOOM, GAP = 2, 4
DARKEST, BRIGHTEST = -2.5, 2.5  # in standard deviations


def spectrograms(clips: Sequence[np.ndarray]) -> bytes:
    """The spectrograms stacked vertically, on the same scale."""
    return _png(list(map(_intensities, clips)))


def alignment(mels: np.ndarray, durations: np.ndarray) -> bytes:
    """Each frame's token, above the mels. A good alignment climbs steadily, and rests at pauses."""
    path = np.zeros((len(durations), len(mels)))
    path[np.repeat(np.arange(len(durations)), durations), np.arange(len(mels))] = 1
    return _png([path[::-1], _intensities(mels)])


def _intensities(mels: np.ndarray) -> np.ndarray:
    return (np.nan_to_num(mels.astype(float)).T[::-1] - DARKEST) / (BRIGHTEST - DARKEST)


def _png(panels: Sequence[np.ndarray]) -> bytes:
    width = max(panel.shape[1] for panel in panels)
    rows = [np.pad(panel, ((0, GAP), (0, width - panel.shape[1]))) for panel in panels]
    grey = Image.fromarray((np.concatenate(rows)[:-GAP].clip(0, 1) * 255).astype(np.uint8))
    coloured = ImageOps.colorize(grey, "#10082a", "#fdf3b0", "#c43c5e")
    ImageOps.scale(coloured, ZOOM, Image.Resampling.NEAREST).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
