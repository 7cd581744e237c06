"""A gated linear unit whose gate first goes through a short depthwise convolution.

x is packed (frames, 2 * channels): gates, then values. weight is (channels, 1, taps), where the
kernel size `taps` is odd. bias is (2, channels).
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
from trainloom.ops.rows import CHUNK, accumulate, chunk_rows
from trainloom.ops.simd import LANES, fma, load, sigmoid, splat, store

Array = np.ndarray


def conv_gate(x: Tensor, weight: Tensor, bias: Tensor, packing: Packing) -> Tensor:
    """silu(conv(gates) + bias[0]) * (values + bias[1]), as (frames, channels)."""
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
        y, convolved = (x.new_empty(len(x), len(weight)) for _ in range(2))
        ctx.layout = packing.sequence_ids.numpy(), packing.offsets, len(weight)
        _forward(flat(x), flat(table), *ctx.layout, flat(convolved), flat(y))
        ctx.save_for_backward(x, table, convolved)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, table, convolved = ctx.saved_tensors
        dx, dconvolved = torch.empty_like(x), torch.empty_like(convolved)
        sums = table.new_zeros(-(-len(x) // CHUNK), table.numel())
        args = flat(x), flat(table), *ctx.layout, flat(convolved), flat(dy.contiguous())
        _backward(*args, flat(dconvolved), flat(dx), sums.numpy())
        dtable = sums.sum(0).view_as(table)
        return dx, dtable[:-2].T[:, None], dtable[-2:], None


@inlined
def _neighbours(t: int, radius: int, sequence_ids: Array, offsets: Array) -> tuple[int, int]:
    return max(t - radius, offsets[sequence_ids[t]]), min(
        t + radius + 1, offsets[sequence_ids[t] + 1]
    )


@kernel
def _forward(
    x: Array,
    table: Array,
    sequence_ids: Array,
    offsets: Array,
    width: int,
    convolved: Array,
    y: Array,
) -> None:
    taps = len(table) // width - 2
    for frame in prange(len(sequence_ids)):
        t = np.int64(frame)
        first, end = _neighbours(t, taps // 2, sequence_ids, offsets)
        for c in range(0, width, LANES):
            gate = load(table, taps * width + c)
            for s in range(first, end):
                tap = load(table, (s - t + taps // 2) * width + c)
                gate = fma(tap, load(x, 2 * s * width + c), gate)
            value = load(x, (2 * t + 1) * width + c) + load(table, (taps + 1) * width + c)
            store(convolved, t * width + c, gate)
            store(y, t * width + c, gate * sigmoid(gate) * value)


@kernel
def _backward(
    x: Array,
    table: Array,
    sequence_ids: Array,
    offsets: Array,
    width: int,
    convolved: Array,
    dy: Array,
    dconvolved: Array,
    dx: Array,
    sums: Array,
) -> None:
    frames, taps = len(sequence_ids), len(table) // width - 2
    for chunk in prange(len(sums)):
        partial = sums[chunk]
        for t in chunk_rows(chunk, frames):
            for c in range(0, width, LANES):
                gate, upstream = load(convolved, t * width + c), load(dy, t * width + c)
                value = load(x, (2 * t + 1) * width + c) + load(table, (taps + 1) * width + c)
                sig = sigmoid(gate)
                dvalue = upstream * gate * sig
                dgate = value * fma(dvalue, splat(1.0) - sig, upstream * sig)
                store(dconvolved, t * width + c, dgate)
                store(dx, (2 * t + 1) * width + c, dvalue)
                accumulate(partial, taps * width + c, dgate)
                accumulate(partial, (taps + 1) * width + c, dvalue)
    for chunk in prange(len(sums)):
        partial = sums[chunk]
        for t in chunk_rows(chunk, frames):
            first, end = _neighbours(t, taps // 2, sequence_ids, offsets)
            for c in range(0, width, LANES):
                gate_input, dinput = load(x, 2 * t * width + c), splat(0.0)
                for s in range(first, end):
                    tap, dconv = (t - s + taps // 2) * width + c, load(dconvolved, s * width + c)
                    dinput = fma(load(table, tap), dconv, dinput)
                    accumulate(partial, tap, gate_input * dconv)
                store(dx, 2 * t * width + c, dinput)
