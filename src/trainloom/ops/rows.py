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
from trainloom.ops.lanes import load, store

CHUNK = 64  # rows that share partial sums. Being fixed, it makes the thread count irrelevant.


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
        table = torch.cat([one.flatten() for one in weights]).float() if weights else torch.empty(0)
        layout = inputs[0].shape[-1], *constants
        return _Rows.apply(self, layout, list(outputs), table, *(x.contiguous() for x in inputs))


def empty_as(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Any) -> tuple[Tensor, ...]:
        ctx.kernels, ctx.layout, outputs, table, *inputs = given
        ctx.kernels.forward(*map(flat, inputs), flat(table), *ctx.layout, *map(flat, outputs))
        ctx.save_for_backward(*inputs, table)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, table = saved = ctx.saved_tensors
        grads = [torch.empty_like(x) for x in inputs]
        sums = table.new_zeros(-(-inputs[0].shape[:-1].numel() // CHUNK), len(table))
        changes = (flat(x.contiguous()) for x in (*upstream, *grads))
        ctx.kernels.backward(*map(flat, saved), *ctx.layout, *changes, sums.numpy())
        return None, None, None, sums.sum(0) if len(table) else None, *grads


@inlined
def rows_of(chunk: int, rows: int) -> range:
    first: Any = np.int64(chunk) * CHUNK
    return range(first, min(first + CHUNK, rows))


@inlined
def add(array: np.ndarray, at: int, value: Any) -> None:
    store(array, at, load(array, at) + value)
