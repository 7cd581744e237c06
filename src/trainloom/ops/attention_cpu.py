"""The CPU kernels of `attention`. A task is one head of one sequence, in a scratch array.

Its matrices are float32, filled up with zeros to whole vectors. Products are made in tiles of
4 rows and 16 columns, and only the tiles within reach of the diagonal are ever touched.
"""

import numpy as np
from numba import prange

from trainloom.ops.dropout import factors
from trainloom.ops.jit import compiled, inlined, kernel
from trainloom.ops.simd import LANES, decay, fma, largest, load, maximum, splat, store, total

Array = np.ndarray
Rows = tuple[int, int]  # of a matrix in a flat array: its first element, and the step between rows
Shape = tuple[int, int, int]  # a task's tokens, the head's size and the reach
TILE = 4


@inlined
def whole(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@inlined
def _columns(row: int, shape: Shape) -> tuple[int, int]:
    """The vectors that hold all that the rows of one tile can see."""
    (count, _, reach), first = shape, row // TILE * TILE
    return max(first - reach, 0) // LANES * LANES, whole(min(first + TILE + reach, count))


@inlined
def tile(s: Array, a: Rows, step: int, b: Rows, terms: int, c: Rows) -> None:
    """c = a @ b, where `step` leads along a row of a."""
    at, row, place = np.uint64(a[0]), np.uint64(a[1]), b[0]  # unsigned indices are not wrapped
    c0 = c1 = c2 = c3 = splat(0.0)
    for _ in range(terms):
        vector = load(s, place)
        c0 = fma(splat(s[at]), vector, c0)
        c1 = fma(splat(s[at + row]), vector, c1)
        c2 = fma(splat(s[at + row + row]), vector, c2)
        c3 = fma(splat(s[at + row + row + row]), vector, c3)
        at += np.uint64(step)
        place += b[1]
    store(s, c[0], c0)
    store(s, c[0] + c[1], c1)
    store(s, c[0] + 2 * c[1], c2)
    store(s, c[0] + 3 * c[1], c3)


@compiled
def _compare(s: Array, a: int, b: int, spare: int, square: Rows, shape: Shape) -> None:
    """square = a @ b.T, by way of b's transpose at `spare`."""
    (count, size, _), pitch = shape, square[1]
    for token in range(whole(count)):
        for c in range(size):
            s[np.uint64(spare + c * pitch + token)] = s[np.uint64(b + token * size + c)]
    for row in range(0, count, TILE):
        first, end = _columns(row, shape)
        for column in range(first, end, LANES):
            out = square[0] + row * pitch + column, pitch
            tile(s, (a + row * size, size), 1, (spare + column, pitch), size, out)


@compiled
def _mix(s: Array, square: int, down: int, along: int, b: int, out: int, shape: Shape) -> None:
    """out = square @ b. Swapping the steps `down` and `along` transposes the square."""
    count, size, reach = shape
    for row in range(0, count, TILE):
        first, end = max(row - reach, 0), min(row + TILE + reach, count)
        own = square + row * down + first * along, down
        for c in range(0, size, LANES):
            result = out + row * size + c, size
            tile(s, own, along, (b + first * size + c, size), end - first, result)


@compiled
def _softmax(s: Array, square: Rows, shape: Shape) -> None:
    count, size, reach = shape
    for row in range(count):
        at, (first, end) = square[0] + row * square[1], _columns(row, shape)
        for column in range(first, row - reach):
            s[np.uint64(at + column)] = -np.inf
        for column in range(min(row + reach + 1, count), end):
            s[np.uint64(at + column)] = -np.inf
        top, sums = splat(-np.inf), splat(0.0)
        for place in range(at + first, at + end, LANES):
            top = maximum(top, load(s, place))
        top, scale = splat(largest(top)), splat(1 / np.sqrt(size))
        for place in range(at + first, at + end, LANES):
            weight = decay((load(s, place) - top) * scale)
            store(s, place, weight)
            sums = sums + weight
        share = splat(1 / total(sums))
        for place in range(at + first, at + end, LANES):
            store(s, place, load(s, place) * share)


@compiled
def _copy(
    source: Array, a: Rows, target: Array, b: Rows, shape: Shape, turns: Array, sign: float
) -> None:
    """Rotates by `sign` times each token's angles, unless `turns` is empty."""
    count, size, _ = shape
    half = size // 2
    for token in range(count):
        for c in range(0, half, LANES):
            at, place = a[0] + token * a[1] + c, b[0] + token * b[1] + c
            x, y = load(source, at), load(source, at + half)
            if len(turns):
                cos = load(turns, token * size + c)
                sin = load(turns, token * size + half + c) * splat(sign)
                x, y = x * cos - y * sin, y * cos + x * sin
            store(target, place, x)
            store(target, place + half, y)


@compiled
def _weigh(qkv: Array, at: int, width: int, shape: Shape, turns: Array) -> tuple[Array, int, int]:
    """A scratch array, the size of each of its places for tokens, and the pitch of its squares.

    It has room for q, k, v, dy, a result, a transpose, the weights and their gradient.
    """
    padded = whole(shape[0])
    pitch = padded + LANES  # a power of two would crowd a column into few sets of the cache
    room = pitch * shape[1]
    s = np.empty(6 * room + 2 * padded * pitch, np.float32)
    for part in range(4):
        s[part * room + shape[0] * shape[1] : (part + 1) * room] = 0
    for part in range(3):
        own = turns if part < 2 else turns[:0]
        _copy(qkv, (at + part * width, 3 * width), s, (part * room, shape[1]), shape, own, 1.0)
    _compare(s, 0 * room, room, 5 * room, (6 * room, pitch), shape)
    _softmax(s, (6 * room, pitch), shape)
    return s, room, pitch


@inlined
def _mask_row(task: int, row: int) -> int:
    """The number of the first vector of a row of the dropout mask."""
    return (task << 32) + (row << 16)


@kernel
def forward(
    qkv: Array,
    offsets: Array,
    heads: int,
    size: int,
    reach: int,
    turns: Array,
    seed: int,
    threshold: int,
    y: Array,
) -> None:
    width = heads * size
    for number in prange((len(offsets) - 1) * heads):
        task = np.int64(number)
        token, head = offsets[task // heads], task % heads * size
        shape = offsets[task // heads + 1] - token, size, reach
        s, room, pitch = _weigh(qkv, 3 * token * width + head, width, shape, turns)
        for row in range(shape[0] if threshold else 0):
            first, end = _columns(row, shape)
            for column in range(first, end, LANES):
                at = 6 * room + row * pitch + column
                store(s, at, load(s, at) * factors(seed, threshold, _mask_row(task, row) + column))
        _mix(s, 6 * room, pitch, np.int64(1), 2 * room, 4 * room, shape)
        _copy(s, (4 * room, size), y, (token * width + head, width), shape, turns[:0], 1.0)


@compiled
def _through_softmax(
    s: Array, weights: Rows, grads: int, shape: Shape, seed: int, threshold: int, task: int
) -> None:
    """The weights' gradient becomes that of the scores, and dropout is applied to the weights."""
    scale = splat(1 / np.sqrt(shape[1]))
    for row in range(shape[0]):
        (first, end), sums = _columns(row, shape), splat(0.0)
        w, g = weights[0] + row * weights[1], grads + row * weights[1]
        for column in range(first, end, LANES):
            grad = load(s, g + column)
            if threshold:
                grad = grad * factors(seed, threshold, _mask_row(task, row) + column)
                store(s, g + column, grad)
            sums = fma(grad, load(s, w + column), sums)
        mean = splat(total(sums))
        for column in range(first, end, LANES):
            weight = load(s, w + column)
            store(s, g + column, weight * (load(s, g + column) - mean) * scale)
            if threshold:
                kept = factors(seed, threshold, _mask_row(task, row) + column)
                store(s, w + column, weight * kept)


@kernel
def backward(
    qkv: Array,
    offsets: Array,
    heads: int,
    size: int,
    reach: int,
    turns: Array,
    seed: int,
    threshold: int,
    dy: Array,
    dqkv: Array,
) -> None:
    width = heads * size
    for number in prange((len(offsets) - 1) * heads):
        task, one = np.int64(number), np.int64(1)
        token, head = offsets[task // heads], task % heads * size
        shape, at = (offsets[task // heads + 1] - token, size, reach), 3 * token * width + head
        s, room, pitch = _weigh(qkv, at, width, shape, turns)
        weights, result = 6 * room, (4 * room, size)
        grads = weights + whole(shape[0]) * pitch
        _copy(dy, (token * width + head, width), s, (3 * room, size), shape, turns[:0], 1.0)
        _compare(s, 3 * room, 2 * room, 5 * room, (grads, pitch), shape)
        _through_softmax(s, (weights, pitch), grads, shape, seed, threshold, task)
        _mix(s, grads, pitch, one, room, result[0], shape)
        _copy(s, result, dqkv, (at, 3 * width), shape, turns, -1.0)
        _mix(s, grads, one, pitch, 0 * room, result[0], shape)
        _copy(s, result, dqkv, (at + width, 3 * width), shape, turns, -1.0)
        _mix(s, weights, one, pitch, 3 * room, result[0], shape)
        _copy(s, result, dqkv, (at + 2 * width, 3 * width), shape, turns[:0], 1.0)
