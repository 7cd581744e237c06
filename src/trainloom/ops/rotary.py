"""Rotary position embeddings (RoPE), which pair the two halves of each head."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, inlined, is_small, kernel, supports_simd
from trainloom.ops.rows import CHUNK, RowKernels, chunk_rows, empty_as
from trainloom.ops.simd import LANES, fma, load, splat, store

Array = np.ndarray


def inverse_frequencies(head_dim: int, theta: float, device: torch.device) -> Tensor:
    """The inverse frequencies: radians per token, for each pair of a head's channels."""
    return 1 / theta ** (torch.arange(0, head_dim, 2, device=device) / head_dim)


def rotary_angles(positions: Tensor, head_dim: int, theta: float) -> Tensor:
    """(..., 2, head_dim): cosines for a head, and signed sines for it with its halves swapped."""
    angles = positions[..., None] * inverse_frequencies(head_dim, theta, positions.device)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos, -sin, sin], -1).unflatten(-1, (2, head_dim))


def rotate(x: Tensor, rotary: Tensor) -> Tensor:
    """Apply RoPE to (..., tokens, heads * head_dim). `rotary` comes from `rotary_angles`."""
    if not supports_simd(x, head_dim := rotary.shape[-1]) or is_small(x):
        return rotate_reference(x, rotary)
    return _KERNELS([x], [empty_as(x)], (), flat(rotary), head_dim)[0]


def rotate_reference(x: Tensor, rotary: Tensor) -> Tensor:
    (cos, sin), head_dim = rotary.split(1, -2), rotary.shape[-1]
    heads = x.unflatten(-1, (-1, head_dim))
    return torch.addcmul(heads * cos, heads.roll(head_dim // 2, -1), sin).to(x.dtype).flatten(-2)


@inlined
def _rotate_chunk(
    x: Array, y: Array, chunk: int, width: int, rotary: Array, head_dim: int, sign: float
) -> None:
    """Each head is copied twice in a row, so reading from its middle swaps the halves."""
    doubled = np.empty(2 * head_dim, np.float32)
    for row in chunk_rows(chunk, len(x) // width):
        offset = 2 * head_dim * row % len(rotary)  # a batch's sequences may share their angles
        for start in range(row * width, (row + 1) * width, head_dim):
            for c in range(0, head_dim, LANES):
                store(doubled, c, load(x, start + c))
                store(doubled, head_dim + c, load(x, start + c))
            for c in range(0, head_dim, LANES):
                swapped = (
                    load(doubled, head_dim // 2 + c)
                    * load(rotary, offset + head_dim + c)
                    * splat(sign)
                )
                store(y, start + c, fma(load(doubled, c), load(rotary, offset + c), swapped))


@kernel
def _forward(x: Array, _: Array, width: int, rotary: Array, head_dim: int, y: Array) -> None:
    for chunk in prange(-(-len(x) // (width * CHUNK))):
        _rotate_chunk(x, y, chunk, width, rotary, head_dim, 1.0)


@kernel
def _backward(
    x: Array, _: Array, width: int, rotary: Array, head_dim: int, dy: Array, dx: Array, sums: Array
) -> None:
    for chunk in prange(len(sums)):
        _rotate_chunk(dy, dx, chunk, width, rotary, head_dim, -1.0)


_KERNELS = RowKernels(_forward, _backward)
