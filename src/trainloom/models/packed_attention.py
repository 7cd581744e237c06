"""Our attention, in the form in which transformers' encoders call theirs."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from trainloom.ops.attention import AttentionPattern, attend
from trainloom.ops.attention_by_head import attend_by_head
from trainloom.ops.jit import autocast_dtype, supports_simd
from trainloom.ops.packing import Packing, SingleSequence

library: Any = transformers  # whose models have few annotations
NAME = "trainloom_packed"


def use_in(attention_modules: Iterable[Any]) -> None:
    """For a part of a model, whose other parts share its config and keep their own attention."""
    for module in attention_modules:
        module.config = copy.copy(module.config)
        module.config._attn_implementation_internal = NAME


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    packing: Packing | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """From (rows, heads, tokens, size) to (rows, tokens, heads, size).

    With `packing` there is one row. Without it, each row attends to all its keys.
    """
    rows, heads, _tokens, size = query.shape
    by_head = supports_simd(value, size) and autocast_dtype(value) == torch.bfloat16 and not dropout
    if isinstance(packing, SingleSequence) or (packing is None and not by_head):
        sdpa = library.AttentionInterface()["sdpa"]
        return sdpa(module, query, key, value, None, dropout, scaling, is_causal=False)
    if scaling is not None and not math.isclose(factor := scaling * size**0.5, 1):
        query = query * factor
    q, k, v = (
        x.transpose(1, 2).to(autocast_dtype(value)).flatten(0, 1) for x in (query, key, value)
    )
    if packing is None:
        y = attend_by_head(q, k, v, [query.shape[2]] * rows, [key.shape[2]] * rows)
    else:
        pattern = AttentionPattern(heads, sliding_window - 1 if sliding_window else None)
        y = attend(torch.cat([q, k, v], 1).flatten(1), packing, pattern, dropout)
    return y.reshape(rows, -1, heads, size), None


library.AttentionInterface.register(NAME, _attention)
