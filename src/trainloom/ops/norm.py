"""RMS normalisation over the last axis, as input to a matrix product."""

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import autocast_dtype, inlined, is_small, kernel, supports_simd
from trainloom.ops.rows import RowKernels, accumulate, chunk_rows, empty_as
from trainloom.ops.simd import LANES, fma, load, reduce_sum, splat, store

Array = np.ndarray
EPS = 1e-5


def rms_norm(x: Tensor, gain: Tensor | None = None, eps: float = EPS) -> Tensor:
    """RMSNorm with an optional gain. The result has autocast's dtype."""
    if not supports_simd(x, x.shape[-1]) or is_small(x):
        return rms_norm_reference(x, gain, eps)
    return _KERNELS([x], [empty_as(x, autocast_dtype(x))], [] if gain is None else [gain], eps)[0]


def rms_norm_reference(x: Tensor, gain: Tensor | None = None, eps: float = EPS) -> Tensor:
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        x = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()  # ONNX 18 has no RMS norm
        return x if gain is None else x * gain
    return F.rms_norm(x, x.shape[-1:], gain, eps).to(autocast_dtype(x))


@inlined
def _mean_square(x: Array, start: int, width: int) -> float:
    sums = splat(0.0)
    for i in range(start, start + width, LANES):
        sums = fma(load(x, i), load(x, i), sums)
    return reduce_sum(sums) / width


@kernel
def _forward(x: Array, gain: Array, width: int, eps: float, y: Array) -> None:
    for row in prange(len(x) // width):
        start = np.int64(row) * width
        scale = splat(1 / np.sqrt(_mean_square(x, start, width) + eps))
        for c in range(0, width, LANES):
            value = load(x, start + c) * scale
            store(y, start + c, value * load(gain, c) if len(gain) else value)


@kernel
def _backward(
    x: Array, gain: Array, width: int, eps: float, dy: Array, dx: Array, sums: Array
) -> None:
    for chunk in prange(len(sums)):
        partial = sums[chunk]
        for row in chunk_rows(chunk, len(x) // width):
            start, products = row * width, splat(0.0)
            mean_square = _mean_square(x, start, width) + eps
            scale = splat(1 / np.sqrt(mean_square))
            for c in range(0, width, LANES):
                product = load(dy, start + c) * load(x, start + c)
                if len(gain):
                    accumulate(partial, c, product * scale)
                    product = product * load(gain, c)
                products = products + product
            projection = splat(reduce_sum(products) / width / mean_square)
            for c in range(0, width, LANES):
                upstream = load(dy, start + c) * (load(gain, c) if len(gain) else splat(1.0))
                store(dx, start + c, (upstream - load(x, start + c) * projection) * scale)


_KERNELS = RowKernels(_forward, _backward)
