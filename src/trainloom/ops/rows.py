"""One autograd function for all CPU kernels that make a single pass over (rows, width) tensors.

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

CHUNK = 64  # rows per partial sum. Fixed, so that results do not depend on the thread count.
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
        """Fill and return the preallocated `outputs`. `weights` are concatenated as the table."""
        layout = inputs[0].shape[-1], *constants
        contiguous = (x.contiguous() for x in inputs)
        return _Rows.apply((self, layout, outputs, len(inputs)), *contiguous, *weights)


def empty_as(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


class _Rows(torch.autograd.Function):
    """NumPy handles the table, since its calls cost a tenth of PyTorch's."""

    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.kernels, layout, outputs, num_inputs = call
        inputs, weights = tensors[:num_inputs], tensors[num_inputs:]
        # A cast copies, so NumPy never sees a weight's own storage.
        rows = [flat(weight.to(torch.float32, copy=True)) for weight in weights]
        ctx.layout = np.concatenate(rows) if rows else _NO_TABLE, *layout
        ctx.shapes = [weight.shape for weight in weights]
        ctx.kernels.forward(*map(flat, inputs), *ctx.layout, *map(flat, outputs))
        ctx.save_for_backward(*inputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        table, width, *_ = ctx.layout
        grads = [torch.empty_like(x) for x in inputs]
        sums = np.zeros((-(-inputs[0].numel() // (width * CHUNK)), len(table)), np.float32)
        flat_grads = [flat(x.contiguous()) for x in (*upstream, *grads)]
        ctx.kernels.backward(*map(flat, inputs), *ctx.layout, *flat_grads, sums)
        rows = zip(sums.sum(0).reshape(-1, width), ctx.shapes, strict=True)
        return None, *grads, *(torch.tensor(row.reshape(shape)) for row, shape in rows)


@inlined
def chunk_rows(chunk: int, rows: int) -> range:
    first: Any = np.int64(chunk) * CHUNK
    return range(first, min(first + CHUNK, rows))


@inlined
def accumulate(array: np.ndarray, index: int, value: Any) -> None:
    store(array, index, load(array, index) + value)
