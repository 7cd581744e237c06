"""Attention with an arbitrary mask, for many small heads, on which PyTorch's CPU kernel is slow.

q is (batch, heads, queries, dim), and k and v are (batch, heads, keys, dim). The mask is
(batch, 1, 1 or queries, keys), and must allow at least one key for each query.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.attention_cpu import TILE, matmul_tile, round_up
from trainloom.ops.jit import compiled, flat, is_small, kernel, supports_simd
from trainloom.ops.simd import (
    LANES,
    exp_nonpositive,
    fma,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)

Array = np.ndarray
Shape = tuple[int, int, int]  # queries, keys and the head dimension
MAX_SCORES = 2**15  # queries * keys of one head, so that the scores stay in the CPU cache


def attend_masked(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Equals `F.scaled_dot_product_attention` with a boolean mask."""
    if not supports_simd(q, q.shape[3]) or is_small(q) or q.shape[2] * k.shape[2] > MAX_SCORES:
        return F.scaled_dot_product_attention(q, k, v, mask)
    allowed = torch.ones(1, 1, k.shape[2], dtype=torch.bool) if mask is None else mask[:, 0]
    return _CpuAttention.apply(*(x.contiguous() for x in (q, k, v, allowed)))


class _CpuAttention(torch.autograd.Function):
    """The backward pass recomputes the attention weights."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, allowed: Tensor) -> Tensor:
        ctx.layout, y = (allowed.numpy(), q.shape[2], *k.shape[2:]), torch.empty_like(q)
        _forward(flat(q), flat(k), flat(v), *ctx.layout, flat(y))
        ctx.save_for_backward(q, k, v)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        qkv = ctx.saved_tensors
        grads = [torch.empty_like(x) for x in qkv]
        _backward(*map(flat, qkv), *ctx.layout, flat(dy.contiguous()), *map(flat, grads))
        return *grads, None


@compiled
def _copy(source: Array, source_start: int, target: Array, target_start: int, count: int) -> None:
    for c in range(0, count, LANES):
        store(target, target_start + c, load(source, source_start + c))


@compiled
def _matmul_transposed(s: Array, a: int, b: int, transposed: int, out: int, shape: Shape) -> None:
    """out = a @ b.T. b.T is first written at the offset `transposed`."""
    (queries, keys, dim), pitch = shape, round_up(shape[1])
    for key in range(keys):
        for c in range(dim):
            s[np.uint64(transposed + c * pitch + key)] = s[np.uint64(b + key * dim + c)]
    for row in range(0, queries, TILE):
        for c in range(0, pitch, LANES):
            result = out + row * pitch + c, pitch
            matmul_tile(s, (a + row * dim, dim), 1, (transposed + c, pitch), dim, result)


@compiled
def _matmul(s: Array, a: int, steps: tuple[int, int], b: int, out: int, shape: Shape) -> None:
    """out = a @ b. `shape` is (rows, inner, columns), and `steps` are a's two strides."""
    (rows, terms, dim), (row_step, column_step) = shape, steps
    for row in range(0, rows, TILE):
        for c in range(0, dim, LANES):
            result = out + row * dim + c, dim
            matmul_tile(s, (a + row * row_step, row_step), column_step, (b + c, dim), terms, result)


@compiled
def _attention_weights(
    q: Array, k: Array, v: Array, allowed: Array, task: int, shape: Shape
) -> tuple[Array, int]:
    """Compute one head's weights. Returns the scratch array and its slot size.

    Six slots hold q, k, v, dy, a result and a transpose. The weights and their gradient follow.
    """
    queries, keys, dim = shape
    slot, pitch = round_up(max(queries, keys)) * dim, round_up(keys)
    s = np.zeros(6 * slot + 2 * round_up(queries) * pitch, np.float32)
    _copy(q, task * queries * dim, s, 0 * slot, queries * dim)
    _copy(k, task * keys * dim, s, slot, keys * dim)
    _copy(v, task * keys * dim, s, 2 * slot, keys * dim)
    _matmul_transposed(s, 0 * slot, slot, 5 * slot, 6 * slot, shape)
    mask = allowed[task * len(allowed) // (len(q) // (queries * dim))]
    mask_bias, scale = np.full(pitch, -np.inf, np.float32), splat(1 / np.sqrt(dim))
    for row in range(queries):
        for key in range(keys if row < len(mask) else 0):
            mask_bias[key] = 0 if mask[row, key] else -np.inf
        start, row_max, sums = 6 * slot + row * pitch, splat(-np.inf), splat(0.0)
        for c in range(0, pitch, LANES):
            score = fma(load(s, start + c), scale, load(mask_bias, c))
            store(s, start + c, score)
            row_max = maximum(row_max, score)
        row_max = splat(reduce_max(row_max))
        for i in range(start, start + pitch, LANES):
            weight = exp_nonpositive(load(s, i) - row_max)
            store(s, i, weight)
            sums = sums + weight
        inverse_sum = splat(1 / reduce_sum(sums))
        for i in range(start, start + pitch, LANES):
            store(s, i, load(s, i) * inverse_sum)
    return s, slot


@kernel
def _forward(
    q: Array, k: Array, v: Array, allowed: Array, queries: int, keys: int, dim: int, y: Array
) -> None:
    for index in prange(len(q) // (queries * dim)):
        task, shape = np.int64(index), (queries, keys, dim)
        s, slot = _attention_weights(q, k, v, allowed, task, shape)
        _matmul(s, 6 * slot, (round_up(keys), np.int64(1)), 2 * slot, 4 * slot, shape)
        _copy(s, 4 * slot, y, task * queries * dim, queries * dim)


@compiled
def _gradients(
    s: Array, slot: int, task: int, shape: Shape, dq: Array, dk: Array, dv: Array
) -> None:
    """Write dq, dk and dv from the scratch array of `_attention_weights`, with dy in its slot."""
    (queries, keys, dim), pitch, unit_step = shape, round_up(shape[1]), np.int64(1)
    weights, result, scale = 6 * slot, 4 * slot, splat(1 / np.sqrt(dim))
    grads = weights + round_up(queries) * pitch
    _matmul_transposed(s, 3 * slot, 2 * slot, 5 * slot, grads, shape)
    for row in range(0, queries * pitch, pitch):
        sums = splat(0.0)
        for i in range(row, row + pitch, LANES):
            sums = fma(load(s, grads + i), load(s, weights + i), sums)
        mean = splat(reduce_sum(sums))
        for i in range(row, row + pitch, LANES):
            store(s, grads + i, load(s, weights + i) * (load(s, grads + i) - mean) * scale)
    _matmul(s, grads, (pitch, unit_step), slot, result, shape)
    _copy(s, result, dq, task * queries * dim, queries * dim)
    _matmul(s, grads, (unit_step, pitch), 0 * slot, result, (keys, queries, dim))
    _copy(s, result, dk, task * keys * dim, keys * dim)
    _matmul(s, weights, (unit_step, pitch), 3 * slot, result, (keys, queries, dim))
    _copy(s, result, dv, task * keys * dim, keys * dim)


@kernel
def _backward(
    q: Array, k: Array, v: Array, allowed: Array, queries: int, keys: int, dim: int,
    dy: Array, dq: Array, dk: Array, dv: Array,
) -> None:  # fmt: skip
    for index in prange(len(q) // (queries * dim)):
        task, shape = np.int64(index), (queries, keys, dim)
        s, slot = _attention_weights(q, k, v, allowed, task, shape)
        _copy(dy, task * queries * dim, s, 3 * slot, queries * dim)
        _gradients(s, slot, task, shape, dq, dk, dv)
