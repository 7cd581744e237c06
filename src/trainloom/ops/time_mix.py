"""The fused parts of RWKV-7's time mix before and after WKV7. All tensors are (tokens, width)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import inlined, kernel, supports_simd
from trainloom.ops.rows import RowKernels, accumulate, chunk_rows, empty_as
from trainloom.ops.simd import LANES, fma, load, reduce_sum, sigmoid, splat, store

Array = np.ndarray
Tensors = Sequence[Tensor]
HEAD_DIM = 64  # channels, as in every published RWKV-7
MAX_LOG_DECAY = math.exp(-0.5)
HEAD_NORM_EPS = 64e-5
MIN_SQUARED_NORM = 1e-24


def wkv_inputs(inputs: Tensors, weights: Tensors) -> Tensors:
    """WKV7's w, k, p and b, from the raw w, k and a, and the weights w0, a0, k_k and k_a."""
    if not supports_simd(inputs[0], HEAD_DIM):
        return wkv_inputs_reference(inputs, weights)
    return _INPUT_KERNELS(inputs, [empty_as(inputs[0], torch.float32) for _ in range(4)], weights)


def wkv_inputs_reference(inputs: Tensors, weights: Tensors) -> Tensors:
    (w, k, a), (w0, a0, k_k, k_a) = _split_heads(inputs, weights)
    w, a, kk = -MAX_LOG_DECAY * (w0 + w).sigmoid(), (a0 + a).sigmoid(), k * k_k
    kk = kk * (kk * kk).sum(2, keepdim=True).clamp(min=MIN_SQUARED_NORM).rsqrt()
    return [x.flatten(1) for x in (w, k * torch.addcmul(1 - k_a, a, k_a), -kk, kk * a)]


def wkv_output(inputs: Tensors, weights: Tensors) -> Tensor:
    """The normalised and gated output, from y, r, k, v, the gate, and the weights ln_x and r_k."""
    if not supports_simd(inputs[0], HEAD_DIM):
        return wkv_output_reference(inputs, weights)
    return _OUTPUT_KERNELS(inputs, [empty_as(inputs[-1])], weights)[0]


def wkv_output_reference(inputs: Tensors, weights: Tensors) -> Tensor:
    (y, r, k, v, gate), (gain, bias, r_k) = _split_heads(inputs, weights)
    # PyTorch's GroupNorm kernel is slow on inputs without spatial dimensions.
    y = torch.addcmul(bias, F.layer_norm(y, (HEAD_DIM,), eps=HEAD_NORM_EPS), gain)
    return (y.addcmul((r * k * r_k).sum(2, keepdim=True), v) * gate).flatten(1)


def _split_heads(inputs: Tensors, weights: Tensors) -> tuple[Tensors, Tensors]:
    return [x.unflatten(1, (-1, HEAD_DIM)) for x in inputs], [x.view(-1, HEAD_DIM) for x in weights]


@inlined
def _key_squared_norm(k: Array, start: int, table: Array, k_k: int) -> float:
    squares = splat(0.0)
    for c in range(0, HEAD_DIM, LANES):
        kk = load(k, start + c) * load(table, k_k + c)
        squares = fma(kk, kk, squares)
    return reduce_sum(squares)


