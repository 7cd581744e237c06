"""Attention over long sequences on a CPU in bf16, as plain matrix products, a head at a time.

Those run in bf16 units, which neither PyTorch's fused CPU kernel nor ours uses. The backward pass
computes the attention weights again, so only one head's are ever in memory.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.ops.packing import padding_rows


def attend_by_head(
    q: Tensor, k: Tensor, v: Tensor, lengths: list[int], key_lengths: list[int]
) -> Tensor:
    """All are packed (tokens, heads, head size). Each sequence of queries has one of keys."""
    return _ByHead.apply(q, k, v, lengths, key_lengths)


def _rounded(x: Tensor) -> Tensor:
    """As (heads, tokens, head size), with zeros up to a round length."""
    return F.pad(x.transpose(0, 1), (0, 0, 0, padding_rows(len(x)))).contiguous()


def _heads(queries: Tensor, keys: Tensor, values: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each head's scaled queries, keys, values and attention weights, for one sequence."""
    scaled = queries * queries.shape[-1] ** -0.5
    for q, k, v in zip(*map(_rounded, (scaled, keys, values)), strict=True):
        scores = q @ k.T
        scores[:, len(keys) :] = -torch.inf
        yield q, k, v, scores.softmax(1)


def _sequences(ctx: Any, of_queries: list[Tensor], of_keys: list[Tensor]) -> Iterator[Any]:
    parts = [x.split(ctx.lengths) for x in of_queries] + [x.split(ctx.key_lengths) for x in of_keys]
    return zip(*parts, strict=True)


class _ByHead(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, lengths: list[int], key_lengths: list[int]
    ) -> Tensor:
        ctx.save_for_backward(q, k, v)
        ctx.lengths, ctx.key_lengths, y = lengths, key_lengths, q.new_empty(q.shape)
        with torch.autocast("cpu", enabled=False):
            for out, *sequence in _sequences(ctx, [y, q], [k, v]):
                for head, (_, _, values, weights) in enumerate(_heads(*sequence)):
                    out[:, head] = (weights @ values)[: len(out)]
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values = ctx.saved_tensors
        grads, scale = [x.new_empty(x.shape) for x in (queries, keys, values)], dy.shape[2] ** -0.5
        parts = _sequences(ctx, [dy, grads[0], queries], [keys, values, *grads[1:]])
        for upstream, dq, *sequence, dk, dv in parts:
            by_head = zip(_heads(*sequence), _rounded(upstream), strict=True)
            for head, ((q, k, v, weights), grad) in enumerate(by_head):
                dscores = torch._softmax_backward_data(grad @ v.T, weights, 1, weights.dtype)
                dq[:, head] = (dscores @ k)[: len(dq)] * scale
                dk[:, head] = (q.T @ dscores).T[: len(dk)]
                dv[:, head] = (grad.T @ weights).T[: len(dv)]
        return *grads, None, None
