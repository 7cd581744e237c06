"""RWKV-7 (x070, Peng et al., 2025) on packed sequences. Blocks have the official names and shapes.

Ids below the head's size are audio tokens, of which the last is the end. Text tokens follow.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.ops.dropout import add_dropped
from trainloom.ops.packing import Packing, upload
from trainloom.ops.wkv7 import wkv7
from trainloom.recipes.rwkv_tts.config import HEAD, ModelConfig

LARGEST_LOG_DECAY = math.exp(-0.5)
HEAD_NORM_EPS = 64e-5


class State(NamedTuple):
    """All that a block remembers of each sequence."""

    att: Tensor  # (sequences, width): the last input
    wkv: Tensor  # (sequences, heads, HEAD, HEAD)
    ffn: Tensor


def _vector(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.reshape(1, 1, -1))


def _linear(inputs: int, outputs: int, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.orthogonal_(layer.weight, gain) if gain else nn.init.zeros_(layer.weight)
    return layer


def _low_rank(width: int, rank: int) -> tuple[nn.Parameter, nn.Parameter]:
    up = nn.init.orthogonal_(torch.empty(rank, width), 0.1 * max(1, math.sqrt(rank / width)))
    return nn.Parameter(torch.zeros(width, rank)), nn.Parameter(up)


def _shifted(x: Tensor, before: Tensor | None, packing: Packing) -> Tensor:
    """Each token's predecessor. That of a sequence's first is `before`, or zero."""
    earlier, firsts = x.roll(1, 0), upload(packing.offsets[:-1], x.device)
    return (
        earlier.index_fill_(0, firsts, 0)
        if before is None
        else earlier.index_copy_(0, firsts, before)
    )


class TimeMix(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        width, depth = config.width, config.depth
        n, high, low = torch.arange(width), layer / max(depth - 1, 1), 1 - layer / depth
        ramp, zigzag = n / (width - 1) - 0.5, 2 * (n % HEAD) / (HEAD - 1) - 1
        zigzag = zigzag * zigzag.abs()
        self.x_r, self.x_w, self.x_k, self.x_v, self.x_a, self.x_g = (
            _vector(1 - (n / width) ** (power * low)) for power in (0.2, 0.9, 0.7, 0.7, 0.9, 0.2)
        )
        self.w0 = _vector(-5.5 + 6 * (n / (width - 1)) ** (1 + high**0.3) + 2.5 * zigzag)
        self.a0 = _vector(-0.19 + 0.3 * zigzag + 0.4 * ramp)
        self.w1, self.w2 = _low_rank(width, config.ranks_or_usual[0])
        self.a1, self.a2 = _low_rank(width, config.ranks_or_usual[1])
        if layer:
            self.v0 = _vector(0.73 - 0.4 * ramp)
            self.v1, self.v2 = _low_rank(width, config.ranks_or_usual[2])
        self.g1, self.g2 = _low_rank(width, config.ranks_or_usual[3])
        self.k_k, self.k_a = _vector(0.71 - 0.1 * ramp), _vector(torch.full((width,), 1.02))
        self.r_k = nn.Parameter(torch.full((width // HEAD, HEAD), -0.04))
        self.receptance, self.key, self.value, self.output = (
            _linear(width, width, gain) for gain in (1, 0.1, 1, 0)
        )
        self.ln_x = nn.GroupNorm(width // HEAD, width, HEAD_NORM_EPS)
        nn.init.constant_(self.ln_x.weight, ((layer + 1) / depth) ** 0.7)

    def forward(
        self, x: Tensor, v_first: Tensor | None, state: State | None, packing: Packing
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The update, the first layer's values, and the last WKV states."""
        change = _shifted(x, state and state.att, packing) - x
        xr, xw, xk, xv, xa, xg = (
            x.addcmul(change, share[0])
            for share in (self.x_r, self.x_w, self.x_k, self.x_v, self.x_a, self.x_g)
        )
        r, k, v = self.receptance(xr), self.key(xk), self.value(xv)
        w = -LARGEST_LOG_DECAY * (self.w0[0] + (xw @ self.w1).tanh() @ self.w2).sigmoid()
        a = torch.addmm(self.a0[0], xa @ self.a1, self.a2).sigmoid()
        gate = (xg @ self.g1).sigmoid() @ self.g2
        if v_first is None:
            v_first = v
        else:
            v = v.lerp(v_first, torch.addmm(self.v0[0], xv @ self.v1, self.v2).sigmoid())

        r, w, k, v, a = (one.unflatten(1, (-1, HEAD)) for one in (r, w, k, v, a))
        k_k, k_a = self.k_k.view(-1, HEAD), self.k_a.view(-1, HEAD)
        removed = k * k_k
        removed = removed * (removed * removed).sum(2, keepdim=True).clamp(min=1e-24).rsqrt()
        k = k * torch.addcmul(1 - k_a, a, k_a)
        y, last = wkv7((r, w, k, v, -removed, removed * a), state and state.wkv, packing)
        # This is ln_x. GroupNorm's own kernel is slow where groups have no extent but channels.
        y = F.layer_norm(y, (HEAD,), eps=HEAD_NORM_EPS)
        y = torch.addcmul(self.ln_x.bias.view(-1, HEAD), y, self.ln_x.weight.view(-1, HEAD))
        y = y.addcmul((r * k * self.r_k).sum(2, keepdim=True), v)
        return self.output(y.flatten(1) * gate), v_first, last


