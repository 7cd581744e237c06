"""Bidirectional self-attention within packed sequences.

qkv is (tokens, 3 * width): queries, keys and values, each with its heads concatenated. The result
is (tokens, width).
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.ops import attention_cpu
from trainloom.ops.attention_by_head import attend_by_head
from trainloom.ops.dropout import draw_mask
from trainloom.ops.jit import flat, no_compile, supports_simd
from trainloom.ops.packing import Packing, upload
from trainloom.ops.rotary import rotary_angles, rotate_reference

LONG_SEQUENCE = 128  # from this mean length of a token's sequence, bf16 products beat the kernel


@dataclass(frozen=True)
class AttentionPattern:
    heads: int
    reach: int | None = None  # sliding window: tokens attended to on each side, or all if None
    theta: float | None = None  # base of the rotary embedding (RoPE), or None for no rotation


@no_compile
def attend(
    qkv: Tensor, packing: Packing, pattern: AttentionPattern, dropout: float = 0.0
) -> Tensor:
    """Dispatch to the CPU kernel, to FlashAttention, or to PyTorch's attention with padding."""
    head_dim = qkv.shape[1] // 3 // pattern.heads
    if supports_simd(qkv, head_dim // 2):
        is_plain = pattern == AttentionPattern(pattern.heads) and not dropout
        is_long = np.average(packing.lengths, weights=packing.lengths) >= LONG_SEQUENCE
        if is_plain and is_long and qkv.dtype == torch.bfloat16:
            lengths, (q, k, v) = packing.lengths.tolist(), _split_heads(qkv, packing, pattern)
            return attend_by_head(q, k, v, lengths, lengths).flatten(1)
        return _CpuAttention.apply(qkv.contiguous(), packing, pattern, dropout)
    if qkv.is_cuda and not dropout and _has_flash(qkv, head_dim):
        return _attend_flash(qkv, packing, pattern)
    return attend_padded(qkv, packing, pattern, dropout)


def attend_padded(
    qkv: Tensor, packing: Packing, pattern: AttentionPattern, dropout: float = 0.0
) -> Tensor:
    q, k, v = (packing.pad(x).transpose(1, 2) for x in _split_heads(qkv, packing, pattern))
    positions = torch.arange(q.shape[2], device=q.device)
    mask = positions < upload(packing.lengths, q.device)[:, None, None, None]
    if pattern.reach is not None:  # padding attends to itself: a fully masked row would be NaN
        distance = (positions - positions[:, None]).abs()
        mask = (mask & (distance <= pattern.reach)) | (distance == 0)
    output = F.scaled_dot_product_attention(q, k, v, mask, dropout)
    return packing.unpad(output.transpose(1, 2)).flatten(1)


def _has_flash(qkv: Tensor, head_dim: int) -> bool:
    return (
        qkv.dtype in (torch.bfloat16, torch.float16)
        and head_dim % 8 == 0
        and head_dim <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(qkv.device) >= (8, 0)
        and not torch.are_deterministic_algorithms_enabled()
    )


def _attend_flash(qkv: Tensor, packing: Packing, pattern: AttentionPattern) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    offsets = upload(packing.offsets.astype(np.int32), qkv.device)
    max_length = int(packing.lengths.max())
    reach = -1 if pattern.reach is None else pattern.reach
    q, k, v = (x.contiguous() for x in _split_heads(qkv, packing, pattern))
    output: Any = varlen_attn(
        q, k, v, offsets, offsets, max_length, max_length, window_size=(reach, reach)
    )
    return output.flatten(1)


def _split_heads(qkv: Tensor, packing: Packing, pattern: AttentionPattern) -> tuple[Tensor, ...]:
    """Queries, keys and values as (tokens, heads, head_dim), with RoPE applied to q and k."""
    qk, v = qkv.tensor_split([qkv.shape[1] // 3 * 2], 1)
    if pattern.theta is not None:
        head_dim = v.shape[1] // pattern.heads
        qk = rotate_reference(qk, rotary_angles(packing.position, head_dim, pattern.theta))
    return tuple(x.unflatten(1, (pattern.heads, -1)) for x in (*qk.chunk(2, 1), v))


@functools.lru_cache(maxsize=16)
def _rotary_table(positions: int, head_dim: int, theta: float | None) -> np.ndarray:
    """For each position, the cosines and then the sines."""
    if theta is None:
        return np.empty(0, np.float32)
    return flat(
        rotary_angles(torch.arange(positions), head_dim, theta)[..., head_dim // 2 :].contiguous()
    )


class _CpuAttention(torch.autograd.Function):
    """The backward pass recomputes the attention weights, so only `qkv` is saved."""

    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, packing: Packing, pattern: AttentionPattern, dropout: float
    ) -> Tensor:
        y = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
        head_dim, max_length = y.shape[1] // pattern.heads, int(packing.lengths.max())
        rotary = _rotary_table(1 << max_length.bit_length(), head_dim, pattern.theta)
        reach = max_length if pattern.reach is None else pattern.reach
        ctx.layout = packing.offsets, pattern.heads, head_dim, reach, rotary, *draw_mask(dropout)
        attention_cpu.forward(flat(qkv), *ctx.layout, flat(y))
        ctx.save_for_backward(qkv)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None, None]:
        (qkv,) = ctx.saved_tensors
        dqkv = torch.empty_like(qkv)
        attention_cpu.backward(flat(qkv), *ctx.layout, flat(dy.contiguous()), flat(dqkv))
        return dqkv, None, None, None
