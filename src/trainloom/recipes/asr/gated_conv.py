"""The default recogniser."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.nn.conv import Depthwise
from trainloom.ops.packing import Packing
from trainloom.recipes.asr.config import ModelConfig


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.up = nn.Linear(config.width, 2 * config.width)
        self.depthwise = Depthwise(config.width, config.taps)
        self.down = nn.Linear(config.width, config.width)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        a, b = self.up(self.norm(x)).chunk(2, -1)
        return x + self.down(F.silu(self.depthwise(a, packing)) * b)


class GatedConv(nn.Module):
    def __init__(self, config: ModelConfig, mels: int, classes: int) -> None:
        super().__init__()
        self.stem = nn.Linear(8 * mels, config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, 2 * classes)

    @staticmethod
    def output_length(frames: int) -> int:
        return -(-frames // 4) * 2

    def forward(self, features: Tensor, lengths: np.ndarray) -> tuple[Tensor, Packing]:
        x, packing = Packing.of(lengths, features.device).windows(features, 8, 4)
        x = self.stem(x.flatten(1))
        for block in self.blocks:
            x = block(x, packing)
        logits = self.head(self.norm(x)).unflatten(1, (-1, 2)).mT.flatten(0, 1)
        return logits, Packing.of(packing.lengths * 2, features.device)
