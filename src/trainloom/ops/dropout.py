"""Fast CPU dropout: one random byte per element, where PyTorch draws a whole random number."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, inlined, is_small, kernel, supports_simd
from trainloom.ops.simd import LANES, bytes_at_least, load, splat, store


def apply_dropout(x: Tensor, rate: float) -> Tensor:
    return (
        add_with_dropout(torch.zeros_like(x), x, rate) if rate and x.is_cpu else F.dropout(x, rate)
    )


def add_with_dropout(x: Tensor, update: Tensor, rate: float) -> Tensor:
    """x + dropout(update), for equal shapes. On a CPU the rate is a multiple of 1/256."""
    is_supported = supports_simd(x, x.shape[-1]) and supports_simd(update, x.shape[-1])
    # The mask must not depend on whether gradients are on, or two passes would differ.
    if not is_supported or (is_small(x) and not rate):
        return x + F.dropout(update, rate)
    return _CpuDropout.apply(x.contiguous(), update.contiguous(), *draw_mask(rate))


def draw_mask(rate: float) -> tuple[int, int]:
    """Draw the seed and the byte threshold that `dropout_scales` takes."""
    return int(torch.randint(2**62, ())) if rate else 0, min(round(rate * 256), 255)


class _CpuDropout(torch.autograd.Function):
    """The mask is a function of the seed, so it is never stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, update: Tensor, seed: int, threshold: int) -> Tensor:
        ctx.mask, ctx.dtype = (seed, threshold), update.dtype
        y = torch.empty_like(x)
        _dropout_add(flat(update), seed, threshold, flat(x), flat(y))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None, None]:
        dupdate = dy.new_empty(dy.shape, dtype=ctx.dtype)
        _dropout_add(flat(dy.contiguous()), *ctx.mask, np.empty(0, np.float32), flat(dupdate))
        return dy, dupdate, None, None


@inlined
def _random_word(position: int) -> np.uint64:
    """SplitMix64 (Steele et al., 2014), which can start anywhere in its sequence."""
    z = np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def dropout_scales(seed: int, threshold: int, vector: int) -> Any:
    """The mask's SIMD vector at index `vector`: 0 where dropped, and 1 / (1 - rate) where kept."""
    position = seed + 2 * vector
    kept = bytes_at_least(_random_word(position), _random_word(position + 1), splat(threshold))
    return kept * splat(256 / (256 - threshold))


@kernel
def _dropout_add(
    x: np.ndarray, seed: int, threshold: int, residual: np.ndarray, y: np.ndarray
) -> None:
    """y = dropout(x) + residual, where `residual` may be empty."""
    for task in prange(len(x) // LANES):
        i = np.int64(task) * LANES
        value = load(x, i)
        value = value * dropout_scales(seed, threshold, np.int64(task)) if threshold else value
        store(y, i, value + load(residual, i) if len(residual) else value)
