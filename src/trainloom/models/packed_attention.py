"""Our attention, in the form in which transformers' models call theirs."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from trainloom.ops.attention import LONG_SEQUENCE, AttentionPattern, attend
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

    With `packing` there is one row. Without it, each row attends to all its keys, or in a causal
    module to the earlier ones. A mask must say no more than that.
    """
    rows, heads, tokens, size = query.shape
    by_head = supports_simd(value, size) and autocast_dtype(value) == torch.bfloat16 and not dropout
    sdpa = library.AttentionInterface()["sdpa"]
    causal = packing is None and getattr(module, "is_causal", False)
    if causal and not (by_head and key.shape[2] == tokens >= LONG_SEQUENCE):
        return sdpa(module, query, key, value, attention_mask, dropout, scaling)
    if isinstance(packing, SingleSequence) or (packing is None and not by_head):
        return sdpa(module, query, key, value, None, dropout, scaling, is_causal=False)
    if scaling is not None and not math.isclose(factor := scaling * size**0.5, 1):
        query = query * factor
    q, k, v = (x.to(autocast_dtype(value)) for x in (query, key, value))
    if packing is None:  # the rows' heads pass for those of one sequence, which needs no copy
        q, k, v = (x.flatten(0, 1).transpose(0, 1) for x in (q, k, v))
        y = attend_by_head(q, k, v, [len(q)], [len(k)], causal)
        return y.unflatten(1, (rows, heads)).transpose(0, 1), None
    pattern = AttentionPattern(heads, sliding_window - 1 if sliding_window else None)
    qkv = torch.cat([x[0].transpose(0, 1) for x in (q, k, v)], 1).flatten(1)
    return attend(qkv, packing, pattern, dropout).reshape(1, -1, heads, size), None


library.AttentionInterface.register(NAME, _attention)
