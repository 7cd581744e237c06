"""Depth maps as grey pictures."""

import numpy as np

NEAR_MM, FAR_MM = 50, 65_535


def depth_to_rgb(depth: np.ndarray) -> np.ndarray:
    """(height, width) of whole millimetres or of float metres, to uint8 (height, width, 3).

    The scale is fixed, so a distance looks the same in every frame. It is logarithmic, so what is
    within an arm's reach gets most of the shades. Black is no reading.
    """
    millimetres = np.nan_to_num(depth, posinf=0) * (1000.0 if depth.dtype.kind == "f" else 1.0)
    shades = np.log1p(millimetres.clip(0, FAR_MM) / NEAR_MM) / np.log1p(FAR_MM / NEAR_MM)
    return np.repeat((255 * shades).round().astype(np.uint8)[..., None], 3, 2)