@kernel
def _inputs(
    w: Array, k: Array, a: Array, table: Array, width: int,
    decay: Array, key: Array, p: Array, b: Array,
) -> None:  # fmt: skip
    for head in prange(len(k) // HEAD_DIM):
        start = np.int64(head) * HEAD_DIM
        first = start % width
        squared_norm = _key_squared_norm(k, start, table, 2 * width + first)
        scale = splat(1 / np.sqrt(max(squared_norm, MIN_SQUARED_NORM)))
        for c in range(first, first + HEAD_DIM, LANES):
            i = start - first + c
            raw_key, rate = load(k, i), sigmoid(load(a, i) + load(table, width + c))
            kk = raw_key * load(table, 2 * width + c) * scale
            store(decay, i, sigmoid(load(w, i) + load(table, c)) * splat(-MAX_LOG_DECAY))
            store(key, i, fma(raw_key * (rate - splat(1.0)), load(table, 3 * width + c), raw_key))
            store(p, i, splat(0.0) - kk)
            store(b, i, kk * rate)


@kernel
def _inputs_backward(
    w: Array, k: Array, a: Array, table: Array, width: int,
    ddecay: Array, dkey: Array, dp: Array, db: Array, dw: Array, dk: Array, da: Array, sums: Array,
) -> None:  # fmt: skip
    for chunk in prange(len(sums)):
        partial, rates, ones = sums[chunk], np.empty(width, np.float32), splat(1.0)
        for row in chunk_rows(chunk, len(k) // width):
            for first in range(0, width, HEAD_DIM):
                squared_norm = _key_squared_norm(k, row * width + first, table, 2 * width + first)
                scale = splat(1 / np.sqrt(max(squared_norm, MIN_SQUARED_NORM)))
                products = splat(0.0)
                for c in range(first, first + HEAD_DIM, LANES):
                    i = row * width + c
                    rate = sigmoid(load(a, i) + load(table, width + c))
                    store(rates, c, rate)
                    kk = load(k, i) * load(table, 2 * width + c) * scale
                    products = fma(load(db, i) * rate - load(dp, i), kk, products)
                projection = splat(
                    reduce_sum(products) if squared_norm >= MIN_SQUARED_NORM else 0.0
                )
                for c in range(first, first + HEAD_DIM, LANES):
                    i, k_k, k_a = row * width + c, load(table, 2 * width + c), 3 * width + c
                    raw_key, rate, upstream = load(k, i), load(rates, c), load(dkey, i)
                    kk, w_gate = raw_key * k_k * scale, sigmoid(load(w, i) + load(table, c))
                    dlogit = load(ddecay, i) * w_gate * (w_gate - ones) * splat(MAX_LOG_DECAY)
                    drate = fma(load(db, i), kk, upstream * raw_key * load(table, k_a))
                    drate = drate * rate * (ones - rate)
                    dkk = (load(db, i) * rate - load(dp, i) - kk * projection) * scale
                    key_scale = fma(rate - ones, load(table, k_a), ones)
                    store(dw, i, dlogit)
                    store(da, i, drate)
                    store(dk, i, fma(dkk, k_k, upstream * key_scale))
                    accumulate(partial, c, dlogit)
                    accumulate(partial, width + c, drate)
                    accumulate(partial, 2 * width + c, dkk * raw_key)
                    accumulate(partial, k_a, upstream * raw_key * (rate - ones))


@inlined
def _head_statistics(
    y: Array, r: Array, k: Array, start: int, table: Array, r_k: int
) -> tuple[Any, Any, Any]:
    """y's mean and inverse standard deviation, and the bonus: the weight of the token's own v."""
    sums = squares = bonus = splat(0.0)
    for c in range(0, HEAD_DIM, LANES):
        sums = sums + load(y, start + c)
        bonus = fma(load(r, start + c) * load(k, start + c), load(table, r_k + c), bonus)
    mean = splat(reduce_sum(sums) / HEAD_DIM)
    for i in range(start, start + HEAD_DIM, LANES):
        squares = fma(load(y, i) - mean, load(y, i) - mean, squares)
    return (
        mean,
        splat(1 / np.sqrt(reduce_sum(squares) / HEAD_DIM + HEAD_NORM_EPS)),
        splat(reduce_sum(bonus)),
    )


@kernel
def _output(
    y: Array, r: Array, k: Array, v: Array, gate: Array, table: Array, width: int, out: Array
) -> None:
    for head in prange(len(y) // HEAD_DIM):
        start = np.int64(head) * HEAD_DIM
        first = start % width
        mean, scale, bonus = _head_statistics(y, r, k, start, table, 2 * width + first)
        for c in range(first, first + HEAD_DIM, LANES):
            i = start - first + c
            normed = fma((load(y, i) - mean) * scale, load(table, c), load(table, width + c))
            store(out, i, fma(bonus, load(v, i), normed) * load(gate, i))


@kernel
def _output_backward(
    y: Array, r: Array, k: Array, v: Array, gate: Array, table: Array, width: int,
    dout: Array, dy: Array, dr: Array, dk: Array, dv: Array, dgate: Array, sums: Array,
) -> None:  # fmt: skip
    for chunk in prange(len(sums)):
        partial = sums[chunk]
        for row in chunk_rows(chunk, len(y) // width):
            for first in range(0, width, HEAD_DIM):
                mean, scale, bonus = _head_statistics(
                    y, r, k, row * width + first, table, 2 * width + first
                )
                mean_dz = projection = dbonus = splat(0.0)
                for c in range(first, first + HEAD_DIM, LANES):
                    i, gain = row * width + c, load(table, c)
                    z, upstream = (load(y, i) - mean) * scale, load(dout, i) * load(gate, i)
                    ungated = fma(bonus, load(v, i), fma(z, gain, load(table, width + c)))
                    store(dgate, i, load(dout, i) * ungated)
                    store(dv, i, upstream * bonus)
                    accumulate(partial, c, upstream * z)
                    accumulate(partial, width + c, upstream)
                    mean_dz = fma(upstream, gain, mean_dz)
                    projection = fma(upstream * gain, z, projection)
                    dbonus = fma(upstream, load(v, i), dbonus)
                mean_dz = splat(reduce_sum(mean_dz) / HEAD_DIM)
                projection = splat(reduce_sum(projection) / HEAD_DIM)
                dbonus = splat(reduce_sum(dbonus))
                for c in range(first, first + HEAD_DIM, LANES):
                    i, dbonus_r_k = row * width + c, dbonus * load(table, 2 * width + c)
                    dz = load(dout, i) * load(gate, i) * load(table, c)
                    store(dy, i, (dz - mean_dz - (load(y, i) - mean) * scale * projection) * scale)
                    store(dr, i, dbonus_r_k * load(k, i))
                    store(dk, i, dbonus_r_k * load(r, i))
                    accumulate(partial, 2 * width + c, dbonus * load(r, i) * load(k, i))


_INPUT_KERNELS = RowKernels(_inputs, _inputs_backward)
_OUTPUT_KERNELS = RowKernels(_output, _output_backward)
