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


def attend_by_head(qkv: Tensor, lengths: list[int], heads: int) -> Tensor:
    """From (tokens, 3 * width) to (tokens, width), within sequences of these lengths."""
    return _ByHead.apply(qkv, lengths, heads)


def _rounded(x: Tensor) -> Tensor:
    """(tokens, ..., head size) as (..., tokens, head size), with zeros up to a round length."""
    return F.pad(x.movedim(0, -2), (0, 0, 0, padding_rows(len(x)))).contiguous()


def _heads(sequence: Tensor, heads: int) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """Each head's scaled queries, keys, values and attention weights."""
    queries, keys, values = _rounded(sequence.unflatten(1, (3, heads, -1)))
    for q, k, v in zip(queries * queries.shape[-1] ** -0.5, keys, values, strict=True):
        scores = q @ k.T
        scores[:, len(sequence) :] = -torch.inf
        yield q, k, v, scores.softmax(1)


class _ByHead(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, lengths: list[int], heads: int) -> Tensor:
        y = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
        outputs = y.unflatten(1, (heads, -1)).split(lengths)
        with torch.autocast("cpu", enabled=False):
            for sequence, out in zip(qkv.split(lengths), outputs, strict=True):
                for head, (_, _, v, weights) in enumerate(_heads(sequence, heads)):
                    out[:, head] = (weights @ v)[: len(out)]
        ctx.save_for_backward(qkv)
        ctx.lengths, ctx.heads = lengths, heads
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        (qkv,), lengths, heads = ctx.saved_tensors, ctx.lengths, ctx.heads
        dy = dy.unflatten(1, (heads, -1))
        dqkv, scale = qkv.new_empty(len(qkv), 3, *dy.shape[1:]), dy.shape[2] ** -0.5
        for sequence, upstream, out in zip(
            *(x.split(lengths) for x in (qkv, dy, dqkv)), strict=True
        ):
            by_head = zip(_heads(sequence, heads), _rounded(upstream), strict=True)
            for head, ((q, k, v, weights), grad) in enumerate(by_head):
                dscores = torch._softmax_backward_data(grad @ v.T, weights, 1, weights.dtype)
                grads = dscores @ k * scale, (q.T @ dscores).T, (grad.T @ weights).T
                out[:, :, head] = torch.stack(grads, 1)[: len(out)]
        return dqkv.flatten(1), None, None
