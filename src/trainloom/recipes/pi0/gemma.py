"""Gemma's block, which both the language model and the action expert are made of."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.nn.lora import Linear
from trainloom.recipes.pi0.config import ModelConfig, StreamConfig

EPS, THETA = 1e-6, 10_000.0
Pair = tuple[Tensor, Tensor]


class View(NamedTuple):
    """Where a stream's tokens stand, and what they see."""

    cos: Tensor  # [batch, tokens, 1, head size]
    sin: Tensor  # the same, with its first half negated
    mask: Tensor  # [batch, 1, 1 or tokens * heads, keys]

    @classmethod
    def of(cls, positions: Tensor, size: int, mask: Tensor) -> "View":
        rates = THETA ** -(torch.arange(0, size, 2, device=positions.device) / size)
        angles = positions[..., None, None] * rates
        cos, sin = angles.cos(), angles.sin()
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1), mask)

    def turned(self, x: Tensor) -> Tensor:
        """Rotates each head, and lays the heads out as further tokens of a single one."""
        size = self.cos.shape[-1]
        heads = x.unflatten(2, (-1, size))
        turned = torch.addcmul(heads * self.cos, heads.roll(size // 2, -1), self.sin)
        return turned.to(x.dtype).view(len(x), 1, -1, size)


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, time: None = None) -> tuple[Tensor, None]:
        return F.rms_norm(x, x.shape[-1:], 1 + self.weight.float(), EPS), None


class TimedNorm(nn.Module):
    """The scale, the shift and a gate for the branch all come from the time."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dense = Linear(width, 3 * width)

    def forward(self, x: Tensor, time: Tensor) -> Pair:
        """`x` is [batch, draws, tokens, channels], and `time` has one token."""
        scale, shift, gate = self.dense(time).float().chunk(3, -1)
        return torch.addcmul(shift, F.rms_norm(x, x.shape[-1:], eps=EPS), 1 + scale), gate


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
        normed = normed.flatten(1, -2)
        k, v = view.turned(self.k(normed)), self.v(normed)[:, None]
        if last:
            return x, k, v
        q = view.turned(self.q(normed))
        keys, values = k, v
        if before:
            keys, values = (
                torch.cat([old.to(q.dtype), new], 2)
                for old, new in zip(before, (k, v), strict=True)
            )
        mixed = F.scaled_dot_product_attention(q, keys, values, view.mask)
        x = _added(x, self.out(mixed.reshape(*x.shape[:-1], -1)), gate)
        normed, gate = self.norm2(x, time)
        inner = F.gelu(self.gate(normed), approximate="tanh") * self.up(normed)
        return _added(x, self.down(inner), gate), k, v


def _added(x: Tensor, branch: Tensor, gate: Tensor | None) -> Tensor:
    return x + branch if gate is None else x + gate * branch
