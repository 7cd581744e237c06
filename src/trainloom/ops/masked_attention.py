"""Attention under any mask, where PyTorch's CPU kernel is slow: many small heads.

q is (batch, heads, queries, size), and k and v are (batch, heads, keys, size). The mask is
(batch, 1, 1 or queries, keys), and must leave each query a key.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.attention_cpu import TILE, tile, whole
from trainloom.ops.jit import compiled, flat, is_small, kernel, supports_simd
from trainloom.ops.simd import LANES, decay, fma, largest, load, maximum, splat, store, total

Array = np.ndarray
Shape = tuple[int, int, int]  # queries, keys and the head's size
MOST_SCORES = 2**15  # of a head, so that they stay in the cache


def attend_masked(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """The fastest form for this device."""
    if not supports_simd(q, q.shape[3]) or is_small(q) or q.shape[2] * k.shape[2] > MOST_SCORES:
        return F.scaled_dot_product_attention(q, k, v, mask)
    seen = torch.ones(1, 1, k.shape[2], dtype=torch.bool) if mask is None else mask[:, 0]
    return _CpuAttention.apply(*(x.contiguous() for x in (q, k, v, seen)))


class _CpuAttention(torch.autograd.Function):
    """The backward pass computes the weights again."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, seen: Tensor) -> Tensor:
        ctx.layout, y = (seen.numpy(), q.shape[2], *k.shape[2:]), torch.empty_like(q)
        _forward(flat(q), flat(k), flat(v), *ctx.layout, flat(y))
        ctx.save_for_backward(q, k, v)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        given = ctx.saved_tensors
        grads = [torch.empty_like(x) for x in given]
        _backward(*map(flat, given), *ctx.layout, flat(dy.contiguous()), *map(flat, grads))
        return *grads, None


@compiled
def _copy(source: Array, at: int, target: Array, place: int, count: int) -> None:
    for c in range(0, count, LANES):
        store(target, place + c, load(source, at + c))


@compiled
def _compare(s: Array, a: int, b: int, spare: int, out: int, shape: Shape) -> None:
    """out = a @ b.T, by way of b's transpose at `spare`."""
    (queries, keys, size), pitch = shape, whole(shape[1])
    for key in range(keys):
        for c in range(size):
            s[np.uint64(spare + c * pitch + key)] = s[np.uint64(b + key * size + c)]
    for row in range(0, queries, TILE):
        for c in range(0, pitch, LANES):
            result = out + row * pitch + c, pitch
            tile(s, (a + row * size, size), 1, (spare + c, pitch), size, result)


@compiled
def _mix(s: Array, a: int, steps: tuple[int, int], b: int, out: int, shape: Shape) -> None:
    """out = a @ b, for a `shape` of rows, terms and size. `steps` lead down a and along it."""
    (rows, terms, size), (down, along) = shape, steps
    for row in range(0, rows, TILE):
        for c in range(0, size, LANES):
            result = out + row * size + c, size
            tile(s, (a + row * down, down), along, (b + c, size), terms, result)


@compiled
def _weigh(q: Array, k: Array, v: Array, seen: Array, task: int, shape: Shape) -> tuple[Array, int]:
    """A scratch array, and the size of each of its places for tokens.

    It has room for q, k, v, dy, a result, a transpose, the weights and their gradient.
    """
    queries, keys, size = shape
    room, pitch = whole(max(queries, keys)) * size, whole(keys)
    s = np.zeros(6 * room + 2 * whole(queries) * pitch, np.float32)
    _copy(q, task * queries * size, s, 0 * room, queries * size)
    _copy(k, task * keys * size, s, room, keys * size)
    _copy(v, task * keys * size, s, 2 * room, keys * size)
    _compare(s, 0 * room, room, 5 * room, 6 * room, shape)
    mask = seen[task * len(seen) // (len(q) // (queries * size))]
    barred, scale = np.full(pitch, -np.inf, np.float32), splat(1 / np.sqrt(size))
    for row in range(queries):
        for key in range(keys if row < len(mask) else 0):
            barred[key] = 0 if mask[row, key] else -np.inf
        at, top, sums = 6 * room + row * pitch, splat(-np.inf), splat(0.0)
        for c in range(0, pitch, LANES):
            score = fma(load(s, at + c), scale, load(barred, c))
            store(s, at + c, score)
            top = maximum(top, score)
        top = splat(largest(top))
        for place in range(at, at + pitch, LANES):
            weight = decay(load(s, place) - top)
            store(s, place, weight)
            sums = sums + weight
        share = splat(1 / total(sums))
        for place in range(at, at + pitch, LANES):
            store(s, place, load(s, place) * share)
    return s, room


@kernel
def _forward(
    q: Array, k: Array, v: Array, seen: Array, queries: int, keys: int, size: int, y: Array
) -> None:
    for number in prange(len(q) // (queries * size)):
        task, shape = np.int64(number), (queries, keys, size)
        s, room = _weigh(q, k, v, seen, task, shape)
        _mix(s, 6 * room, (whole(keys), np.int64(1)), 2 * room, 4 * room, shape)
        _copy(s, 4 * room, y, task * queries * size, queries * size)


@compiled
def _differentiate(
    s: Array, room: int, task: int, shape: Shape, dq: Array, dk: Array, dv: Array
) -> None:
    """From the scratch array of `_weigh`, with dy in its place."""
    (queries, keys, size), pitch, one = shape, whole(shape[1]), np.int64(1)
    weights, result, scale = 6 * room, 4 * room, splat(1 / np.sqrt(size))
    grads = weights + whole(queries) * pitch
    _compare(s, 3 * room, 2 * room, 5 * room, grads, shape)
    for row in range(0, queries * pitch, pitch):
        sums = splat(0.0)
        for at in range(row, row + pitch, LANES):
            sums = fma(load(s, grads + at), load(s, weights + at), sums)
        mean = splat(total(sums))
        for at in range(row, row + pitch, LANES):
            store(s, grads + at, load(s, weights + at) * (load(s, grads + at) - mean) * scale)
    _mix(s, grads, (pitch, one), room, result, shape)
    _copy(s, result, dq, task * queries * size, queries * size)
    _mix(s, grads, (one, pitch), 0 * room, result, (keys, queries, size))
    _copy(s, result, dk, task * keys * size, keys * size)
    _mix(s, weights, (one, pitch), 3 * room, result, (keys, queries, size))
    _copy(s, result, dv, task * keys * size, keys * size)


@kernel
def _backward(
    q: Array, k: Array, v: Array, seen: Array, queries: int, keys: int, size: int,
    dy: Array, dq: Array, dk: Array, dv: Array,
) -> None:  # fmt: skip
    for number in prange(len(q) // (queries * size)):
        task, shape = np.int64(number), (queries, keys, size)
        s, room = _weigh(q, k, v, seen, task, shape)
        _copy(dy, task * queries * size, s, 3 * room, queries * size)
        _differentiate(s, room, task, shape, dq, dk, dv)
