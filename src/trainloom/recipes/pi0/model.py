"""π0 and π0.5: PaliGemma reads images and a prompt, and an action expert turns noise into actions.

The prefix never attends to the actions, so it runs first and fills a KV cache. Training and
sampling share that path. Absent cameras are left out, which equals masking them.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.models.lora import Linear
from trainloom.recipes.pi0.backbone import Backbone
from trainloom.recipes.pi0.config import Pi0Config
from trainloom.recipes.pi0.gemma import AdaptiveRMSNorm, AttentionInputs, Block, KeyValue, RMSNorm
from trainloom.recipes.pi0.siglip import Siglip, blank_embedding

MIN_PERIOD, MAX_PERIOD = 4e-3, 4.0  # periods of the time embedding
MAX_GUIDANCE = 10


class Prefix(NamedTuple):
    """The encoded images and prompts."""

    kv_cache: list[KeyValue]  # the KV cache, one entry per block
    lengths: Tensor
    valid: Tensor  # [batch, tokens], False at padding


class LanguageModel(nn.Module):
    def __init__(self, config: Pi0Config) -> None:
        super().__init__()
        model, stream = config.model, config.language
        self.head_size = model.head_size
        self.tokens = blank_embedding(config.prompt.words, stream.width)
        self.blocks = nn.ModuleList(
            Block(model, stream, False, model.lora) for _ in range(model.depth)
        )
        self.norm = RMSNorm(stream.width)  # unused, and kept for other toolkits

    def forward(self, patches: Tensor, tokens: Tensor, slots: Tensor, valid: Tensor) -> Prefix:
        """Encodes `patches` [images, patches, channels] and `tokens`, all prompts concatenated.

        `slots` has the index of each patch, then of each token, in the flattened [batch, tokens]
        sequence that `valid` masks.
        """
        width = self.tokens.embedding_dim
        token_embeddings = self.tokens(tokens).float() * width**0.5
        embeddings = torch.cat([patches.float().reshape(-1, width), token_embeddings])
        x = embeddings.new_zeros(valid.numel(), width).index_copy(0, slots, embeddings)
        x = x.view(*valid.shape, width)
        kv_cache = []
        positions = torch.arange(valid.shape[1], device=valid.device)[None]
        attention = AttentionInputs.build(positions, self.head_size, valid[:, None, None])
        for block in self.blocks:
            x, k, v = block(x, attention, kv_only=block is self.blocks[-1])
            kv_cache.append((k, v))
        return Prefix(kv_cache, valid.sum(1), valid)


class ActionExpert(nn.Module):
    def __init__(self, config: Pi0Config) -> None:
        super().__init__()
        self.config = model = config.model
        width = config.expert.width
        adaptive_norm = model.variant == "pi05"
        self.state = None if adaptive_norm else Linear(model.dimensions, width)
        self.actions = Linear(model.dimensions, width)
        self.time_in = Linear(width if adaptive_norm else 2 * width, width)
        self.time_out = Linear(width, width)
        self.blocks = nn.ModuleList(
            Block(model, config.expert, adaptive_norm, 0) for _ in range(model.depth)
        )
        self.norm = AdaptiveRMSNorm(width) if adaptive_norm else RMSNorm(width)
        self.velocity = Linear(width, model.dimensions)

    def attention_inputs(self, prefix: Prefix, draws: int) -> AttentionInputs:
        """Each noise draw attends to the prefix and itself. The state token ignores the actions."""
        chunk_tokens = self.config.horizon + (self.state is not None)
        index = torch.arange(draws * chunk_tokens, device=prefix.valid.device)
        draw, step = index // chunk_tokens, index % chunk_tokens
        attends = draw[:, None] == draw
        if self.state is not None:
            attends &= (step[:, None] > 0) | (step == 0)
        attends = attends.repeat_interleave(self.config.heads, 0).expand(len(prefix.valid), -1, -1)
        mask = torch.cat([prefix.valid[:, None].expand(-1, attends.shape[1], -1), attends], 2)
        return AttentionInputs.build(
            prefix.lengths[:, None] + step, self.config.head_size, mask[:, None]
        )

    def forward(
        self, prefix: Prefix, attention: AttentionInputs, state: Tensor, noisy: Tensor, time: Tensor
    ) -> Tensor:
        """The velocity at `noisy` [batch, draws, horizon, dimensions] and `time` [batch, draws]."""
        x = self.actions(noisy)
        time_embedding = _embed_time(time, self.actions.out_features)[:, :, None]
        condition = None
        if self.state is None:
            condition = F.silu(self.time_out(F.silu(self.time_in(time_embedding))))
        else:
            x = torch.cat([x, time_embedding.to(x).expand_as(x)], -1)
            x = self.time_out(F.silu(self.time_in(x)))
            x = torch.cat([self.state(state)[:, None, None].expand_as(x[:, :, :1]), x], 2)
        x = x.float()
        for block, prefix_kv in zip(self.blocks, prefix.kv_cache, strict=True):
            x = block(x, attention, condition, prefix_kv)[0]
        return self.velocity(self.norm(x[:, :, -self.config.horizon :], condition)[0]).float()


def _embed_time(time: Tensor, width: int) -> Tensor:
    fractions = torch.linspace(0, 1, width // 2, device=time.device)
    angles = time[..., None] * (2 * math.pi / (MIN_PERIOD * (MAX_PERIOD / MIN_PERIOD) ** fractions))
    return torch.cat([angles.sin(), angles.cos()], -1)


class Pi0(nn.Module):
    def __init__(self, config: Pi0Config, backbone: Backbone | None = None) -> None:
        super().__init__()
        self.vision = Siglip(config.vision, config.language.width, backbone)
        self.language = LanguageModel(config)
        self.expert = ActionExpert(config)

    def prefix(self, images: Tensor, tokens: Tensor, slots: Tensor, valid: Tensor) -> Prefix:
        # When sharded, every rank must run every block, even if its batch has no images.
        nonempty = images if len(images) else images.new_zeros(1, *images.shape[1:])
        return self.language(self.vision(nonempty)[: len(images)], tokens, slots, valid)

    def velocity(self, prefix: Prefix, state: Tensor, noisy: Tensor, time: Tensor) -> Tensor:
        attention = self.expert.attention_inputs(prefix, time.shape[1])
        return self.expert(prefix, attention, state, noisy, time)

    def sample(
        self,
        prefix: Prefix,
        state: Tensor,
        noise: Tensor,
        dim_mask: Tensor,
        steps: int,
        guide: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """Euler steps from `noise` at time 1 to actions at 0. Masked dimensions stay at zero.

        `guide` is a chunk to agree with, and a weight for each of its steps. That is real-time
        chunking (Black et al., 2025), taking the clean estimate to move just as the sample does.
        """
        attention = self.expert.attention_inputs(prefix, 1)
        dim_mask = dim_mask[:, None, None]
        x = noise[:, None] * dim_mask
        for step in range(steps):
            time = 1 - step / steps
            velocity = self.expert(prefix, attention, state, x, x.new_full((len(x), 1), time))
            if guide:
                target, weights = guide
                gain = (time**2 + (1 - time) ** 2) / max(time * (1 - time), 1e-9)
                error = weights[:, None] * (target - (x - time * velocity))
                # A gain above `steps` would overshoot.
                velocity = velocity - min(gain, MAX_GUIDANCE, steps) * error
            x = x - velocity * dim_mask / steps
        return x[:, 0]
