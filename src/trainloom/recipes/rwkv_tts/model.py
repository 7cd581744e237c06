"""RWKV-7 (x070, Peng et al., 2025) on packed sequences. Blocks have the official names and shapes.

Token ids: the audio codebook, then the end token, then text. The head predicts all but the text.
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
from trainloom.recipes.rwkv_tts.config import HEAD_SIZE, ModelConfig


class State(NamedTuple):
    """A block's recurrent state for each sequence."""

    att: Tensor  # (sequences, width): the time mix's last input
    wkv: Tensor  # (sequences, heads, HEAD_SIZE, HEAD_SIZE)
    ffn: Tensor  # (sequences, width): the channel mix's last input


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
        n = torch.arange(width)
        rising, falling = layer / max(depth - 1, 1), 1 - layer / depth
        ramp = n / (width - 1) - 0.5
        zigzag = 2 * (n % HEAD_SIZE) / (HEAD_SIZE - 1) - 1
        zigzag = zigzag * zigzag.abs()
        self.x_r, self.x_w, self.x_k, self.x_v, self.x_a, self.x_g = (
            _vector(1 - (n / width) ** (power * falling))
            for power in (0.2, 0.9, 0.7, 0.7, 0.9, 0.2)
        )
        self.w0 = _vector(-5.5 + 6 * (n / (width - 1)) ** (1 + rising**0.3) + 2.5 * zigzag)
        self.a0 = _vector(-0.19 + 0.3 * zigzag + 0.4 * ramp)
        self.w1, self.w2 = _low_rank(width, config.resolved_ranks[0])
        self.a1, self.a2 = _low_rank(width, config.resolved_ranks[1])
        if layer:
            self.v0 = _vector(0.73 - 0.4 * ramp)
            self.v1, self.v2 = _low_rank(width, config.resolved_ranks[2])
        self.g1, self.g2 = _low_rank(width, config.resolved_ranks[3])
        self.k_k, self.k_a = _vector(0.71 - 0.1 * ramp), _vector(torch.full((width,), 1.02))
        self.r_k = nn.Parameter(torch.full((width // HEAD_SIZE, HEAD_SIZE), -0.04))
        self.receptance, self.key, self.value, self.output = (
            _linear(width, width, gain) for gain in (1, 0.1, 1, 0)
        )
        self.ln_x = nn.GroupNorm(width // HEAD_SIZE, width, HEAD_NORM_EPS)
        nn.init.constant_(self.ln_x.weight, ((layer + 1) / depth) ** 0.7)

    def forward(
        self, x: Tensor, v_first: Tensor | None, state: State | None, packing: Packing
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The residual update, the first layer's values, and the final WKV states."""
        mix_weights = self.x_r, self.x_w, self.x_k, self.x_v, self.x_a, self.x_g
        xr, xw, xk, xv, xa, xg = shift_mixes(x, mix_weights, state and state.att, packing)
        r, k, v = self.receptance(xr), self.key(xk), self.value(xv)
        w, a = (xw @ self.w1).tanh() @ self.w2, xa @ self.a1 @ self.a2
        gate = (xg @ self.g1).sigmoid() @ self.g2
        if v_first is None:
            v_first = v
        else:
            share = torch.addmm(self.v0[0], xv @ self.v1, self.v2).sigmoid()
            v = v.lerp(v_first.to(v.dtype), share)

        w, k, p, b = wkv_inputs((w, k, a), (self.w0, self.a0, self.k_k, self.k_a))
        heads = [tensor.unflatten(1, (-1, HEAD_SIZE)) for tensor in (r, w, k, v, p, b)]
        y, wkv_state = wkv7(heads, state and state.wkv, packing)
        y = wkv_output((y.flatten(1), r, k, v, gate), (self.ln_x.weight, self.ln_x.bias, self.r_k))
        return self.output(y), v_first, wkv_state


class ChannelMix(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        width = config.width
        falling = 1 - layer / config.depth
        self.x_k = _vector(1 - (torch.arange(width) / width) ** falling**4)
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
        dropout = self.dropout if self.training else 0.0
        last_positions = upload(packing.offsets[1:] - 1, x.device)
        att_input = self.ln1(x)
        update, v_first, wkv = self.att(att_input, v_first, state, packing)
        x = add_with_dropout(x, update, dropout)
        ffn_input = self.ln2(x)
        x = add_with_dropout(x, self.ffn(ffn_input, state, packing), dropout)
        new_state = State(
            att_input.detach()[last_positions], wkv, ffn_input.detach()[last_positions]
        )
        return x, v_first, new_state


class Rwkv(nn.Module):
    def __init__(self, config: ModelConfig, text_size: int, codebook: int) -> None:
        super().__init__()
        width = config.width
        self.end = codebook  # id of the end token
        self.text_embed = nn.Embedding(text_size, width)
        self.audio_embed = nn.Embedding(codebook + 1, width)
        for embedding in (self.text_embed, self.audio_embed):
            nn.init.uniform_(embedding.weight, -1e-4, 1e-4)
        self.ln_in, self.ln_out = nn.LayerNorm(width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(Block(config, layer) for layer in range(config.depth))
        self.head = _linear(width, codebook + 1, 0.5 * max(1, math.sqrt((codebook + 1) / width)))

    def forward(
        self,
        ids: Tensor,
        packing: Packing,
        positions: Tensor,
        states: Sequence[State] | None = None,
    ) -> tuple[Tensor, list[State]]:
        """Logits (positions, codebook + 1) at `positions` only, and each block's final state."""
        x, new_states = self.hidden_states(ids, packing, positions, states)
        return self.head(x), new_states

    def hidden_states(
        self,
        ids: Tensor,
        packing: Packing,
        positions: Tensor,
        states: Sequence[State] | None = None,
    ) -> tuple[Tensor, list[State]]:
        """Like `forward`, but returns hidden states (positions, width) instead of logits."""
        audio, text = ids.clamp(max=self.end), (ids - self.end - 1).clamp(min=0)
        x = torch.where(ids[:, None] > self.end, self.text_embed(text), self.audio_embed(audio))
        x = self.ln_in(x)
        v_first = None
        new_states = []
        if self.training:
            x, packing = packing.rounded_up(x)
        for layer, block in enumerate(self.blocks):
            x, v_first, state = block(x, v_first, states[layer] if states else None, packing)
            new_states.append(state)
        return self.ln_out(x.index_select(0, positions)), new_states
