"""Pictures as the model gets them. Augmentation runs on the device, a batch at a time."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.ops.jit import autocast_dtype
from trainloom.recipes.pi0.config import AugmentConfig

LUMA = (0.299, 0.587, 0.114)


def draw(config: AugmentConfig, camera: str, rng: np.random.Generator) -> list[float]:
    """An affine map, and three factors on colour. A wrist camera's view is never moved."""
    angle, across, down, *colour = rng.uniform(-1, 1, 6)
    crop, degrees = (0, 0) if "wrist" in camera else (config.crop, config.degrees)
    cos, sin = ((1 - crop) * wave(math.radians(angle * degrees)) for wave in (math.cos, math.sin))
    factors = [1 + most * one for most, one in zip(config.colour, colour, strict=True)]
    return [cos, -sin, crop * across, sin, cos, crop * down, *factors]


def prepared(pictures: Tensor, config: AugmentConfig, draws: Tensor | None) -> Tensor:
    """From bytes to -1 to 1."""
    if draws is None or not len(pictures):  # bf16 holds the difference exactly
        dtype = autocast_dtype(pictures.new_empty(0, dtype=torch.float32))
        return pictures.to(dtype).sub_(127.5).div_(127.5)
    x = pictures.float()
    with torch.autocast(x.device.type, enabled=False):
        if config.crop or config.degrees:
            x = x.permute(0, 3, 1, 2)
            grid = F.affine_grid(draws[:, :6].view(-1, 2, 3), list(x.shape), False)
            x = F.grid_sample(x, grid, align_corners=False).permute(0, 2, 3, 1)
        if any(config.colour):
            brightness, contrast, saturation = draws[:, 6:].T[..., None, None, None]
            x = x * brightness
            grey = sum(share * own for share, own in zip(LUMA, x.split(1, 3), strict=True))
            assert isinstance(grey, Tensor)
            x = grey.lerp(x, saturation)
            x = grey.mean((1, 2), keepdim=True).lerp(x, contrast).clamp_(0, 255)
    return x.div_(127.5).sub_(1)
