"""The CPU kernels of `attention`. A task is one head of one sequence, in the scratch array `s`.

Its matrices are float32, zero-padded to whole SIMD vectors. Products are computed in tiles of
4 rows and 16 columns, and only the tiles inside the attention window are ever touched.
"""

import numpy as np
from numba import prange

from trainloom.ops.dropout import dropout_scales
from trainloom.ops.jit import compiled, inlined, kernel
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
Matrix = tuple[int, int]  # a matrix in a flat array: its offset and its row stride
Shape = tuple[int, int, int]  # tokens, head dimension, and tokens attended to on each side
TILE = 4


@inlined
def round_up(count: int) -> int:
    """The next multiple of LANES."""
    return (count + LANES - 1) // LANES * LANES


@inlined
def _column_range(row: int, shape: Shape) -> tuple[int, int]:
    """The columns that the rows of this row's tile attend to, widened to whole vectors."""
    (tokens, _, reach), first = shape, row // TILE * TILE
    return max(first - reach, 0) // LANES * LANES, round_up(min(first + TILE + reach, tokens))


@inlined
def matmul_tile(s: Array, a: Matrix, step: int, b: Matrix, terms: int, c: Matrix) -> None:
    """One tile of c = a @ b. `step` is a's column stride, and `terms` the inner dimension."""
    i, row_step, j = np.uint64(a[0]), np.uint64(a[1]), b[0]  # unsigned: no wraparound check
    c0 = c1 = c2 = c3 = splat(0.0)
    for _ in range(terms):
        vector = load(s, j)
        c0 = fma(splat(s[i]), vector, c0)
        c1 = fma(splat(s[i + row_step]), vector, c1)
        c2 = fma(splat(s[i + row_step + row_step]), vector, c2)
        c3 = fma(splat(s[i + row_step + row_step + row_step]), vector, c3)
        i += np.uint64(step)
        j += b[1]
    store(s, c[0], c0)
    store(s, c[0] + c[1], c1)
    store(s, c[0] + 2 * c[1], c2)
    store(s, c[0] + 3 * c[1], c3)


@compiled
def _matmul_transposed(
    s: Array, a: int, b: int, transposed: int, scores: Matrix, shape: Shape
) -> None:
    """scores = a @ b.T. b.T is first written at the offset `transposed`."""
    (tokens, dim, _), pitch = shape, scores[1]
    for token in range(round_up(tokens)):
        for c in range(dim):
            s[np.uint64(transposed + c * pitch + token)] = s[np.uint64(b + token * dim + c)]
    for row in range(0, tokens, TILE):
        first, end = _column_range(row, shape)
        for column in range(first, end, LANES):
            out = scores[0] + row * pitch + column, pitch
            matmul_tile(s, (a + row * dim, dim), 1, (transposed + column, pitch), dim, out)


@compiled
def _matmul_banded(
    s: Array, scores: int, row_step: int, column_step: int, b: int, out: int, shape: Shape
) -> None:
    """out = scores @ b, inside the window. Swapping the two steps transposes `scores`."""
    tokens, dim, reach = shape
    for row in range(0, tokens, TILE):
        first, end = max(row - reach, 0), min(row + TILE + reach, tokens)
        band = scores + row * row_step + first * column_step, row_step
        for c in range(0, dim, LANES):
            result = out + row * dim + c, dim
            matmul_tile(s, band, column_step, (b + first * dim + c, dim), end - first, result)


@compiled
def _softmax(s: Array, scores: Matrix, shape: Shape) -> None:
    tokens, dim, reach = shape
    for row in range(tokens):
        start, (first, end) = scores[0] + row * scores[1], _column_range(row, shape)
        for column in range(first, row - reach):
            s[np.uint64(start + column)] = -np.inf
        for column in range(min(row + reach + 1, tokens), end):
            s[np.uint64(start + column)] = -np.inf
        row_max, sums = splat(-np.inf), splat(0.0)
        for i in range(start + first, start + end, LANES):
            row_max = maximum(row_max, load(s, i))
        row_max, scale = splat(reduce_max(row_max)), splat(1 / np.sqrt(dim))
        for i in range(start + first, start + end, LANES):
            weight = exp_nonpositive((load(s, i) - row_max) * scale)
            store(s, i, weight)
            sums = sums + weight
        inverse_sum = splat(1 / reduce_sum(sums))
        for i in range(start + first, start + end, LANES):
            store(s, i, load(s, i) * inverse_sum)


@compiled
def _copy(
    source: Array, a: Matrix, target: Array, b: Matrix, shape: Shape, rotary: Array, sign: float
) -> None:
    """Copy one head, rotated by `sign` times each token's RoPE angles unless `rotary` is empty."""
    tokens, dim, _ = shape
    half = dim // 2
    for token in range(tokens):
        for c in range(0, half, LANES):
            i, j = a[0] + token * a[1] + c, b[0] + token * b[1] + c
            x, y = load(source, i), load(source, i + half)
            if len(rotary):
                cos = load(rotary, token * dim + c)
                sin = load(rotary, token * dim + half + c) * splat(sign)
                x, y = x * cos - y * sin, y * cos + x * sin
            store(target, j, x)
            store(target, j + half, y)


