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
    def forward(ctx: Any, *given: Any) -> tuple[Tensor, Tensor]:
        r, w, k, v, p, b, first, offsets = given
        decay, state = w.exp(), first.mT.clone(memory_format=torch.contiguous_format)
        u, y = torch.empty_like(r), torch.empty_like(r)
        ctx.layout = offsets, *r.shape[1:]
        _forward(*map(flat, (r, decay, k, v, p, b, state, u, y)), *ctx.layout)
        ctx.save_for_backward(r, decay, k, v, p, b, first, u)
        return y, state.mT

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dlast: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, first, u = ctx.saved_tensors
        du, *grads = (torch.empty_like(u) for _ in range(7))
        states = [x.clone(memory_format=torch.contiguous_format) for x in (first, dlast.mT, dlast)]
        _backward(*map(flat, (*inputs, u, dy.contiguous(), du, *grads, *states)), *ctx.layout)
        return *grads, states[2], None


@inlined
def sweep(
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
    (one, i1), (two, i2) = reads
    d, at = decay
    for column in range(0, size, LANES):
        xs, ys, ds = load(x, ix + column), load(y, iy + column), load(d, at + column)
        first, second = splat(0.0), splat(0.0)
        for row in range(size):
            kept = load(state, row * size + column) * (_spread(d, at + row) if by_row else ds)
            now = fma(_spread(a, ia + row), xs, fma(_spread(b, ib + row), ys, kept))
            store(state, row * size + column, now)
            first = fma(now, _spread(one, i1 + row), first)
            second = fma(now, _spread(two, i2 + row), second)
        store(results[0][0], results[0][1] + column, first)
        store(results[1][0], results[1][1] + column, second)


@inlined
def _spread(array: Array, at: int) -> Any:
    return splat(array[np.uint64(at)])  # unsigned, so that no code checks for a negative index


@inlined
def _task(task: int, offsets: Array, heads: int, size: int) -> tuple[int, int, int]:
    """Where this head starts in its sequence's first token and in its last, and the step."""
    step, sequence = heads * size, task // heads
    first = offsets[sequence] * step + task % heads * size
    return first, first + (offsets[sequence + 1] - offsets[sequence] - 1) * step, step


@inlined
def constants(size: int) -> tuple[Row, Row, Row]:
    """Zeros and ones, for a sweep that only reads, and a place for a result that nobody needs."""
    table = np.zeros(3 * size, np.float32)
    table[size : 2 * size] = 1
    return (table, 0 * size), (table, size), (table, 2 * size)  # Numba would type a bare 0 apart


@kernel
def _forward(
    r: Array, d: Array, k: Array, v: Array, p: Array, b: Array, states: Array, u: Array, y: Array,
    offsets: Array, heads: int, size: int,
) -> None:  # fmt: skip
    for task in prange((len(offsets) - 1) * heads):
        first, last, step = _task(np.int64(task), offsets, heads, size)
        state, (zero, one, spare) = states[task * size * size :], constants(size)  # [key, value]
        sweep(
            state,
            size,
            one,
            True,
            (zero, zero, zero, zero),
            (zero, (p, first)),
            (spare, (u, first)),
        )
        for t in range(first, last + 1, step):
            writes, reads = ((b, t), (u, t), (k, t), (v, t)), ((r, t), (p, min(t + step, last)))
            ahead = (u, t + step) if t < last else spare
            sweep(state, size, (d, t), True, writes, reads, ((y, t), ahead))


@kernel
def _backward(
    r: Array, d: Array, k: Array, v: Array, p: Array, b: Array, u: Array, dy: Array, du: Array,
    dr: Array, dw: Array, dk: Array, dv: Array, dp: Array, db: Array,
    states: Array, dstates_by_key: Array, dstates: Array, offsets: Array, heads: int, size: int,
) -> None:  # fmt: skip
    for task in prange((len(offsets) - 1) * heads):
        first, last, step = _task(np.int64(task), offsets, heads, size)
        at, (zero, one, spare) = np.int64(task) * size * size, constants(size)
        state, dstate_by_key, dstate = states[at:], dstates_by_key[at:], dstates[at:]
        for t in range(last, first - 1, -step):
            later = min(t + step, last)
            decay, carried = ((d, later), (du, later)) if t < last else (one, zero)
            writes = (p, later), carried, (r, t), (dy, t)
            sweep(dstate_by_key, size, decay, True, writes, ((k, t), (b, t)), ((dv, t), (du, t)))

        sweep(
            state,
            size,
            one,
            False,
            (zero, zero, zero, zero),
            (zero, (du, first)),
            (spare, (dp, first)),
        )
        for t in range(first, last + 1, step):
            writes, reads = ((u, t), (b, t), (v, t), (k, t)), ((dy, t), (du, min(t + step, last)))
            ahead = (dp, t + step) if t < last else spare
            sweep(state, size, (d, t), False, writes, reads, ((dr, t), ahead))

        running = _column_sums(state, dstate, size)
        for t in range(last, first - 1, -step):
            later = min(t + step, last)
            decay, carried = ((d, later), (du, later)) if t < last else (one, zero)
            writes = carried, (p, later), (dy, t), (r, t)
            sweep(dstate, size, decay, False, writes, ((v, t), (u, t)), ((dk, t), (db, t)))
            for c in range(0, size, LANES):
                lost = fma(load(k, t + c), load(dk, t + c), load(b, t + c) * load(db, t + c))
                own = load(running, c) + (load(r, t + c) * load(dr, t + c) - lost)
                store(dw, t + c, own)
                store(running, c, fma(load(p, t + c), load(dp, t + c), own))
        writes = (du, first), (p, first), zero, zero
        sweep(dstate, size, (d, first), False, writes, (zero, zero), (spare, spare))


@inlined
def _column_sums(a: Array, b: Array, size: int) -> Array:
    sums = np.zeros(size, np.float32)
    for at in range(0, size * size, LANES):
        store(sums, at % size, fma(load(a, at), load(b, at), load(sums, at % size)))
    return sums