class ChannelMix(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        width, low = config.width, 1 - layer / config.depth
        self.x_k = _vector(1 - (torch.arange(width) / width) ** low**4)
        self.key, self.value = _linear(width, 4 * width, 1), _linear(4 * width, width, 0)

    def forward(self, x: Tensor, state: State | None, packing: Packing) -> Tensor:
        mixed = x.addcmul(_shifted(x, state and state.ffn, packing) - x, self.x_k[0])
        return self.value(self.key(mixed).relu().square())


class Block(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.ln1, self.ln2 = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.att, self.ffn = TimeMix(config, layer), ChannelMix(config, layer)
        self.dropout = config.dropout

    def forward(
        self, x: Tensor, v_first: Tensor | None, state: State | None, packing: Packing
    ) -> tuple[Tensor, Tensor, State]:
        rate, lasts = self.dropout * self.training, upload(packing.offsets[1:] - 1, x.device)
        update, values, wkv = self.att(first := self.ln1(x), v_first, state, packing)
        x = add_dropped(x, update, rate)
        x = add_dropped(x, self.ffn(second := self.ln2(x), state, packing), rate)
        return x, values, State(first.detach()[lasts], wkv, second.detach()[lasts])


class Rwkv(nn.Module):
    def __init__(self, config: ModelConfig, text_size: int, codebook: int) -> None:
        super().__init__()
        width, self.end = config.width, codebook
        self.text_embed = nn.Embedding(text_size, width)
        self.audio_embed = nn.Embedding(codebook + 1, width)
        for embedding in (self.text_embed, self.audio_embed):
            nn.init.uniform_(embedding.weight, -1e-4, 1e-4)
        self.ln_in, self.ln_out = nn.LayerNorm(width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(Block(config, layer) for layer in range(config.depth))
        self.head = _linear(width, codebook + 1, 0.5 * max(1, math.sqrt((codebook + 1) / width)))

    def forward(
        self, ids: Tensor, packing: Packing, wanted: Tensor, states: Sequence[State] | None = None
    ) -> tuple[Tensor, list[State]]:
        """Logits at the `wanted` places alone, and the states after each sequence."""
        audio, text = ids.clamp(max=self.end), (ids - self.end - 1).clamp(min=0)
        x = torch.where(ids[:, None] > self.end, self.text_embed(text), self.audio_embed(audio))
        x, v_first, after = self.ln_in(x), None, []
        if self.training:
            x, packing = packing.rounded_up(x)
        for at, block in enumerate(self.blocks):
            x, v_first, state = block(x, v_first, states[at] if states else None, packing)
            after.append(state)
        return self.head(self.ln_out(x.index_select(0, wanted))), after
