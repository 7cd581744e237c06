"""PNG images of standardised (frames, bins) mels, and of their alignment with a text."""

import io
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageOps

WIDTH, PANEL_HEIGHT, TITLE_HEIGHT = 1120, 240, 26  # pixels, however short the clip is
DARKEST, BRIGHTEST = -2.5, 2.5  # in standard deviations
BACKGROUND = "#10082a"


def spectrograms(clips: Mapping[str, np.ndarray]) -> bytes:
    """The named spectrograms stacked vertically, on the same scale."""
    return _png({f"Mels of the {name}": _intensities(mels) for name, mels in clips.items()})


def alignment(mels: np.ndarray, durations: np.ndarray) -> bytes:
    """Each frame's token, above the mels."""
    path = np.zeros((len(durations), len(mels)))
    path[np.repeat(np.arange(len(durations)), durations), np.arange(len(mels))] = 1
    title = "Place in the text: it should climb steadily, and rest at pauses"
    return _png({title: path[::-1], "Mels of the recording": _intensities(mels)})


def _intensities(mels: np.ndarray) -> np.ndarray:
    return (np.nan_to_num(mels.astype(float)).T[::-1] - DARKEST) / (BRIGHTEST - DARKEST)


def _png(panels: Mapping[str, np.ndarray]) -> bytes:
    frames, height = max(x.shape[1] for x in panels.values()), TITLE_HEIGHT + PANEL_HEIGHT
    image = Image.new("RGB", (WIDTH, height * len(panels)), BACKGROUND)
    for row, (title, panel) in enumerate(panels.items()):
        grey = Image.fromarray((panel.clip(0, 1) * 255).astype(np.uint8))
        size = max(WIDTH * panel.shape[1] // frames, 1), PANEL_HEIGHT
        grey = grey.resize(size, Image.Resampling.BOX)
        coloured = ImageOps.colorize(grey, BACKGROUND, "#fdf3b0", "#c43c5e")
        image.paste(coloured, (0, row * height + TITLE_HEIGHT))
        ImageDraw.Draw(image).text((6, row * height + 3), title, "white", font_size=16)
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
