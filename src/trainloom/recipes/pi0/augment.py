"""Image preprocessing. Augmentation runs on the device, a batch at a time."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.ops.jit import autocast_dtype
from trainloom.recipes.pi0.config import AugmentConfig

LUMA = (0.299, 0.587, 0.114)  # weights of red, green and blue in grey


def sample_params(config: AugmentConfig, camera: str, rng: np.random.Generator) -> list[float]:
    """Samples a 2x3 affine matrix (the identity for a wrist camera) and three colour factors."""
    angle, shift_x, shift_y, *colour = rng.uniform(-1, 1, 6)
    crop, degrees = (0, 0) if "wrist" in camera else (config.crop, config.degrees)
    reach = 0 if "wrist" in camera else crop + 2 * config.shift  # the side runs from -1 to 1
    cos, sin = ((1 - crop) * trig(math.radians(angle * degrees)) for trig in (math.cos, math.sin))
    factors = [1 + limit * sample for limit, sample in zip(config.colour, colour, strict=True)]
    return [cos, -sin, reach * shift_x, sin, cos, reach * shift_y, *factors]


def preprocess(images: Tensor, config: AugmentConfig, params: Tensor | None) -> Tensor:
    """Scales uint8 [images, height, width, 3] to [-1, 1], and augments by `params` [images, 9]."""
    if params is None or not len(images):  # bf16 holds the difference exactly
        dtype = autocast_dtype(images.new_empty(0, dtype=torch.float32))
        return images.to(dtype).sub_(127.5).div_(127.5)
    x = images.float()
    with torch.autocast(x.device.type, enabled=False):
        if config.crop or config.degrees or config.shift:
            x = x.permute(0, 3, 1, 2)
            grid = F.affine_grid(params[:, :6].view(-1, 2, 3), list(x.shape), False)
            padding = "border" if config.shift else "zeros"
            x = F.grid_sample(x, grid, padding_mode=padding, align_corners=False).permute(
                0, 2, 3, 1
            )
        if any(config.colour):
            brightness, contrast, saturation = params[:, 6:].T[..., None, None, None]
            x = x * brightness
            grey = sum(
                weight * channel for weight, channel in zip(LUMA, x.split(1, 3), strict=True)
            )
            assert isinstance(grey, Tensor)
            x = grey.lerp(x, saturation)
            x = grey.mean((1, 2), keepdim=True).lerp(x, contrast).clamp_(0, 255)
    return x.div_(127.5).sub_(1)
