"""RWKV's token shift on packed (tokens, width) sequences: mixes of each token and the one before.

Each of `ratios` is the previous token's weight in one mix. For a sequence's first token, the
previous token is its row of `state`, or zeros.
"""

from collections.abc import Sequence

import numpy as np
from numba import prange
from torch import Tensor

from trainloom.ops.jit import autocast_dtype, kernel, supports_simd
from trainloom.ops.packing import Packing, upload
from trainloom.ops.rows import RowKernels, accumulate, chunk_rows
from trainloom.ops.simd import LANES, fma, load, splat, store

Array = np.ndarray


def shift_mixes(
    x: Tensor, ratios: Sequence[Tensor], state: Tensor | None, packing: Packing
) -> Sequence[Tensor]:
    """x + (previous - x) * ratio for each of `ratios`, as (tokens, width) tensors."""
    if state is not None or not supports_simd(x, x.shape[1]):
        return shift_mixes_reference(x, ratios, state, packing)
    mixes = x.new_empty(len(ratios), *x.shape, dtype=autocast_dtype(x))
    return _KERNELS([x], [mixes], ratios, packing.position.numpy())[0].unbind()


def shift_mixes_reference(
    x: Tensor, ratios: Sequence[Tensor], state: Tensor | None, packing: Packing
) -> Sequence[Tensor]:
    previous, starts = x.roll(1, 0), upload(packing.offsets[:-1], x.device)
    if state is None:
        previous.index_fill_(0, starts, 0)
    else:
        previous.index_copy_(0, starts, state)
    delta = previous - x
    return [x.addcmul(delta, ratio.flatten()) for ratio in ratios]


@kernel
def _forward(x: Array, ratios: Array, width: int, position: Array, y: Array) -> None:
    for row in prange(len(position)):
        for c in range(0, width, LANES):
            i = np.int64(row) * width + c
            current = load(x, i)
            delta = (load(x, i - width) if position[row] else splat(0.0)) - current
            for mix in range(len(ratios) // width):
                store(y, mix * len(x) + i, fma(delta, load(ratios, mix * width + c), current))


@kernel
def _backward(
    x: Array, ratios: Array, width: int, position: Array, dy: Array, dx: Array, sums: Array
) -> None:
    for chunk in prange(len(sums)):
        partial = sums[chunk]
        for row in chunk_rows(chunk, len(position)):
            has_next = row + 1 < len(position) and position[row + 1] > 0
            for c in range(0, width, LANES):
                i, grad = row * width + c, splat(0.0)
                delta = (load(x, i - width) if position[row] else splat(0.0)) - load(x, i)
                for mix in range(len(ratios) // width):
                    current = load(dy, mix * len(x) + i)
                    following = load(dy, mix * len(x) + i + width) if has_next else splat(0.0)
                    grad = grad + fma(following - current, load(ratios, mix * width + c), current)
                    accumulate(partial, mix * width + c, current * delta)
                store(dx, i, grad)


_KERNELS = RowKernels(_forward, _backward)
