"""BatchNorm over axis 1 fused with an optional residual and ReLU, for channels-last tensors."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, kernel, supports_simd
from trainloom.ops.rows import CHUNK, accumulate, chunk_rows
from trainloom.ops.simd import LANES, fma, load, splat, store, where_negative

Array = np.ndarray


def batch_norm(norm: Any, x: Tensor, residual: Tensor | None = None, relu: bool = True) -> Tensor:
    """relu(norm(x) + residual), where `norm` is a PyTorch BatchNorm module."""
    channels, rows = x.shape[1], x.movedim(1, -1)
    if not (
        norm.training
        and supports_simd(x, LANES)
        and rows.is_contiguous()
        and x.numel() > channels
        and x.numel() % math.lcm(channels, LANES) == 0
    ):
        return batch_norm_reference(norm, x, residual, relu)
    residual_rows = (
        x.new_empty(0) if residual is None else residual.to(x.dtype).movedim(1, -1).contiguous()
    )
    y = _CpuBatchNorm.apply(rows, residual_rows, norm.weight, norm.bias, norm, relu)
    return y.movedim(-1, 1)


def batch_norm_reference(
    norm: Any, x: Tensor, residual: Tensor | None = None, relu: bool = True
) -> Tensor:
    y = norm(x) if residual is None else norm(x) + residual
    return F.relu_(y) if relu else y


def _channel_table(*vectors: Tensor) -> Array:
    """Stack per-channel vectors as (vectors, width), tiled until the width is a LANES multiple."""
    return torch.stack(vectors).float().repeat(1, LANES // math.gcd(len(vectors[0]), LANES)).numpy()


def _channel_means(x: Tensor, centre: Tensor, dy: Array, y: Array) -> Tensor:
    """For each channel, the means of g and of g * (x - centre). g is dy, or else x - centre."""
    table = _channel_table(centre)[0]
    sums = torch.zeros(-(-x.numel() // (len(table) * CHUNK)), 2, len(table))
    _partial_sums(flat(x), table, dy, y, sums.flatten(1).numpy())
    return sums.sum(0).view(2, -1, len(centre)).sum(1) / x.shape[:-1].numel()


class _CpuBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        x, residual, weight, bias, norm, ctx.relu = args
        count, empty = x.shape[:-1].numel(), flat(x)[:0]
        # Centring on a rough mean first avoids cancellation in the variance.
        rough_mean = x.view(count, -1)[:: -(-count // CHUNK)].float().mean(0)
        offset, mean_square = _channel_means(x, rough_mean, empty, empty)
        mean, variance = rough_mean + offset, (mean_square - offset.square()).clamp(min=0)
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked += 1
        inv_std, y = (variance + norm.eps).rsqrt(), torch.empty_like(x)
        scale = weight * inv_std
        _forward(flat(x), flat(residual), _channel_table(mean, scale, bias), ctx.relu, flat(y))
        ctx.save_for_backward(x, y, mean, inv_std, scale)
        ctx.has_residual = len(residual) > 0
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, output, mean, inv_std, scale = ctx.saved_tensors
        dy, y = flat(upstream.contiguous()), flat(output)[: None if ctx.relu else 0]
        (mean_dy, mean_dy_centred), count = _channel_means(x, mean, dy, y), x.shape[:-1].numel()
        dx, dresidual = torch.empty_like(x), x.new_empty(x.shape if ctx.has_residual else 0)
        table = _channel_table(mean, scale, mean_dy, mean_dy_centred * inv_std.square())
        _backward(flat(x), dy, y, table, flat(dx), flat(dresidual))
        return (
            dx,
            dresidual if ctx.has_residual else None,
            mean_dy_centred * inv_std * count,
            mean_dy * count,
            None,
            None,
        )


@kernel
def _partial_sums(x: Array, centre: Array, dy: Array, y: Array, sums: Array) -> None:
    width, zero = len(centre), np.float32(0)
    for chunk in prange(len(sums)):
        partial = sums[chunk]
        for row in chunk_rows(chunk, len(x) // width):
            for c in range(0, width, LANES):
                i = row * width + c
                centred = load(x, i) - load(centre, c)
                g = load(dy, i) if len(dy) else centred
                g = where_negative(splat(zero) - load(y, i), g, splat(zero)) if len(y) else g
                accumulate(partial, c, g)
                accumulate(partial, width + c, g * centred)


@kernel
def _forward(x: Array, residual: Array, table: Array, relu: bool, y: Array) -> None:
    width = table.shape[1]
    for row in prange(len(x) // width):
        for c in range(0, width, LANES):
            i, bias = np.int64(row) * width + c, load(table, 2 * width + c)
            value = fma(load(x, i) - load(table, c), load(table, width + c), bias)
            value = value + load(residual, i) if len(residual) else value
            store(y, i, where_negative(value, splat(0.0), value) if relu else value)


@kernel
def _backward(x: Array, dy: Array, y: Array, table: Array, dx: Array, dresidual: Array) -> None:
    width = table.shape[1]
    for row in prange(len(x) // width):
        for c in range(0, width, LANES):
            i = np.int64(row) * width + c
            g, centred = load(dy, i), load(x, i) - load(table, c)
            g = where_negative(splat(0.0) - load(y, i), g, splat(0.0)) if len(y) else g
            projection = fma(centred, load(table, 3 * width + c), load(table, 2 * width + c))
            store(dx, i, (g - projection) * load(table, width + c))
            if len(dresidual):
                store(dresidual, i, g)
