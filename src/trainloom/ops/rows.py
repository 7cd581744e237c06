"""One autograd function for all CPU kernels that go through (rows, width) tensors in one pass.

    forward(*inputs, table, width, *constants, *outputs)
    backward(*inputs, table, width, *constants, *doutputs, *dinputs, sums)

The table holds the weights, in float32 rows of `width`. The backward kernel adds their gradient to
`sums`, which has a copy of the table for each chunk of rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainloom.ops.jit import flat, inlined
from trainloom.ops.simd import load, store

CHUNK = 64  # rows that share partial sums. Being fixed, it makes the thread count irrelevant.
_NO_TABLE = np.empty(0, np.float32)


class RowKernels(NamedTuple):
    forward: Callable[..., None]
    backward: Callable[..., None]

    def __call__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        weights: Sequence[Tensor] = (),
        *constants: Any,
    ) -> tuple[Tensor, ...]:
        """Fills the empty `outputs`. `weights` become the table."""
        layout = inputs[0].shape[-1], *constants
        given = (x.contiguous() for x in inputs)
        return _Rows.apply((self, layout, outputs, len(inputs)), *given, *weights)


def empty_as(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


class _Rows(torch.autograd.Function):
    """NumPy handles the table, since its calls cost a tenth of PyTorch's."""

    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.kernels, layout, outputs, count = call
        inputs, weights = tensors[:count], tensors[count:]
        # A cast copies, so NumPy never sees a weight's own storage.
        rows = [flat(one.to(torch.float32, copy=True)) for one in weights]
        ctx.layout = np.concatenate(rows) if rows else _NO_TABLE, *layout
        ctx.shapes = [one.shape for one in weights]
        ctx.kernels.forward(*map(flat, inputs), *ctx.layout, *map(flat, outputs))
        ctx.save_for_backward(*inputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        grads, (table, width, *_) = [torch.empty_like(x) for x in inputs], ctx.layout
        sums = np.zeros((-(-inputs[0].numel() // (width * CHUNK)), len(table)), np.float32)
        changes = [flat(x.contiguous()) for x in (*upstream, *grads)]
        ctx.kernels.backward(*map(flat, inputs), *ctx.layout, *changes, sums)
        rows = zip(sums.sum(0).reshape(-1, width), ctx.shapes, strict=True)
        return None, *grads, *(torch.tensor(row.reshape(shape)) for row, shape in rows)


@inlined
def rows_of(chunk: int, rows: int) -> range:
    first: Any = np.int64(chunk) * CHUNK
    return range(first, min(first + CHUNK, rows))


@inlined
def add(array: np.ndarray, at: int, value: Any) -> None:
    store(array, at, load(array, at) + value)
