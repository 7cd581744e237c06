"""RWKV's token shift on packed (tokens, width) sequences: mixes of each token and the one before.

Each of `shares` is the earlier token's part in one mix. A sequence's first token follows its row of
`before`, or zeros.
"""

from collections.abc import Sequence

import numpy as np
from numba import prange
from torch import Tensor

from trainloom.ops.jit import autocast_dtype, kernel, supports_simd
from trainloom.ops.packing import Packing, upload
from trainloom.ops.rows import RowKernels, add, rows_of
from trainloom.ops.simd import LANES, fma, load, splat, store

Array = np.ndarray


def shift_mixes(
    x: Tensor, shares: Sequence[Tensor], before: Tensor | None, packing: Packing
) -> Sequence[Tensor]:
    """The fastest form for this device."""
    if before is not None or not supports_simd(x, x.shape[1]):
        return shift_mixes_reference(x, shares, before, packing)
    mixes = x.new_empty(len(shares), *x.shape, dtype=autocast_dtype(x))
    return _KERNELS([x], [mixes], shares, packing.position.numpy())[0].unbind()


def shift_mixes_reference(
    x: Tensor, shares: Sequence[Tensor], before: Tensor | None, packing: Packing
) -> Sequence[Tensor]:
    earlier, firsts = x.roll(1, 0), upload(packing.offsets[:-1], x.device)
    earlier.index_fill_(0, firsts, 0) if before is None else earlier.index_copy_(0, firsts, before)
    change = earlier - x
    return [x.addcmul(change, share.flatten()) for share in shares]


@kernel
def _forward(x: Array, shares: Array, width: int, position: Array, y: Array) -> None:
    for row in prange(len(position)):
        for c in range(0, width, LANES):
            at = np.int64(row) * width + c
            now = load(x, at)
            change = (load(x, at - width) if position[row] else splat(0.0)) - now
            for mix in range(len(shares) // width):
                store(y, mix * len(x) + at, fma(change, load(shares, mix * width + c), now))


@kernel
def _backward(
    x: Array, shares: Array, width: int, position: Array, dy: Array, dx: Array, sums: Array
) -> None:
    for chunk in prange(len(sums)):
        own = sums[chunk]
        for row in rows_of(chunk, len(position)):
            followed = row + 1 < len(position) and position[row + 1] > 0
            for c in range(0, width, LANES):
                at, grad = row * width + c, splat(0.0)
                change = (load(x, at - width) if position[row] else splat(0.0)) - load(x, at)
                for mix in range(len(shares) // width):
                    now = load(dy, mix * len(x) + at)
                    later = load(dy, mix * len(x) + at + width) if followed else splat(0.0)
                    grad = grad + fma(later - now, load(shares, mix * width + c), now)
                    add(own, mix * width + c, now * change)
                store(dx, at, grad)


_KERNELS = RowKernels(_forward, _backward)