@compiled
def _attention_weights(
    qkv: Array, start: int, width: int, shape: Shape, rotary: Array
) -> tuple[Array, int, int]:
    """Compute the weights. Returns the scratch array, its slot size and the weights' row pitch.

    Six slots hold q, k, v, dy, a result and a transpose. The weights and their gradient follow.
    """
    padded = round_up(shape[0])
    pitch = padded + LANES  # a power of two would map a column to only a few cache sets
    slot = pitch * shape[1]
    s = np.empty(6 * slot + 2 * padded * pitch, np.float32)
    for part in range(4):
        s[part * slot + shape[0] * shape[1] : (part + 1) * slot] = 0
    for part in range(3):
        angles = rotary if part < 2 else rotary[:0]
        _copy(
            qkv, (start + part * width, 3 * width), s, (part * slot, shape[1]), shape, angles, 1.0
        )
    _matmul_transposed(s, 0 * slot, slot, 5 * slot, (6 * slot, pitch), shape)
    _softmax(s, (6 * slot, pitch), shape)
    return s, slot, pitch


@inlined
def _mask_row(task: int, row: int) -> int:
    """The index of the first vector in a row of the dropout mask."""
    return (task << 32) + (row << 16)


@kernel
def forward(
    qkv: Array,
    offsets: Array,
    heads: int,
    dim: int,
    reach: int,
    rotary: Array,
    seed: int,
    threshold: int,
    y: Array,
) -> None:
    width = heads * dim
    for index in prange((len(offsets) - 1) * heads):
        task = np.int64(index)
        token, head = offsets[task // heads], task % heads * dim
        shape = offsets[task // heads + 1] - token, dim, reach
        s, slot, pitch = _attention_weights(qkv, 3 * token * width + head, width, shape, rotary)
        for row in range(shape[0] if threshold else 0):
            first, end = _column_range(row, shape)
            for column in range(first, end, LANES):
                i = 6 * slot + row * pitch + column
                mask = dropout_scales(seed, threshold, _mask_row(task, row) + column)
                store(s, i, load(s, i) * mask)
        _matmul_banded(s, 6 * slot, pitch, np.int64(1), 2 * slot, 4 * slot, shape)
        _copy(s, (4 * slot, dim), y, (token * width + head, width), shape, rotary[:0], 1.0)


@compiled
def _softmax_backward(
    s: Array, weights: Matrix, grads: int, shape: Shape, seed: int, threshold: int, task: int
) -> None:
    """In place: turn the weights' gradient into the scores', and apply dropout to the weights."""
    scale = splat(1 / np.sqrt(shape[1]))
    for row in range(shape[0]):
        (first, end), sums = _column_range(row, shape), splat(0.0)
        w, g = weights[0] + row * weights[1], grads + row * weights[1]
        for column in range(first, end, LANES):
            grad = load(s, g + column)
            if threshold:
                grad = grad * dropout_scales(seed, threshold, _mask_row(task, row) + column)
                store(s, g + column, grad)
            sums = fma(grad, load(s, w + column), sums)
        mean = splat(reduce_sum(sums))
        for column in range(first, end, LANES):
            weight = load(s, w + column)
            store(s, g + column, weight * (load(s, g + column) - mean) * scale)
            if threshold:
                mask = dropout_scales(seed, threshold, _mask_row(task, row) + column)
                store(s, w + column, weight * mask)


@kernel
def backward(
    qkv: Array,
    offsets: Array,
    heads: int,
    dim: int,
    reach: int,
    rotary: Array,
    seed: int,
    threshold: int,
    dy: Array,
    dqkv: Array,
) -> None:
    width = heads * dim
    for index in prange((len(offsets) - 1) * heads):
        task, unit_step = np.int64(index), np.int64(1)
        token, head = offsets[task // heads], task % heads * dim
        shape, start = (offsets[task // heads + 1] - token, dim, reach), 3 * token * width + head
        s, slot, pitch = _attention_weights(qkv, start, width, shape, rotary)
        weights, result = 6 * slot, (4 * slot, dim)
        grads = weights + round_up(shape[0]) * pitch
        _copy(dy, (token * width + head, width), s, (3 * slot, dim), shape, rotary[:0], 1.0)
        _matmul_transposed(s, 3 * slot, 2 * slot, 5 * slot, (grads, pitch), shape)
        _softmax_backward(s, (weights, pitch), grads, shape, seed, threshold, task)
        _matmul_banded(s, grads, pitch, unit_step, slot, result[0], shape)
        _copy(s, result, dqkv, (start, 3 * width), shape, rotary, -1.0)
        _matmul_banded(s, grads, unit_step, pitch, 0 * slot, result[0], shape)
        _copy(s, result, dqkv, (start + width, 3 * width), shape, rotary, -1.0)
        _matmul_banded(s, weights, unit_step, pitch, 3 * slot, result[0], shape)
        _copy(s, result, dqkv, (start + 2 * width, 3 * width), shape, rotary[:0], 1.0)
