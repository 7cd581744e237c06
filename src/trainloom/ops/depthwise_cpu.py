"""CPU kernels for the depthwise convolution.

A task takes 16 channels. It copies one sequence at a time into a zero-padded strip that fits the
cache, where the output and both gradients are all the same sliding dot product. No sum crosses
tasks, so results do not depend on the number of threads.
"""

import numpy as np
from numba import prange

from trainloom.ops.jit import inlined, kernel
from trainloom.ops.simd import LANES, fma, load, splat, store

Array = np.ndarray
TILE = 6  # accumulators, which take 12 of AVX2's 16 registers


@inlined
def _sliding_dot(
    a: Array, terms: int, b: Array, step: int, tap_step: int, out: Array, rows: int
) -> None:
    """out[i] += sum(a[j] * b[i * step + j * tap_step] for j < terms), in whole tiles of rows."""
    step, tap_step = step * LANES, tap_step * LANES
    for row in range(0, rows, TILE):
        offset = row * LANES
        s0, s1, s2 = load(out, offset), load(out, offset + LANES), load(out, offset + 2 * LANES)
        s3, s4 = load(out, offset + 3 * LANES), load(out, offset + 4 * LANES)
        s5 = load(out, offset + 5 * LANES)
        for j in range(terms):
            factor, start = load(a, j * LANES), row * step + j * tap_step
            s0 = fma(factor, load(b, start), s0)
            s1 = fma(factor, load(b, start + step), s1)
            s2 = fma(factor, load(b, start + 2 * step), s2)
            s3 = fma(factor, load(b, start + 3 * step), s3)
            s4 = fma(factor, load(b, start + 4 * step), s4)
            s5 = fma(factor, load(b, start + 5 * step), s5)
        for i, total in enumerate((s0, s1, s2, s3, s4, s5)):
            store(out, offset + i * LANES, total)


@inlined
def _aligned_zeros(rows: int) -> Array:
    """Zeroed scratch rows, aligned so that no vector straddles two cache lines."""
    memory = np.zeros((rows + 1) * LANES, np.float32)
    return memory[np.int64(LANES - np.int64(memory.ctypes.data) // 4 % LANES) :]


@inlined
def _gather(x: Array, offset: int, channels: int, frames: int, strip: Array, margin: int) -> None:
    """Copy a sequence into `strip` between two margins of zeros."""
    for t in range(frames):
        store(strip, (margin + t) * LANES, load(x, offset + t * channels))
    for t in range(margin + frames, 2 * margin + frames):
        store(strip, t * LANES, splat(0.0))


@inlined
def _flush(sums: Array, frames: int, y: Array, offset: int, channels: int) -> None:
    """Write the finished sums to `y`, and zero `sums`."""
    for t in range(frames):
        store(y, offset + t * channels, load(sums, t * LANES))
    for t in range(frames + TILE):
        store(sums, t * LANES, splat(0.0))


@kernel
def convolve(
    x: Array, weight: Array, offsets: Array, max_length: int, dilation: int, y: Array
) -> None:
    """x, y: flat (frames, channels). weight: (channels / LANES, taps * LANES)."""
    channels, taps = weight.shape[0] * LANES, weight.shape[1] // LANES
    margin = dilation * (taps // 2)
    for block in prange(weight.shape[0]):
        strip = _aligned_zeros(max_length + 2 * margin + TILE)
        sums = _aligned_zeros(max_length + TILE)
        for i in range(len(offsets) - 1):
            frames = offsets[i + 1] - offsets[i]
            offset = offsets[i] * channels + np.int64(block) * LANES
            _gather(x, offset, channels, frames, strip, margin)
            _sliding_dot(weight[block], taps, strip, 1, dilation, sums, frames)
            _flush(sums, frames, y, offset, channels)


@kernel
def weight_gradient(
    x: Array, dy: Array, offsets: Array, max_length: int, dilation: int, dw: Array
) -> None:
    """x, dy: flat (frames, channels). dw: (channels / LANES, taps * LANES)."""
    channels, taps = dw.shape[0] * LANES, dw.shape[1] // LANES
    margin = dilation * (taps // 2)
    for block in prange(dw.shape[0]):
        strip = _aligned_zeros(max_length + 2 * margin + TILE * dilation)
        upstream = _aligned_zeros(max_length)
        sums = _aligned_zeros(taps + TILE)
        for i in range(len(offsets) - 1):
            frames = offsets[i + 1] - offsets[i]
            offset = offsets[i] * channels + np.int64(block) * LANES
            _gather(x, offset, channels, frames, strip, margin)
            _gather(dy, offset, channels, frames, upstream, 0)
            _sliding_dot(upstream, frames, strip, dilation, 1, sums, taps)
        _flush(sums, taps, dw[block], 0, LANES)
