"""WKV7 on a CPU, with a thread for each head of each sequence.

The backward pass stores no states and inverts no decay. With D as the state's gradient, it is three
more sweeps of the forward one's form:

    backwards, over values:  dv = D @ k    du = D @ b     where u = S @ p
    forwards, over keys:     dr = S^T dy   dp = S^T du
    backwards, over keys:    dk = D^T v    db = D^T u

Scaling one step's decay scales all later r and p one way, and all later k and b the other. So dw is
a running sum of those four times their gradients.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, inlined, kernel
from trainloom.ops.simd import LANES, fma, load, splat, store

Array = np.ndarray
Row = tuple[Array, int]  # a flat array, and where one head of one token starts in it


class CpuWkv7(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor]:
        r, w, k, v, p, b, initial, offsets = args
        decay, state = w.exp(), initial.mT.clone(memory_format=torch.contiguous_format)
        u, y = torch.empty_like(r), torch.empty_like(r)
        ctx.layout = offsets, *r.shape[1:]
        _forward(*map(flat, (r, decay, k, v, p, b, state, u, y)), *ctx.layout)
        ctx.save_for_backward(r, decay, k, v, p, b, initial, u)
        return y, state.mT

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dfinal: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, initial, u = ctx.saved_tensors
        du, *grads = (torch.empty_like(u) for _ in range(7))
        states = [
            x.clone(memory_format=torch.contiguous_format) for x in (initial, dfinal.mT, dfinal)
        ]
        _backward(*map(flat, (*inputs, u, dy.contiguous(), du, *grads, *states)), *ctx.layout)
        return *grads, states[2], None


@inlined
def _sweep(
    state: Array,
    size: int,
    decay: Row,
    by_row: bool,
    writes: tuple[Row, Row, Row, Row],
    reads: tuple[Row, Row],
    results: tuple[Row, Row],
) -> None:
    """state = state * decay + a x^T + b y^T, and then its rows summed with each of two weights.

    `writes` is a, x, b, y. The decay belongs either to the rows or to the columns.
    """
    (a, ia), (x, ix), (b, ib), (y, iy) = writes
    (w1, i1), (w2, i2) = reads
    d, i_decay = decay
    for column in range(0, size, LANES):
        xs, ys, ds = load(x, ix + column), load(y, iy + column), load(d, i_decay + column)
        sum1, sum2 = splat(0.0), splat(0.0)
        for row in range(size):
            factor = _broadcast(d, i_decay + row) if by_row else ds
            decayed = load(state, row * size + column) * factor
            updated = fma(_broadcast(a, ia + row), xs, fma(_broadcast(b, ib + row), ys, decayed))
            store(state, row * size + column, updated)
            sum1 = fma(updated, _broadcast(w1, i1 + row), sum1)
            sum2 = fma(updated, _broadcast(w2, i2 + row), sum2)
        store(results[0][0], results[0][1] + column, sum1)
        store(results[1][0], results[1][1] + column, sum2)


@inlined
def _broadcast(array: Array, index: int) -> Any:
    return splat(array[np.uint64(index)])  # unsigned, so that no code checks for a negative index


@inlined
def _task_range(task: int, offsets: Array, heads: int, size: int) -> tuple[int, int, int]:
    """This head's offsets in its sequence's first and last tokens, and the token stride."""
    step, sequence = heads * size, task // heads
    first = offsets[sequence] * step + task % heads * size
    return first, first + (offsets[sequence + 1] - offsets[sequence] - 1) * step, step


@inlined
def _constant_rows(size: int) -> tuple[Row, Row, Row]:
    """Rows of zeros and of ones, for a sweep that only reads, and a row for an unused result."""
    table = np.zeros(3 * size, np.float32)
    table[size : 2 * size] = 1
    return (table, 0 * size), (table, size), (table, 2 * size)  # a bare 0 gets a literal type


@kernel
def _forward(
    r: Array, d: Array, k: Array, v: Array, p: Array, b: Array, states: Array, u: Array, y: Array,
    offsets: Array, heads: int, size: int,
) -> None:  # fmt: skip
    for task in prange((len(offsets) - 1) * heads):
        first, last, step = _task_range(np.int64(task), offsets, heads, size)
        state = states[task * size * size :]  # [key, value]
        zeros, ones, unused = _constant_rows(size)
        _sweep(
            state,
            size,
            ones,
            True,
            (zeros, zeros, zeros, zeros),
            (zeros, (p, first)),
            (unused, (u, first)),
        )
        for t in range(first, last + 1, step):
            writes, reads = ((b, t), (u, t), (k, t), (v, t)), ((r, t), (p, min(t + step, last)))
            next_result = (u, t + step) if t < last else unused
            _sweep(state, size, (d, t), True, writes, reads, ((y, t), next_result))


@kernel
def _backward(
    r: Array, d: Array, k: Array, v: Array, p: Array, b: Array, u: Array, dy: Array, du: Array,
    dr: Array, dw: Array, dk: Array, dv: Array, dp: Array, db: Array,
    states: Array, dstates_by_key: Array, dstates: Array, offsets: Array, heads: int, size: int,
) -> None:  # fmt: skip
    for task in prange((len(offsets) - 1) * heads):
        first, last, step = _task_range(np.int64(task), offsets, heads, size)
        offset = np.int64(task) * size * size
        zeros, ones, unused = _constant_rows(size)
        state, dstate_by_key, dstate = states[offset:], dstates_by_key[offset:], dstates[offset:]
        for t in range(last, first - 1, -step):
            next_t = min(t + step, last)
            decay, carried = ((d, next_t), (du, next_t)) if t < last else (ones, zeros)
            writes = (p, next_t), carried, (r, t), (dy, t)
            _sweep(dstate_by_key, size, decay, True, writes, ((k, t), (b, t)), ((dv, t), (du, t)))

        _sweep(
            state,
            size,
            ones,
            False,
            (zeros, zeros, zeros, zeros),
            (zeros, (du, first)),
            (unused, (dp, first)),
        )
        for t in range(first, last + 1, step):
            writes, reads = ((u, t), (b, t), (v, t), (k, t)), ((dy, t), (du, min(t + step, last)))
            next_result = (dp, t + step) if t < last else unused
            _sweep(state, size, (d, t), False, writes, reads, ((dr, t), next_result))

        running = _column_sums(state, dstate, size)
        for t in range(last, first - 1, -step):
            next_t = min(t + step, last)
            decay, carried = ((d, next_t), (du, next_t)) if t < last else (ones, zeros)
            writes = carried, (p, next_t), (dy, t), (r, t)
            _sweep(dstate, size, decay, False, writes, ((v, t), (u, t)), ((dk, t), (db, t)))
            for c in range(0, size, LANES):
                kb_term = fma(load(k, t + c), load(dk, t + c), load(b, t + c) * load(db, t + c))
                dw_sum = load(running, c) + (load(r, t + c) * load(dr, t + c) - kb_term)
                store(dw, t + c, dw_sum)
                store(running, c, fma(load(p, t + c), load(dp, t + c), dw_sum))
        writes = (du, first), (p, first), zeros, zeros
        _sweep(dstate, size, (d, first), False, writes, (zeros, zeros), (unused, unused))


@inlined
def _column_sums(a: Array, b: Array, size: int) -> Array:
    sums = np.zeros(size, np.float32)
    for i in range(0, size * size, LANES):
        store(sums, i % size, fma(load(a, i), load(b, i), load(sums, i % size)))
    return sums
