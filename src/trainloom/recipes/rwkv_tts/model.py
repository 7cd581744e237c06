"""RWKV-7 (x070, Peng et al., 2025) on packed sequences. Blocks have the official names and shapes.

Ids below the head's size are audio tokens, of which the last is the end. Text tokens follow.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainloom.ops.activations import relu_square
from trainloom.ops.dropout import add_with_dropout
from trainloom.ops.packing import Packing, upload
from trainloom.ops.shift import shift_mixes
from trainloom.ops.time_mix import HEAD_NORM_EPS, wkv_inputs, wkv_output
from trainloom.ops.wkv7 import wkv7
from trainloom.recipes.rwkv_tts.config import HEAD, ModelConfig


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
        shares = self.x_r, self.x_w, self.x_k, self.x_v, self.x_a, self.x_g
        xr, xw, xk, xv, xa, xg = shift_mixes(x, shares, state and state.att, packing)
        r, k, v = self.receptance(xr), self.key(xk), self.value(xv)
        w, a = (xw @ self.w1).tanh() @ self.w2, xa @ self.a1 @ self.a2
        gate = (xg @ self.g1).sigmoid() @ self.g2
        if v_first is None:
            v_first = v
        else:
            v = v.lerp(v_first, torch.addmm(self.v0[0], xv @ self.v1, self.v2).sigmoid())

        w, k, p, b = wkv_inputs((w, k, a), (self.w0, self.a0, self.k_k, self.k_a))
        heads = [one.unflatten(1, (-1, HEAD)) for one in (r, w, k, v, p, b)]
        y, last = wkv7(heads, state and state.wkv, packing)
        y = wkv_output((y.flatten(1), r, k, v, gate), (self.ln_x.weight, self.ln_x.bias, self.r_k))
        return self.output(y), v_first, last


class ChannelMix(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        width, low = config.width, 1 - layer / config.depth
        self.x_k = _vector(1 - (torch.arange(width) / width) ** low**4)
        self.key, self.value = _linear(width, 4 * width, 1), _linear(4 * width, width, 0)

    def forward(self, x: Tensor, state: State | None, packing: Packing) -> Tensor:
        (mixed,) = shift_mixes(x, [self.x_k], state and state.ffn, packing)
        return self.value(relu_square(self.key(mixed)))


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
        x = add_with_dropout(x, update, rate)
        x = add_with_dropout(x, self.ffn(second := self.ln2(x), state, packing), rate)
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
        x, after = self.features(ids, packing, wanted, states)
        return self.head(x), after

    def features(
        self, ids: Tensor, packing: Packing, wanted: Tensor, states: Sequence[State] | None = None
    ) -> tuple[Tensor, list[State]]:
        """Likewise, up to the head's input."""
        audio, text = ids.clamp(max=self.end), (ids - self.end - 1).clamp(min=0)
        x = torch.where(ids[:, None] > self.end, self.text_embed(text), self.audio_embed(audio))
        x, v_first, after = self.ln_in(x), None, []
        if self.training:
            x, packing = packing.rounded_up(x)
        for at, block in enumerate(self.blocks):
            x, v_first, state = block(x, v_first, states[at] if states else None, packing)
            after.append(state)
        return self.ln_out(x.index_select(0, wanted)), after
