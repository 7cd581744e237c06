"""What RWKV-7 computes just before and just after WKV7. All tensors are (tokens, width)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import inlined, kernel, supports_simd
from trainloom.ops.rows import RowKernels, add, empty_as, rows_of
from trainloom.ops.simd import LANES, fma, load, sigmoid, splat, store, total

Array = np.ndarray
Tensors = Sequence[Tensor]
HEAD = 64  # channels, as in every published RWKV-7
LARGEST_LOG_DECAY = math.exp(-0.5)
HEAD_NORM_EPS, LEAST_SQUARE = 64e-5, 1e-24


def wkv_inputs(inputs: Tensors, weights: Tensors) -> Tensors:
    """WKV7's w, k, p and b, from the raw w, k and a, and the weights w0, a0, k_k and k_a."""
    if not supports_simd(inputs[0], HEAD):
        return wkv_inputs_reference(inputs, weights)
    return _BEFORE(inputs, [empty_as(inputs[0], torch.float32) for _ in range(4)], weights)


def wkv_inputs_reference(inputs: Tensors, weights: Tensors) -> Tensors:
    (w, k, a), (w0, a0, k_k, k_a) = _heads(inputs, weights)
    w, a, removed = -LARGEST_LOG_DECAY * (w0 + w).sigmoid(), (a0 + a).sigmoid(), k * k_k
    removed = removed * (removed * removed).sum(2, keepdim=True).clamp(min=LEAST_SQUARE).rsqrt()
    return [x.flatten(1) for x in (w, k * torch.addcmul(1 - k_a, a, k_a), -removed, removed * a)]


def wkv_output(inputs: Tensors, weights: Tensors) -> Tensor:
    """From y, r, k, v and the gate, and the weights of ln_x and r_k."""
    if not supports_simd(inputs[0], HEAD):
        return wkv_output_reference(inputs, weights)
    return _AFTER(inputs, [empty_as(inputs[-1])], weights)[0]


def wkv_output_reference(inputs: Tensors, weights: Tensors) -> Tensor:
    (y, r, k, v, gate), (gain, bias, r_k) = _heads(inputs, weights)
    # GroupNorm's own kernel is slow where groups have no extent but channels.
    y = torch.addcmul(bias, F.layer_norm(y, (HEAD,), eps=HEAD_NORM_EPS), gain)
    return (y.addcmul((r * k * r_k).sum(2, keepdim=True), v) * gate).flatten(1)


def _heads(inputs: Tensors, weights: Tensors) -> tuple[Tensors, Tensors]:
    return [x.unflatten(1, (-1, HEAD)) for x in inputs], [x.view(-1, HEAD) for x in weights]


@inlined
def _key_square(k: Array, start: int, table: Array, k_k: int) -> float:
    squares = splat(0.0)
    for c in range(0, HEAD, LANES):
        removed = load(k, start + c) * load(table, k_k + c)
        squares = fma(removed, removed, squares)
    return total(squares)


