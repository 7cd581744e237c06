"""The Gemma block, used by both the language model and the action expert."""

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

EPS = 1e-6
ROPE_THETA = 10_000.0
KeyValue = tuple[Tensor, Tensor]


class AttentionInputs(NamedTuple):
    """Rotary embeddings and attention mask, shared by all blocks of a stack."""

    rotary: Tensor  # [1 or batch, tokens, 2, head size]
    mask: Tensor  # [batch, 1, 1 or tokens * heads, keys]

    @classmethod
    def build(cls, positions: Tensor, head_size: int, mask: Tensor) -> "AttentionInputs":
        return cls(rotary_angles(positions, head_size, ROPE_THETA), mask)

    def apply_rotary(self, x: Tensor) -> Tensor:
        """Rotates each head, and folds the heads into the token axis for multi-query attention."""
        batch, head_size = len(self.mask), self.rotary.shape[-1]
        return rotate(x.view(batch, -1, x.shape[1]), self.rotary).view(batch, 1, -1, head_size)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, time_embedding: None = None) -> tuple[Tensor, None]:
        return rms_norm(x, 1 + self.weight.float(), EPS), None


class AdaptiveRMSNorm(nn.Module):
    """Predicts its scale, its shift and the residual gate from the time embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dense = Linear(width, 3 * width)

    def forward(self, x: Tensor, time_embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the output and the gate.

        `x` is [batch, draws, tokens, channels], and `time_embedding` [batch, draws, 1, channels].
        """
        scale, shift, gate = self.dense(time_embedding).float().chunk(3, -1)
        return torch.addcmul(shift, rms_norm(x, eps=EPS), 1 + scale).to(autocast_dtype(x)), gate


class Block(nn.Module):
    def __init__(
        self, model: ModelConfig, stream: StreamConfig, adaptive_norm: bool, lora_rank: int
    ) -> None:
        super().__init__()
        width, head_size = stream.width, model.head_size
        norm = AdaptiveRMSNorm if adaptive_norm else RMSNorm
        self.norm1, self.norm2 = norm(width), norm(width)
        self.q = Linear(width, model.heads * head_size, False, lora_rank)
        self.k, self.v = (Linear(width, head_size, False, lora_rank) for _ in range(2))
        self.out = Linear(model.heads * head_size, width, False, lora_rank)
        self.gate, self.up = (Linear(width, stream.inner, False, lora_rank) for _ in range(2))
        self.down = Linear(stream.inner, width, False, lora_rank)

    def forward(
        self,
        x: Tensor,
        attention: AttentionInputs,
        time_embedding: Tensor | None = None,
        prefix_kv: KeyValue | None = None,
        kv_only: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the hidden states, keys and values. With `kv_only`, `x` comes back unchanged."""
        normed, gate = self.norm1(x, time_embedding)
        normed = normed.flatten(0, -2)  # 2D matmuls take fewer calls
        k = attention.apply_rotary(self.k(normed))
        v = self.v(normed).view_as(k)
        if kv_only:
            return x, k, v
        q = attention.apply_rotary(self.q(normed))
        keys, values = k, v
        if prefix_kv:
            keys, values = (
                torch.cat([cached.to(q.dtype), new], 2)
                for cached, new in zip(prefix_kv, (k, v), strict=True)
            )
        attended = attend_masked(q, keys, values, attention.mask)
        x = _add_residual(x, self.out(attended.reshape(len(normed), -1)), gate)
        normed, gate = self.norm2(x, time_embedding)
        normed = normed.flatten(0, -2)
        inner = tanh_gelu_gate(self.gate(normed), self.up(normed))
        return _add_residual(x, self.down(inner), gate), k, v


def _add_residual(x: Tensor, branch: Tensor, gate: Tensor | None) -> Tensor:
    branch = branch.view_as(x)
    return add_with_dropout(x, branch, 0) if gate is None else x + gate * branch
