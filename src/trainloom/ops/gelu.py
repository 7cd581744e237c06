"""The exact GELU of a matrix product's result, alone or as a gate.

x is (rows, channels), and the result is gelu(x). If `gated`, the result has half the
channels: the first half's GELU times the second half.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, inlined, kernel, suits_lanes
from trainloom.ops.lanes import LANES, by_sign, decay, fma, load, splat, store

Array = np.ndarray
# The normal distribution's tail within 7.5e-8: formula 26.2.17 of Abramowitz and Stegun.
_SLOPE, _TERMS = 0.2316419, (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
_PEAK = 1 / math.sqrt(2 * math.pi)


def gelu(x: Tensor, gated: bool = False) -> Tensor:
    """The fastest form for this device."""
    if suits_lanes(x, x.shape[1] // (1 + gated)):
        return _CpuGelu.apply(x.contiguous(), gated)
    return gelu_reference(x, gated)


def gelu_reference(x: Tensor, gated: bool = False) -> Tensor:
    if not gated:
        return F.gelu(x)
    gates, values = x.chunk(2, 1)
    return F.gelu(gates) * values


class _CpuGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gated: bool) -> Tensor:
        ctx.save_for_backward(x)
        y = x.new_empty(len(x), x.shape[1] // (1 + gated))
        _forward(flat(x), x.shape[1], y.shape[1], flat(y))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
        _backward(flat(x), flat(dy.contiguous()), x.shape[1], dy.shape[1], flat(dx))
        return dx, None


@inlined
def _normal(x: Any) -> tuple[Any, Any]:
    """The distribution function and the density."""
    one, density = splat(1.0), decay(x * x * splat(-0.5)) * splat(_PEAK)
    t, tail = one / fma(x, by_sign(x, splat(-_SLOPE), splat(_SLOPE)), one), splat(0.0)
    for term in _TERMS:
        tail = fma(tail, t, splat(term))
    tail = tail * t * density
    return by_sign(x, tail, one - tail), density


@kernel
def _forward(x: Array, inputs: int, width: int, y: Array) -> None:
    for row in prange(len(y) // width):
        for c in range(0, width, LANES):
            at = np.int64(row) * inputs + c
            gate = load(x, at)
            value = load(x, at + width) if inputs > width else splat(1.0)
            store(y, np.int64(row) * width + c, gate * _normal(gate)[0] * value)


@kernel
def _backward(x: Array, dy: Array, inputs: int, width: int, dx: Array) -> None:
    for row in prange(len(dy) // width):
        for c in range(0, width, LANES):
            at = np.int64(row) * inputs + c
            gate = load(x, at)
            (below, density), upstream = _normal(gate), load(dy, np.int64(row) * width + c)
            if inputs > width:
                store(dx, at + width, upstream * gate * below)
                upstream = upstream * load(x, at + width)
            store(dx, at, upstream * fma(gate, density, below))