@kernel
def _before(
    w: Array, k: Array, a: Array, table: Array, width: int,
    decay: Array, key: Array, p: Array, b: Array,
) -> None:  # fmt: skip
    for head in prange(len(k) // HEAD):
        start = np.int64(head) * HEAD
        first = start % width
        square = _key_square(k, start, table, 2 * width + first)
        scale = splat(1 / np.sqrt(max(square, LEAST_SQUARE)))
        for c in range(first, first + HEAD, LANES):
            at = start - first + c
            raw, rate = load(k, at), sigmoid(load(a, at) + load(table, width + c))
            removed = raw * load(table, 2 * width + c) * scale
            store(decay, at, sigmoid(load(w, at) + load(table, c)) * splat(-LARGEST_LOG_DECAY))
            store(key, at, fma(raw * (rate - splat(1.0)), load(table, 3 * width + c), raw))
            store(p, at, splat(0.0) - removed)
            store(b, at, removed * rate)


@kernel
def _before_backward(
    w: Array, k: Array, a: Array, table: Array, width: int,
    ddecay: Array, dkey: Array, dp: Array, db: Array, dw: Array, dk: Array, da: Array, sums: Array,
) -> None:  # fmt: skip
    for chunk in prange(len(sums)):
        own, rates, one = sums[chunk], np.empty(width, np.float32), splat(1.0)
        for row in rows_of(chunk, len(k) // width):
            for first in range(0, width, HEAD):
                square = _key_square(k, row * width + first, table, 2 * width + first)
                scale, products = splat(1 / np.sqrt(max(square, LEAST_SQUARE))), splat(0.0)
                for c in range(first, first + HEAD, LANES):
                    at = row * width + c
                    rate = sigmoid(load(a, at) + load(table, width + c))
                    store(rates, c, rate)
                    removed = load(k, at) * load(table, 2 * width + c) * scale
                    products = fma(load(db, at) * rate - load(dp, at), removed, products)
                along = splat(total(products) if square >= LEAST_SQUARE else 0.0)
                for c in range(first, first + HEAD, LANES):
                    at, k_k, k_a = row * width + c, load(table, 2 * width + c), 3 * width + c
                    raw, rate, upstream = load(k, at), load(rates, c), load(dkey, at)
                    removed, share = raw * k_k * scale, sigmoid(load(w, at) + load(table, c))
                    dshare = load(ddecay, at) * share * (share - one) * splat(LARGEST_LOG_DECAY)
                    drate = fma(load(db, at), removed, upstream * raw * load(table, k_a))
                    drate = drate * rate * (one - rate)
                    dremoved = (load(db, at) * rate - load(dp, at) - removed * along) * scale
                    kept = fma(rate - one, load(table, k_a), one)
                    store(dw, at, dshare)
                    store(da, at, drate)
                    store(dk, at, fma(dremoved, k_k, upstream * kept))
                    add(own, c, dshare)
                    add(own, width + c, drate)
                    add(own, 2 * width + c, dremoved * raw)
                    add(own, k_a, upstream * raw * (rate - one))


@inlined
def _head(y: Array, r: Array, k: Array, start: int, table: Array, r_k: int) -> tuple[Any, Any, Any]:
    """y's mean, one over its deviation, and how much of its own value the token gets."""
    sums = squares = bonus = splat(0.0)
    for c in range(0, HEAD, LANES):
        sums = sums + load(y, start + c)
        bonus = fma(load(r, start + c) * load(k, start + c), load(table, r_k + c), bonus)
    mean = splat(total(sums) / HEAD)
    for at in range(start, start + HEAD, LANES):
        squares = fma(load(y, at) - mean, load(y, at) - mean, squares)
    return mean, splat(1 / np.sqrt(total(squares) / HEAD + HEAD_NORM_EPS)), splat(total(bonus))


@kernel
def _after(
    y: Array, r: Array, k: Array, v: Array, gate: Array, table: Array, width: int, out: Array
) -> None:
    for head in prange(len(y) // HEAD):
        start = np.int64(head) * HEAD
        first = start % width
        mean, scale, bonus = _head(y, r, k, start, table, 2 * width + first)
        for c in range(first, first + HEAD, LANES):
            at = start - first + c
            normed = fma((load(y, at) - mean) * scale, load(table, c), load(table, width + c))
            store(out, at, fma(bonus, load(v, at), normed) * load(gate, at))


@kernel
def _after_backward(
    y: Array, r: Array, k: Array, v: Array, gate: Array, table: Array, width: int,
    dout: Array, dy: Array, dr: Array, dk: Array, dv: Array, dgate: Array, sums: Array,
) -> None:  # fmt: skip
    for chunk in prange(len(sums)):
        own = sums[chunk]
        for row in rows_of(chunk, len(y) // width):
            for first in range(0, width, HEAD):
                mean, scale, bonus = _head(y, r, k, row * width + first, table, 2 * width + first)
                level = along = dbonus = splat(0.0)
                for c in range(first, first + HEAD, LANES):
                    at, gain = row * width + c, load(table, c)
                    z, upstream = (load(y, at) - mean) * scale, load(dout, at) * load(gate, at)
                    ungated = fma(bonus, load(v, at), fma(z, gain, load(table, width + c)))
                    store(dgate, at, load(dout, at) * ungated)
                    store(dv, at, upstream * bonus)
                    add(own, c, upstream * z)
                    add(own, width + c, upstream)
                    level, along = fma(upstream, gain, level), fma(upstream * gain, z, along)
                    dbonus = fma(upstream, load(v, at), dbonus)
                level, along = splat(total(level) / HEAD), splat(total(along) / HEAD)
                dbonus = splat(total(dbonus))
                for c in range(first, first + HEAD, LANES):
                    at, weighed = row * width + c, dbonus * load(table, 2 * width + c)
                    dz = load(dout, at) * load(gate, at) * load(table, c)
                    store(dy, at, (dz - level - (load(y, at) - mean) * scale * along) * scale)
                    store(dr, at, weighed * load(k, at))
                    store(dk, at, weighed * load(r, at))
                    add(own, 2 * width + c, dbonus * load(r, at) * load(k, at))


_BEFORE, _AFTER = RowKernels(_before, _before_backward), RowKernels(_after, _after_backward)
