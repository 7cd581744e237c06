"""π0 and π0.5: PaliGemma reads pictures and a prompt, and an expert turns noise into actions.

The prefix never sees the actions, so it runs alone and leaves its keys and values. Training and
sampling share that path. Absent cameras are left out, which equals masking them.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.models.lora import Linear
from trainloom.recipes.pi0.config import Pi0Config
from trainloom.recipes.pi0.gemma import Block, Norm, Pair, TimedNorm, View
from trainloom.recipes.pi0.siglip import Siglip, blank_embedding

SHORTEST, LONGEST = 4e-3, 4.0  # periods of the time embedding


class Prefix(NamedTuple):
    memory: list[Pair]  # each block's keys and values
    lengths: Tensor
    valid: Tensor  # [batch, tokens]


class Language(nn.Module):
    def __init__(self, config: Pi0Config) -> None:
        super().__init__()
        model, own = config.model, config.language
        self.head_size = model.head_size
        self.tokens = blank_embedding(config.prompt.words, own.width)
        self.blocks = nn.ModuleList(
            Block(model, own, False, model.lora) for _ in range(model.depth)
        )
        self.norm = Norm(own.width)  # unused, and kept for other toolkits

    def forward(self, patches: Tensor, tokens: Tensor, places: Tensor, valid: Tensor) -> Prefix:
        """All patches and then all tokens go to `places` among the flattened rows of `valid`."""
        width = self.tokens.embedding_dim
        words = self.tokens(tokens).float() * width**0.5
        given = torch.cat([patches.float().reshape(-1, width), words])
        x = given.new_zeros(valid.numel(), width).index_copy(0, places, given)
        x, memory = x.view(*valid.shape, width), []
        positions = torch.arange(valid.shape[1], device=valid.device)[None]
        view = View.of(positions, self.head_size, valid[:, None, None])
        for block in self.blocks:
            x, k, v = block(x, view, last=block is self.blocks[-1])
            memory.append((k, v))
        return Prefix(memory, valid.sum(1), valid)


class Expert(nn.Module):
    def __init__(self, config: Pi0Config) -> None:
        super().__init__()
        self.config = model = config.model
        width, timed = config.expert.width, model.variant == "pi05"
        self.state = None if timed else Linear(model.dimensions, width)
        self.actions = Linear(model.dimensions, width)
        self.time_in = Linear(width if timed else 2 * width, width)
        self.time_out = Linear(width, width)
        self.blocks = nn.ModuleList(
            Block(model, config.expert, timed, 0) for _ in range(model.depth)
        )
        self.norm = TimedNorm(width) if timed else Norm(width)
        self.velocity = Linear(width, model.dimensions)

    def view(self, prefix: Prefix, draws: int) -> View:
        """Each draw sees the prefix and itself. Its state token does not see its actions."""
        count = self.config.horizon + (self.state is not None)
        order = torch.arange(draws * count, device=prefix.valid.device)
        draw, step = order // count, order % count
        sees = draw[:, None] == draw
        if self.state is not None:
            sees &= (step[:, None] > 0) | (step == 0)
        sees = sees.repeat_interleave(self.config.heads, 0).expand(len(prefix.valid), -1, -1)
        mask = torch.cat([prefix.valid[:, None].expand(-1, sees.shape[1], -1), sees], 2)
        return View.of(prefix.lengths[:, None] + step, self.config.head_size, mask[:, None])

    def forward(
        self, prefix: Prefix, view: View, state: Tensor, noisy: Tensor, time: Tensor
    ) -> Tensor:
        """The velocity of `noisy`, [batch, draws, horizon, dimensions], at [batch, draws]."""
        x, clock = self.actions(noisy), _embedded(time, self.actions.out_features)[:, :, None]
        condition = None
        if self.state is None:
            condition = F.silu(self.time_out(F.silu(self.time_in(clock))))
        else:
            x = self.time_out(F.silu(self.time_in(torch.cat([x, clock.to(x).expand_as(x)], -1))))
            x = torch.cat([self.state(state)[:, None, None].expand_as(x[:, :, :1]), x], 2)
        x = x.float()
        for block, before in zip(self.blocks, prefix.memory, strict=True):
            x = block(x, view, condition, before)[0]
        return self.velocity(self.norm(x[:, :, -self.config.horizon :], condition)[0]).float()


def _embedded(time: Tensor, width: int) -> Tensor:
    shares = torch.linspace(0, 1, width // 2, device=time.device)
    angles = time[..., None] * (2 * math.pi / (SHORTEST * (LONGEST / SHORTEST) ** shares))
    return torch.cat([angles.sin(), angles.cos()], -1)


class Pi0(nn.Module):
    def __init__(self, config: Pi0Config) -> None:
        super().__init__()
        self.vision = Siglip(config.vision, config.language.width)
        self.language = Language(config)
        self.expert = Expert(config)

    def prefix(self, pictures: Tensor, tokens: Tensor, places: Tensor, valid: Tensor) -> Prefix:
        # When sharded, every rank must run every block, with or without pictures of its own.
        some = pictures if len(pictures) else pictures.new_zeros(1, *pictures.shape[1:])
        return self.language(self.vision(some)[: len(pictures)], tokens, places, valid)

    def velocity(self, prefix: Prefix, state: Tensor, noisy: Tensor, time: Tensor) -> Tensor:
        return self.expert(prefix, self.expert.view(prefix, time.shape[1]), state, noisy, time)

    def sample(
        self, prefix: Prefix, state: Tensor, noise: Tensor, used: Tensor, steps: int
    ) -> Tensor:
        """From `noise` at time 1 to actions at 0. Dimensions that are not `used` stay at zero."""
        view, used = self.expert.view(prefix, 1), used[:, None, None]
        x = noise[:, None] * used
        for step in range(steps):
            time = x.new_full((len(x), 1), 1 - step / steps)
            x = x - self.expert(prefix, view, state, x, time) * used / steps
        return x[:, 0]
