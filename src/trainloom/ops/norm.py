"""RMS normalisation of (frames, channels) without a gain, as input to a matrix product."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import autocast_dtype, flat, inlined, kernel, suits_lanes
from trainloom.ops.lanes import LANES, fma, load, splat, store, total

Array = np.ndarray
EPS = 1e-5


def rms_norm(x: Tensor) -> Tensor:
    """The fastest form for this device."""
    return _CpuNorm.apply(x.contiguous()) if suits_lanes(x, x.shape[1]) else rms_norm_reference(x)


def rms_norm_reference(x: Tensor) -> Tensor:
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        return x * (x.square().mean(1, keepdim=True) + EPS).rsqrt()  # ONNX 18 has no RMS norm
    return F.rms_norm(x, x.shape[1:], eps=EPS).to(autocast_dtype(x))


class _CpuNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        y = torch.empty_like(x, dtype=autocast_dtype(x))
        _forward(flat(x), x.shape[1], flat(y))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
        _backward(flat(x), flat(dy.contiguous()), x.shape[1], flat(dx))
        return dx


@inlined
def _mean_product(a: Array, b: Array, row: int, channels: int) -> float:
    sums = splat(0.0)
    for at in range(row, row + channels, LANES):
        sums = fma(load(a, at), load(b, at), sums)
    return total(sums) / channels


@kernel
def _forward(x: Array, channels: int, y: Array) -> None:
    for frame in prange(len(x) // channels):
        row = np.int64(frame) * channels
        scale = 1 / np.sqrt(_mean_product(x, x, row, channels) + EPS)
        for at in range(row, row + channels, LANES):
            store(y, at, load(x, at) * splat(scale))


@kernel
def _backward(x: Array, dy: Array, channels: int, dx: Array) -> None:
    for frame in prange(len(x) // channels):
        row = np.int64(frame) * channels
        square = _mean_product(x, x, row, channels) + EPS
        along, scale = _mean_product(x, dy, row, channels) / square, 1 / np.sqrt(square)
        for at in range(row, row + channels, LANES):
            store(dx, at, (load(dy, at) - load(x, at) * splat(along)) * splat(scale))
