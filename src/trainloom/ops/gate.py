"""A gated linear unit whose gate first passes a short depthwise convolution.

x is packed (frames, 2 * channels): gates, then values. weight is (channels, 1, taps), with an odd
`taps`. bias is (2, channels). The result is silu(conv(gates) + bias[0]) * (values + bias[1]).
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.depthwise import depthwise_portable
from trainloom.ops.jit import flat, inlined, kernel, supports_simd
from trainloom.ops.packing import Packing
from trainloom.ops.rows import CHUNK, add, rows_of
from trainloom.ops.simd import LANES, fma, load, sigmoid, splat, store

Array = np.ndarray


def conv_gate(x: Tensor, weight: Tensor, bias: Tensor, packing: Packing) -> Tensor:
    """The fastest form for this device."""
    if supports_simd(x, len(weight)):
        return _CpuGate.apply(x.contiguous(), weight, bias, packing)
    return conv_gate_reference(x, weight, bias, packing)


def conv_gate_reference(x: Tensor, weight: Tensor, bias: Tensor, packing: Packing) -> Tensor:
    (gates, values), bias = x.chunk(2, 1), bias.to(x.dtype)
    return F.silu(depthwise_portable(gates, weight, packing) + bias[0]) * (values + bias[1])


class _CpuGate(torch.autograd.Function):
    """The kernels take one table, (taps + 2, channels), of the taps and then the two biases."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, packing: Packing) -> Tensor:
        table = torch.cat([weight[:, 0].T, bias]).float()
        y, mixed = (x.new_empty(len(x), len(weight)) for _ in range(2))
        ctx.layout = packing.owner.numpy(), packing.offsets, len(weight)
        _forward(flat(x), flat(table), *ctx.layout, flat(mixed), flat(y))
        ctx.save_for_backward(x, table, mixed)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, table, mixed = ctx.saved_tensors
        dx, dmixed = torch.empty_like(x), torch.empty_like(mixed)
        sums = table.new_zeros(-(-len(x) // CHUNK), table.numel())
        given = flat(x), flat(table), *ctx.layout, flat(mixed), flat(dy.contiguous())
        _backward(*given, flat(dmixed), flat(dx), sums.numpy())
        dtable = sums.sum(0).view_as(table)
        return dx, dtable[:-2].T[:, None], dtable[-2:], None


@inlined
def _neighbours(t: int, reach: int, owner: Array, offsets: Array) -> tuple[int, int]:
    return max(t - reach, offsets[owner[t]]), min(t + reach + 1, offsets[owner[t] + 1])


@kernel
def _forward(
    x: Array, table: Array, owner: Array, offsets: Array, width: int, mixed: Array, y: Array
) -> None:
    taps = len(table) // width - 2
    for frame in prange(len(owner)):
        t = np.int64(frame)
        first, end = _neighbours(t, taps // 2, owner, offsets)
        for c in range(0, width, LANES):
            gate = load(table, taps * width + c)
            for s in range(first, end):
                tap = load(table, (s - t + taps // 2) * width + c)
                gate = fma(tap, load(x, 2 * s * width + c), gate)
            value = load(x, (2 * t + 1) * width + c) + load(table, (taps + 1) * width + c)
            store(mixed, t * width + c, gate)
            store(y, t * width + c, gate * sigmoid(gate) * value)


@kernel
def _backward(
    x: Array,
    table: Array,
    owner: Array,
    offsets: Array,
    width: int,
    mixed: Array,
    dy: Array,
    dmixed: Array,
    dx: Array,
    sums: Array,
) -> None:
    frames, taps = len(owner), len(table) // width - 2
    for chunk in prange(len(sums)):
        own = sums[chunk]
        for t in rows_of(chunk, frames):
            for c in range(0, width, LANES):
                gate, upstream = load(mixed, t * width + c), load(dy, t * width + c)
                value = load(x, (2 * t + 1) * width + c) + load(table, (taps + 1) * width + c)
                opening = sigmoid(gate)
                dvalue = upstream * gate * opening
                dgate = value * fma(dvalue, splat(1.0) - opening, upstream * opening)
                store(dmixed, t * width + c, dgate)
                store(dx, (2 * t + 1) * width + c, dvalue)
                add(own, taps * width + c, dgate)
                add(own, (taps + 1) * width + c, dvalue)
    for chunk in prange(len(sums)):
        own = sums[chunk]
        for t in rows_of(chunk, frames):
            first, end = _neighbours(t, taps // 2, owner, offsets)
            for c in range(0, width, LANES):
                heard, spread = load(x, 2 * t * width + c), splat(0.0)
                for s in range(first, end):
                    at, later = (t - s + taps // 2) * width + c, load(dmixed, s * width + c)
                    spread = fma(load(table, at), later, spread)
                    add(own, at, heard * later)
                store(dx, 2 * t * width + c, spread)
