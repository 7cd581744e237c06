"""Dropout that is cheap on a CPU, where PyTorch's draws a whole random number for each element."""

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
    if not (supports_simd(x, x.shape[-1]) and supports_simd(update, x.shape[-1])) or is_small(x):
        return x + F.dropout(update, rate)
    return _CpuDropout.apply(x.contiguous(), update.contiguous(), *draw_mask(rate))


def draw_mask(rate: float) -> tuple[int, int]:
    """The seed and the threshold that `factors` takes."""
    return int(torch.randint(2**62, ())) if rate else 0, min(round(rate * 256), 255)


class _CpuDropout(torch.autograd.Function):
    """The mask is a function of the seed, so it is never stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, update: Tensor, seed: int, threshold: int) -> Tensor:
        ctx.mask, ctx.dtype, y = (seed, threshold), update.dtype, torch.empty_like(x)
        _drop(flat(update), seed, threshold, flat(x), flat(y))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None, None]:
        kept = dy.new_empty(dy.shape, dtype=ctx.dtype)
        _drop(flat(dy.contiguous()), *ctx.mask, np.empty(0, np.float32), flat(kept))
        return dy, kept, None, None


@inlined
def _random_word(position: int) -> np.uint64:
    """SplitMix64 (Steele et al., 2014), which can start anywhere in its sequence."""
    z = np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def factors(seed: int, threshold: int, vector: int) -> Any:
    """For each element of a mask's vector number `vector`: zero, or the scale of those kept."""
    position = seed + 2 * vector
    kept = bytes_at_least(_random_word(position), _random_word(position + 1), splat(threshold))
    return kept * splat(256 / (256 - threshold))


@kernel
def _drop(x: np.ndarray, seed: int, threshold: int, plus: np.ndarray, y: np.ndarray) -> None:
    """y = dropout(x) + plus, where `plus` may be empty."""
    for task in prange(len(x) // LANES):
        at = np.int64(task) * LANES
        value = load(x, at)
        value = value * factors(seed, threshold, np.int64(task)) if threshold else value
        store(y, at, value + load(plus, at) if len(plus) else value)
