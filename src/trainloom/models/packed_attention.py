"""Our attention, in the form in which transformers' encoders call theirs."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from trainloom.ops.attention import AttentionPattern, attend
from trainloom.ops.jit import autocast_dtype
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

    With `packing` there is one row. Without it, each row is a whole sequence.
    """
    rows, heads, _tokens, size = query.shape
    is_bf16_cpu = query.is_cpu and autocast_dtype(value) == torch.bfloat16
    if isinstance(packing, SingleSequence) or (packing is None and not is_bf16_cpu):
        sdpa = library.AttentionInterface()["sdpa"]
        return sdpa(module, query, key, value, None, dropout, scaling, is_causal=False)
    if scaling is not None and not math.isclose(factor := scaling * size**0.5, 1):
        query = query * factor
    packing = packing or Packing.of_rows(query[:, 0])
    parts = [x.transpose(1, 2).to(autocast_dtype(value)) for x in (query, key, value)]
    pattern = AttentionPattern(heads, sliding_window - 1 if sliding_window else None)
    y = attend(torch.cat(parts, 2).flatten(2).flatten(0, 1), packing, pattern, dropout)
    return y.view(rows, -1, heads, size), None


library.AttentionInterface.register(NAME, _attention)
