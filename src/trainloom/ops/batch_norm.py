"""BatchNorm over axis 1, then an optional sum and ReLU, for tensors whose channels lie last."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, kernel, supports_simd
from trainloom.ops.rows import CHUNK, add, rows_of
from trainloom.ops.simd import LANES, by_sign, fma, load, splat, store

Array = np.ndarray


def batch_norm(norm: Any, x: Tensor, plus: Tensor | None = None, relu: bool = True) -> Tensor:
    """`norm` is PyTorch's module. The fastest form for this device."""
    channels, rows = x.shape[1], x.movedim(1, -1)
    if not (
        norm.training
        and supports_simd(x, LANES)
        and rows.is_contiguous()
        and x.numel() > channels
        and x.numel() % math.lcm(channels, LANES) == 0
    ):
        return batch_norm_reference(norm, x, plus, relu)
    added = x.new_empty(0) if plus is None else plus.to(x.dtype).movedim(1, -1).contiguous()
    return _CpuBatchNorm.apply(rows, added, norm.weight, norm.bias, norm, relu).movedim(-1, 1)


def batch_norm_reference(
    norm: Any, x: Tensor, plus: Tensor | None = None, relu: bool = True
) -> Tensor:
    y = norm(x) if plus is None else norm(x) + plus
    return F.relu_(y) if relu else y


def _table(*vectors: Tensor) -> Array:
    """(vectors, width), where each channel repeats until the width is whole lanes."""
    return torch.stack(vectors).float().repeat(1, LANES // math.gcd(len(vectors[0]), LANES)).numpy()


def _sums(x: Tensor, centre: Tensor, dy: Array, y: Array) -> Tensor:
    """For each channel, the means of g and of g * (x - centre). g is dy, or else x - centre."""
    table = _table(centre)[0]
    sums = torch.zeros(-(-x.numel() // (len(table) * CHUNK)), 2, len(table))
    _sum(flat(x), table, dy, y, sums.flatten(1).numpy())
    return sums.sum(0).view(2, -1, len(centre)).sum(1) / x.shape[:-1].numel()


class _CpuBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Any) -> Tensor:
        x, plus, weight, bias, norm, ctx.relu = given
        count, nothing = x.shape[:-1].numel(), flat(x)[:0]
        # Squares about a rough mean lose no digits.
        rough = x.view(count, -1)[:: -(-count // CHUNK)].float().mean(0)
        offset, square = _sums(x, rough, nothing, nothing)
        mean, variance = rough + offset, (square - offset.square()).clamp(min=0)
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked += 1
        inverse, y = (variance + norm.eps).rsqrt(), torch.empty_like(x)
        scale = weight * inverse
        _apply(flat(x), flat(plus), _table(mean, scale, bias), ctx.relu, flat(y))
        ctx.save_for_backward(x, y, mean, inverse, scale)
        ctx.added = len(plus) > 0
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, output, mean, inverse, scale = ctx.saved_tensors
        dy, y = flat(upstream.contiguous()), flat(output)[: None if ctx.relu else 0]
        (level, along), count = _sums(x, mean, dy, y), x.shape[:-1].numel()
        dx, dplus = torch.empty_like(x), x.new_empty(x.shape if ctx.added else 0)
        table = _table(mean, scale, level, along * inverse.square())
        _backward(flat(x), dy, y, table, flat(dx), flat(dplus))
        return dx, dplus if ctx.added else None, along * inverse * count, level * count, None, None


@kernel
def _sum(x: Array, centre: Array, dy: Array, y: Array, sums: Array) -> None:
    width, zero = len(centre), np.float32(0)
    for chunk in prange(len(sums)):
        own = sums[chunk]
        for row in rows_of(chunk, len(x) // width):
            for c in range(0, width, LANES):
                at = row * width + c
                centred = load(x, at) - load(centre, c)
                g = load(dy, at) if len(dy) else centred
                g = by_sign(splat(zero) - load(y, at), g, splat(zero)) if len(y) else g
                add(own, c, g)
                add(own, width + c, g * centred)


@kernel
def _apply(x: Array, plus: Array, table: Array, relu: bool, y: Array) -> None:
    width = table.shape[1]
    for row in prange(len(x) // width):
        for c in range(0, width, LANES):
            at, bias = np.int64(row) * width + c, load(table, 2 * width + c)
            value = fma(load(x, at) - load(table, c), load(table, width + c), bias)
            value = value + load(plus, at) if len(plus) else value
            store(y, at, by_sign(value, splat(0.0), value) if relu else value)


@kernel
def _backward(x: Array, dy: Array, y: Array, table: Array, dx: Array, dplus: Array) -> None:
    width = table.shape[1]
    for row in prange(len(x) // width):
        for c in range(0, width, LANES):
            at = np.int64(row) * width + c
            g, centred = load(dy, at), load(x, at) - load(table, c)
            g = by_sign(splat(0.0) - load(y, at), g, splat(0.0)) if len(y) else g
            explained = fma(centred, load(table, 3 * width + c), load(table, 2 * width + c))
            store(dx, at, (g - explained) * load(table, width + c))
            if len(dplus):
                store(dplus, at, g)
