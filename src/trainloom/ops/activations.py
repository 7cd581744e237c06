"""GELU, GeGLU and squared ReLU, with fused CPU kernels."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, inlined, is_small, kernel, supports_simd
from trainloom.ops.rows import RowKernels, empty_as
from trainloom.ops.simd import (
    LANES,
    exp_nonpositive,
    fma,
    load,
    sigmoid,
    splat,
    store,
    where_negative,
)

Array = np.ndarray
# The normal distribution's tail within 7.5e-8: formula 26.2.17 of Abramowitz and Stegun.
_TAIL_SLOPE = 0.2316419
_TAIL_TERMS = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
_DENSITY_PEAK = 1 / math.sqrt(2 * math.pi)
_LINEAR = math.sqrt(8 / math.pi)  # the tanh form is x * sigmoid(_LINEAR * x + _CUBIC * x^3)
_CUBIC = 0.044715 * _LINEAR


def gelu(x: Tensor, gated: bool = False) -> Tensor:
    """Exact GELU of (rows, channels). If `gated`, GeGLU: gelu(first half) * second half."""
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
        _gelu(flat(x), x.shape[1], y.shape[1], flat(y))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
        _gelu_backward(flat(x), flat(dy.contiguous()), x.shape[1], dy.shape[1], flat(dx))
        return dx, None


@inlined
def _normal_cdf_pdf(x: Any) -> tuple[Any, Any]:
    """The standard normal distribution's CDF and density at `x`."""
    ones, density = splat(1.0), exp_nonpositive(x * x * splat(-0.5)) * splat(_DENSITY_PEAK)
    t = ones / fma(x, where_negative(x, splat(-_TAIL_SLOPE), splat(_TAIL_SLOPE)), ones)
    tail = splat(0.0)
    for term in _TAIL_TERMS:
        tail = fma(tail, t, splat(term))
    tail = tail * t * density
    return where_negative(x, tail, ones - tail), density


@kernel
def _gelu(x: Array, in_width: int, width: int, y: Array) -> None:
    for row in prange(len(y) // width):
        for c in range(0, width, LANES):
            i = np.int64(row) * in_width + c
            gate = load(x, i)
            value = load(x, i + width) if in_width > width else splat(1.0)
            store(y, np.int64(row) * width + c, gate * _normal_cdf_pdf(gate)[0] * value)


@kernel
def _gelu_backward(x: Array, dy: Array, in_width: int, width: int, dx: Array) -> None:
    for row in prange(len(dy) // width):
        for c in range(0, width, LANES):
            i = np.int64(row) * in_width + c
            gate = load(x, i)
            (cdf, density), upstream = _normal_cdf_pdf(gate), load(dy, np.int64(row) * width + c)
            if in_width > width:
                store(dx, i + width, upstream * gate * cdf)
                upstream = upstream * load(x, i + width)
            store(dx, i, upstream * fma(gate, density, cdf))


@inlined
def _tanh_cdf(x: Any) -> Any:
    """The normal CDF as the tanh form of GELU approximates it."""
    return sigmoid(x * fma(x * x, splat(_CUBIC), splat(_LINEAR)))


@kernel
def _gate(gates: Array, values: Array, _: Array, width: int, y: Array) -> None:
    for vector in prange(len(y) // LANES):
        i = np.int64(vector) * LANES
        store(y, i, load(gates, i) * _tanh_cdf(load(gates, i)) * load(values, i))


@kernel
def _gate_backward(
    gates: Array, values: Array, _: Array, width: int,
    dy: Array, dgates: Array, dvalues: Array, sums: Array,
) -> None:  # fmt: skip
    for vector in prange(len(dy) // LANES):
        i = np.int64(vector) * LANES
        x = load(gates, i)
        cdf, slope = _tanh_cdf(x), fma(x * x, splat(3 * _CUBIC), splat(_LINEAR))
        dy_cdf = load(dy, i) * cdf
        store(dvalues, i, dy_cdf * x)
        correction = fma(x * (splat(1.0) - cdf), slope, splat(1.0))
        store(dgates, i, dy_cdf * correction * load(values, i))


@kernel
def _square(x: Array, _: Array, width: int, y: Array) -> None:
    for vector in prange(len(y) // LANES):
        i = np.int64(vector) * LANES
        value = load(x, i)
        store(y, i, where_negative(value, splat(0.0), value * value))


@kernel
def _square_backward(x: Array, _: Array, width: int, dy: Array, dx: Array, sums: Array) -> None:
    for vector in prange(len(dy) // LANES):
        i = np.int64(vector) * LANES
        value = load(x, i)
        store(dx, i, where_negative(value, splat(0.0), (value + value) * load(dy, i)))


_GATE, _SQUARE = RowKernels(_gate, _gate_backward), RowKernels(_square, _square_backward)
