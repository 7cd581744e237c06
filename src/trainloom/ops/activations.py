"""Activations of a matrix product's result, each as the fastest form for the device."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, inlined, is_small, kernel, supports_simd
from trainloom.ops.rows import RowKernels, empty_as
from trainloom.ops.simd import LANES, by_sign, decay, fma, load, sigmoid, splat, store

Array = np.ndarray
# The normal distribution's tail within 7.5e-8: formula 26.2.17 of Abramowitz and Stegun.
_SLOPE, _TERMS = 0.2316419, (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
_PEAK = 1 / math.sqrt(2 * math.pi)
_LINEAR = math.sqrt(8 / math.pi)  # the tanh form is x * sigmoid(_LINEAR * x + _CUBIC * x^3)
_CUBIC = 0.044715 * _LINEAR


def gelu(x: Tensor, gated: bool = False) -> Tensor:
    """The exact GELU of (rows, channels). If `gated`, that of the first half times the second."""
    if supports_simd(x, x.shape[1] // (1 + gated)):
        return _CpuGelu.apply(x.contiguous(), gated)
    return gelu_reference(x, gated)


def gelu_reference(x: Tensor, gated: bool = False) -> Tensor:
    if not gated:
        return F.gelu(x)
    gates, values = x.chunk(2, 1)
    return F.gelu(gates) * values


def tanh_gelu_gate(gates: Tensor, values: Tensor) -> Tensor:
    if (
        supports_simd(gates, gates.shape[-1])
        and gates.dtype == values.dtype
        and not is_small(gates)
    ):
        return _GATE([gates, values], [empty_as(gates)])[0]
    return tanh_gelu_gate_reference(gates, values)


def tanh_gelu_gate_reference(gates: Tensor, values: Tensor) -> Tensor:
    return F.gelu(gates, approximate="tanh") * values


def relu_square(x: Tensor) -> Tensor:
    if supports_simd(x, x.shape[-1]):
        return _SQUARE([x], [empty_as(x)])[0]
    return relu_square_reference(x)


def relu_square_reference(x: Tensor) -> Tensor:
    return x.relu().square()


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


@inlined
def _opening(x: Any) -> Any:
    return sigmoid(x * fma(x * x, splat(_CUBIC), splat(_LINEAR)))


@kernel
def _gate(gates: Array, values: Array, _: Array, width: int, y: Array) -> None:
    for vector in prange(len(y) // LANES):
        at = np.int64(vector) * LANES
        store(y, at, load(gates, at) * _opening(load(gates, at)) * load(values, at))


@kernel
def _gate_backward(
    gates: Array, values: Array, _: Array, width: int,
    dy: Array, dgates: Array, dvalues: Array, sums: Array,
) -> None:  # fmt: skip
    for vector in prange(len(dy) // LANES):
        at = np.int64(vector) * LANES
        x = load(gates, at)
        opening, slope = _opening(x), fma(x * x, splat(3 * _CUBIC), splat(_LINEAR))
        passed = load(dy, at) * opening
        store(dvalues, at, passed * x)
        change = fma(x * (splat(1.0) - opening), slope, splat(1.0))
        store(dgates, at, passed * change * load(values, at))


@kernel
def _square(x: Array, _: Array, width: int, y: Array) -> None:
    for vector in prange(len(y) // LANES):
        at = np.int64(vector) * LANES
        value = load(x, at)
        store(y, at, by_sign(value, splat(0.0), value * value))


@kernel
def _square_backward(x: Array, _: Array, width: int, dy: Array, dx: Array, sums: Array) -> None:
    for vector in prange(len(dy) // LANES):
        at = np.int64(vector) * LANES
        value = load(x, at)
        store(dx, at, by_sign(value, splat(0.0), (value + value) * load(dy, at)))


_GATE, _SQUARE = RowKernels(_gate, _gate_backward), RowKernels(_square, _square_backward)
