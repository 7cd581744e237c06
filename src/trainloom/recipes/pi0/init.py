"""Fresh weights."""

import math

import torch
from torch import nn

from trainloom.models.lora import Lora
from trainloom.recipes.pi0 import gemma, siglip
from trainloom.recipes.pi0.model import LONGEST, SHORTEST, Pi0

SLOW = 0.5  # the shortest period of time that a fresh model looks at
CONTRAST = 3.0  # a gain on patches, most of whose pixels are background


@torch.no_grad()
def initialize(model: Pi0) -> None:
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.Embedding):
            module.weight.normal_(std=module.weight[0].numel() ** -0.5)
        if isinstance(module, nn.Linear | nn.Conv2d) and module.bias is not None:
            module.bias.zero_()
        if isinstance(module, nn.LayerNorm | Lora):
            module.reset_parameters()
        if isinstance(module, gemma.Norm):
            module.weight.zero_()
    for module in model.modules():
        if isinstance(module, gemma.Block | siglip.Block):
            module.out.weight.zero_()
            module.down.weight.zero_()
        if isinstance(module, gemma.TimedNorm):  # an open gate, as the branches start at zero
            module.dense.weight.zero_()
            module.dense.bias.chunk(3)[2].fill_(1)
    model.vision.patches.weight *= CONTRAST
    _smooth_positions(model.vision)
    _slow_time(model)
    model.expert.velocity.weight.zero_()


def _smooth_positions(vision: siglip.Siglip) -> None:
    """Near patches start alike, so that where a thing is can be read off linearly."""
    weight = vision.positions.weight
    line = torch.linspace(-1, 1, vision.side, device=weight.device)
    waves = torch.cartesian_prod(line, line) @ torch.randn(2, weight.shape[1])
    weight.copy_((waves + 2 * math.pi * torch.rand(weight.shape[1])).sin())


def _slow_time(model: Pi0) -> None:
    """The fast waves of the time embedding would only be noise to a fresh model."""
    weight = model.expert.time_in.weight
    shares = torch.linspace(0, 1, len(weight) // 2, device=weight.device)
    periods = SHORTEST * (LONGEST / SHORTEST) ** shares
    weight[:, -len(weight) :] *= (periods > SLOW).repeat(2)
