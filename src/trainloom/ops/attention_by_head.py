"""Attention over long sequences on a CPU in bf16, as plain matrix products, a head at a time.

Those run in bf16 units, which neither PyTorch's fused CPU kernel nor ours uses. The backward pass
computes the attention weights again, so only one head's are ever in memory.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import flat, inlined, kernel
from trainloom.ops.packing import padding_rows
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


def attend_by_head(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lengths: list[int],
    key_lengths: list[int],
    causal: bool = False,
) -> Tensor:
    """All are packed (tokens, heads, head size). Each sequence of queries has one of keys."""
    return _ByHead.apply(q, k, v, lengths, key_lengths, causal)


def _rounded(x: Tensor) -> Tensor:
    """As (heads, tokens, head size), with zeros up to a round length."""
    return F.pad(x.transpose(0, 1), (0, 0, 0, padding_rows(len(x)))).contiguous()


def _heads(queries: Tensor, keys: Tensor, values: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each head's scaled queries, keys, values and scores, for one sequence."""
    scaled = queries * queries.shape[-1] ** -0.5
    for q, k, v in zip(*map(_rounded, (scaled, keys, values)), strict=True):
        yield q, k, v, q @ k.T


def _sequences(ctx: Any, of_queries: list[Tensor], of_keys: list[Tensor]) -> Iterator[Any]:
    parts = [x.split(ctx.lengths) for x in of_queries] + [x.split(ctx.key_lengths) for x in of_keys]
    return zip(*parts, strict=True)


class _ByHead(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, *layout: Any) -> Tensor:
        ctx.save_for_backward(q, k, v)
        ctx.lengths, ctx.key_lengths, ctx.causal = layout
        y = q.new_empty(q.shape)
        with torch.autocast("cpu", enabled=False):
            for out, *sequence in _sequences(ctx, [y, q], [k, v]):
                for head, (_, _, values, weights) in enumerate(_heads(*sequence)):
                    _softmax(flat(weights), len(values), len(sequence[1]), ctx.causal)
                    out[:, head] = (weights @ values)[: len(out)]
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values = ctx.saved_tensors
        grads, scale = [torch.empty_like(x) for x in (queries, keys, values)], dy.shape[2] ** -0.5
        parts = _sequences(ctx, [dy, grads[0], queries], [keys, values, *grads[1:]])
        for upstream, dq, *sequence, dk, dv in parts:
            by_head = zip(_heads(*sequence), _rounded(upstream), strict=True)
            for head, ((q, k, v, weights), grad) in enumerate(by_head):
                dscores = grad @ v.T
                _softmax_and_gradient(flat(weights), flat(dscores), len(k), len(dk), ctx.causal)
                dq[:, head] = (dscores @ k)[: len(dq)] * scale
                dk[:, head] = (q.T @ dscores).T[: len(dk)]
                dv[:, head] = (grad.T @ weights).T[: len(dv)]
        return *grads, None, None, None


@inlined
def _exponentials(scores: Array, start: int, num_keys: int, row: Array) -> float:
    """Fills `row` with exp(score - the largest), and zeros past the keys. Returns their sum."""
    for i in range(0, len(row), LANES):
        store(row, i, load(scores, start + i))
    row[num_keys:] = -np.inf
    maxima, sums = splat(-np.inf), splat(0.0)
    for i in range(0, len(row), LANES):
        maxima = maximum(maxima, load(row, i))
    largest = splat(reduce_max(maxima))
    for i in range(0, len(row), LANES):
        value = exp_nonpositive(load(row, i) - largest)
        store(row, i, value)
        sums = sums + value
    return reduce_sum(sums)


@kernel
def _softmax(scores: Array, width: int, num_keys: int, causal: bool) -> None:
    """In place, over the first `num_keys` of each row."""
    for query in prange(len(scores) // width):
        start, row = np.int64(query) * width, np.empty(width, np.float32)
        visible = min(np.int64(query) + 1, num_keys) if causal else num_keys
        scale = splat(1 / _exponentials(scores, start, visible, row))
        for i in range(0, width, LANES):
            store(scores, start + i, load(row, i) * scale)


@kernel
def _softmax_and_gradient(
    scores: Array, grads: Array, width: int, num_keys: int, causal: bool
) -> None:
    """As `_softmax`, and turns the gradient of the weights into that of the scores, in place."""
    for query in prange(len(scores) // width):
        start, row = np.int64(query) * width, np.empty(width, np.float32)
        visible = min(np.int64(query) + 1, num_keys) if causal else num_keys
        total, products = _exponentials(scores, start, visible, row), splat(0.0)
        for i in range(0, width, LANES):
            products = fma(load(row, i), load(grads, start + i), products)
        scale, mean_grad = splat(1 / total), splat(reduce_sum(products) / total)
        for i in range(0, width, LANES):
            weights = load(row, i) * scale
            store(scores, start + i, weights)
            store(grads, start + i, weights * (load(grads, start + i) - mean_grad))
