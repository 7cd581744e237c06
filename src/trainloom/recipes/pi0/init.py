"""Weight initialisation."""

import math

import torch
from torch import nn

from trainloom.models.lora import Lora
from trainloom.recipes.pi0 import gemma, siglip
from trainloom.recipes.pi0.model import MAX_PERIOD, MIN_PERIOD, Pi0

MIN_INITIAL_PERIOD = 0.5  # time embedding channels with shorter periods start with zero weights
PATCH_GAIN = 3.0  # because most pixels of a patch are background


@torch.no_grad()
def initialize(model: Pi0) -> None:
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.Embedding):
            module.weight.normal_(std=module.weight[0].numel() ** -0.5)
        if isinstance(module, nn.Linear | nn.Conv2d) and module.bias is not None:
            module.bias.zero_()
        if isinstance(module, nn.LayerNorm | Lora):
            module.reset_parameters()
        if isinstance(module, gemma.RMSNorm):
            module.weight.zero_()
    for module in model.modules():
        if isinstance(module, gemma.Block | siglip.Block):
            module.out.weight.zero_()
            module.down.weight.zero_()
        if isinstance(module, gemma.AdaptiveRMSNorm):  # gate of 1, as the branches start at zero
            module.dense.weight.zero_()
            module.dense.bias.chunk(3)[2].fill_(1)
    model.vision.patches.weight *= 1 if model.vision.backbone else PATCH_GAIN
    _init_position_embedding(model.vision)
    _zero_high_time_frequencies(model)
    model.expert.velocity.weight.zero_()


def _init_position_embedding(vision: siglip.Siglip) -> None:
    """Random Fourier features: nearby patches start alike, so position is linearly decodable."""
    weight = vision.positions.weight
    coordinates = torch.linspace(-1, 1, vision.grid_size, device=weight.device)
    phases = torch.cartesian_prod(coordinates, coordinates) @ torch.randn(2, weight.shape[1])
    weight.copy_((phases + 2 * math.pi * torch.rand(weight.shape[1])).sin())


def _zero_high_time_frequencies(model: Pi0) -> None:
    """The time embedding's high frequencies would only be noise to an untrained model."""
    weight = model.expert.time_in.weight
    fractions = torch.linspace(0, 1, len(weight) // 2, device=weight.device)
    periods = MIN_PERIOD * (MAX_PERIOD / MIN_PERIOD) ** fractions
    weight[:, -len(weight) :] *= (periods > MIN_INITIAL_PERIOD).repeat(2)
