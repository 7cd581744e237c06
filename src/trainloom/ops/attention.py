"""Self-attention in both directions within packed sequences.

qkv is (tokens, 3 * width): queries, keys and values, each head after head. The result is
(tokens, width).
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.ops import attention_cpu
from trainloom.ops.dropout import draw_mask
from trainloom.ops.jit import flat, no_compile, supports_simd
from trainloom.ops.packing import Packing, upload
from trainloom.ops.rotary import rotary_angles, rotate_reference


@dataclass(frozen=True)
class Pattern:
    heads: int
    reach: int | None = None  # tokens seen on each side; all of them if None
    theta: float | None = None  # the base of rotary positions, which pair a head's two halves


@no_compile
def attend(qkv: Tensor, packing: Packing, pattern: Pattern, dropout: float = 0.0) -> Tensor:
    """The fastest form for this device."""
    size = qkv.shape[1] // 3 // pattern.heads
    if supports_simd(qkv, size // 2):
        return _CpuAttention.apply(qkv.contiguous(), packing, pattern, dropout)
    if qkv.is_cuda and not dropout and _has_flash(qkv, size):
        return _attend_flash(qkv, packing, pattern)
    return attend_padded(qkv, packing, pattern, dropout)


def attend_padded(qkv: Tensor, packing: Packing, pattern: Pattern, dropout: float = 0.0) -> Tensor:
    q, k, v = (packing.pad(x).transpose(1, 2) for x in _heads(qkv, packing, pattern))
    place = torch.arange(q.shape[2], device=q.device)
    seen = place < upload(packing.lengths, q.device)[:, None, None, None]
    if pattern.reach is not None:  # padding sees itself, since a row of nothing would be NaN
        apart = (place - place[:, None]).abs()
        seen = (seen & (apart <= pattern.reach)) | (apart == 0)
    mixed = F.scaled_dot_product_attention(q, k, v, seen, dropout)
    return packing.unpad(mixed.transpose(1, 2)).flatten(1)


def _has_flash(qkv: Tensor, size: int) -> bool:
    return (
        qkv.dtype in (torch.bfloat16, torch.float16)
        and size % 8 == 0
        and size <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(qkv.device) >= (8, 0)
        and not torch.are_deterministic_algorithms_enabled()
    )


def _attend_flash(qkv: Tensor, packing: Packing, pattern: Pattern) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    offsets = upload(packing.offsets.astype(np.int32), qkv.device)
    longest, reach = int(packing.lengths.max()), -1 if pattern.reach is None else pattern.reach
    q, k, v = (x.contiguous() for x in _heads(qkv, packing, pattern))
    mixed: Any = varlen_attn(
        q, k, v, offsets, offsets, longest, longest, window_size=(reach, reach)
    )
    return mixed.flatten(1)


def _heads(qkv: Tensor, packing: Packing, pattern: Pattern) -> tuple[Tensor, ...]:
    """Queries, keys and values as (tokens, heads, size), with the first two rotated."""
    qk, v = qkv.tensor_split([qkv.shape[1] // 3 * 2], 1)
    if pattern.theta is not None:
        size = v.shape[1] // pattern.heads
        qk = rotate_reference(qk, rotary_angles(packing.position, size, pattern.theta))
    return tuple(x.unflatten(1, (pattern.heads, -1)) for x in (*qk.chunk(2, 1), v))


@functools.lru_cache(maxsize=16)
def _table(positions: int, size: int, theta: float | None) -> np.ndarray:
    """For each position, the cosines and then the sines."""
    if theta is None:
        return np.empty(0, np.float32)
    return flat(rotary_angles(torch.arange(positions), size, theta)[..., size // 2 :].contiguous())


class _CpuAttention(torch.autograd.Function):
    """The backward pass computes the weights again, so only `qkv` is kept."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, packing: Packing, pattern: Pattern, rate: float) -> Tensor:
        y = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
        size, longest = y.shape[1] // pattern.heads, int(packing.lengths.max())
        turns = _table(1 << longest.bit_length(), size, pattern.theta)
        reach = longest if pattern.reach is None else pattern.reach
        ctx.layout = packing.offsets, pattern.heads, size, reach, turns, *draw_mask(rate)
        attention_cpu.forward(flat(qkv), *ctx.layout, flat(y))
        ctx.save_for_backward(qkv)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None, None]:
        (qkv,) = ctx.saved_tensors
        dqkv = torch.empty_like(qkv)
        attention_cpu.backward(flat(qkv), *ctx.layout, flat(dy.contiguous()), flat(dqkv))
        return dqkv, None, None, None
