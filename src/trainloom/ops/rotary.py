"""Rotary positions, which pair the two halves of each head."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, inlined, is_small, kernel, supports_simd
from trainloom.ops.rows import CHUNK, RowKernels, empty_as, rows_of
from trainloom.ops.simd import LANES, fma, load, splat, store

Array = np.ndarray


def rotary_rates(size: int, theta: float, device: torch.device) -> Tensor:
    """Radians a token, for each pair of a head's channels."""
    return 1 / theta ** (torch.arange(0, size, 2, device=device) / size)


def rotary_angles(positions: Tensor, size: int, theta: float) -> Tensor:
    """(..., 2, size): the factors on a head, and on that head with its halves swapped."""
    angles = positions[..., None] * rotary_rates(size, theta, positions.device)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos, -sin, sin], -1).unflatten(-1, (2, size))


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    """x is (..., tokens, heads * size). The fastest form for this device."""
    if not supports_simd(x, size := turns.shape[-1]) or is_small(x):
        return rotate_reference(x, turns)
    return _KERNELS([x], [empty_as(x)], (), flat(turns), size)[0]


def rotate_reference(x: Tensor, turns: Tensor) -> Tensor:
    (cos, sin), size = turns.split(1, -2), turns.shape[-1]
    heads = x.unflatten(-1, (-1, size))
    return torch.addcmul(heads * cos, heads.roll(size // 2, -1), sin).to(x.dtype).flatten(-2)


@inlined
def _turn(x: Array, y: Array, chunk: int, width: int, turns: Array, size: int, sign: float) -> None:
    """A head is laid out twice, so that its swapped form can be read from the middle."""
    twice = np.empty(2 * size, np.float32)
    for row in rows_of(chunk, len(x) // width):
        own = 2 * size * row % len(turns)  # the sequences of a batch may share their turns
        for start in range(row * width, (row + 1) * width, size):
            for c in range(0, size, LANES):
                store(twice, c, load(x, start + c))
                store(twice, size + c, load(x, start + c))
            for c in range(0, size, LANES):
                across = load(twice, size // 2 + c) * load(turns, own + size + c) * splat(sign)
                store(y, start + c, fma(load(twice, c), load(turns, own + c), across))


@kernel
def _forward(x: Array, _: Array, width: int, turns: Array, size: int, y: Array) -> None:
    for chunk in prange(-(-len(x) // (width * CHUNK))):
        _turn(x, y, chunk, width, turns, size, 1.0)


@kernel
def _backward(
    x: Array, _: Array, width: int, turns: Array, size: int, dy: Array, dx: Array, sums: Array
) -> None:
    for chunk in prange(len(sums)):
        _turn(dy, dx, chunk, width, turns, size, -1.0)


_KERNELS = RowKernels(_forward, _backward)
