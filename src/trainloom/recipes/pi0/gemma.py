"""Gemma's block, which both the language model and the action expert are made of."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainloom.models.lora import Linear
from trainloom.ops.activations import tanh_gelu_gate
from trainloom.ops.dropout import add_with_dropout
from trainloom.ops.jit import autocast_dtype
from trainloom.ops.masked_attention import attend_masked
from trainloom.ops.norm import rms_norm
from trainloom.ops.rotary import rotary_angles, rotate
from trainloom.recipes.pi0.config import ModelConfig, StreamConfig

EPS, THETA = 1e-6, 10_000.0
Pair = tuple[Tensor, Tensor]


class View(NamedTuple):
    """Where a stream's tokens stand, and what they see."""

    turns: Tensor  # [1 or batch, tokens, 2, head size]
    mask: Tensor  # [batch, 1, 1 or tokens * heads, keys]

    @classmethod
    def of(cls, positions: Tensor, size: int, mask: Tensor) -> "View":
        return cls(rotary_angles(positions, size, THETA), mask)

    def turned(self, x: Tensor) -> Tensor:
        """Rotates each head, and lays the heads out as further tokens of a single one."""
        batch, size = len(self.mask), self.turns.shape[-1]
        return rotate(x.view(batch, -1, x.shape[1]), self.turns).view(batch, 1, -1, size)


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, time: None = None) -> tuple[Tensor, None]:
        return rms_norm(x, 1 + self.weight.float(), EPS), None


class TimedNorm(nn.Module):
    """The scale, the shift and a gate for the branch all come from the time."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dense = Linear(width, 3 * width)

    def forward(self, x: Tensor, time: Tensor) -> Pair:
        """`x` is [batch, draws, tokens, channels], and `time` has one token."""
        scale, shift, gate = self.dense(time).float().chunk(3, -1)
        return torch.addcmul(shift, rms_norm(x, eps=EPS), 1 + scale).to(autocast_dtype(x)), gate


class Block(nn.Module):
    def __init__(self, model: ModelConfig, own: StreamConfig, timed: bool, rank: int) -> None:
        super().__init__()
        width, size, norm = own.width, model.head_size, TimedNorm if timed else Norm
        self.norm1, self.norm2 = norm(width), norm(width)
        self.q = Linear(width, model.heads * size, False, rank)
        self.k, self.v = (Linear(width, size, False, rank) for _ in range(2))
        self.out = Linear(model.heads * size, width, False, rank)
        self.gate, self.up = (Linear(width, own.inner, False, rank) for _ in range(2))
        self.down = Linear(own.inner, width, False, rank)

    def forward(
        self,
        x: Tensor,
        view: View,
        time: Tensor | None = None,
        before: Pair | None = None,
        last: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The new `x`, its keys and its values. Of the prefix's `last` block only those count."""
        normed, gate = self.norm1(x, time)
        normed = normed.flatten(0, -2)  # products of plain matrices take fewer calls
        k = view.turned(self.k(normed))
        v = self.v(normed).view_as(k)
        if last:
            return x, k, v
        q = view.turned(self.q(normed))
        keys, values = k, v
        if before:
            keys, values = (
                torch.cat([old.to(q.dtype), new], 2)
                for old, new in zip(before, (k, v), strict=True)
            )
        mixed = attend_masked(q, keys, values, view.mask)
        x = _added(x, self.out(mixed.reshape(len(normed), -1)), gate)
        normed, gate = self.norm2(x, time)
        normed = normed.flatten(0, -2)
        inner = tanh_gelu_gate(self.gate(normed), self.up(normed))
        return _added(x, self.down(inner), gate), k, v


def _added(x: Tensor, branch: Tensor, gate: Tensor | None) -> Tensor:
    branch = branch.view_as(x)
    return add_with_dropout(x, branch, 0) if gate is None else x + gate * branch
