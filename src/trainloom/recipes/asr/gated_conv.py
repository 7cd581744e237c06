"""The default recogniser: a stack of gated convolutions on 40 ms frames.

It has no attention and short kernels. With an hour or two of speech, a model that hears whole
sentences learns them by heart, and one that hears about a word has to learn the sounds.
"""

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.nn.conv import Depthwise
from trainloom.ops.dropout import add_dropped
from trainloom.ops.packing import Packing
from trainloom.recipes.asr.config import ModelConfig

STRIDE = 4  # 10 ms frames in one of the model's
MARGIN = 1  # extra outputs at each end of a clip, so that a clipped word still has room
PATCH, PATCH_STEP, PATCH_CHANNELS = 8, 4, 32  # the stem's filters cover 8 frames by 8 mel bins


class Stem(nn.Module):
    """A strided 2-D convolution, so that one set of filters serves all frequencies."""

    def __init__(self, mels: int, width: int) -> None:
        super().__init__()
        self.filters = nn.Linear(PATCH * PATCH, PATCH_CHANNELS)
        self.mix = nn.Linear(((mels - PATCH) // PATCH_STEP + 1) * PATCH_CHANNELS, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, windows: Tensor) -> Tensor:
        patches = windows.unfold(2, PATCH, PATCH_STEP).transpose(1, 2).flatten(2)
        return self.norm(self.mix(F.relu(self.filters(patches)).flatten(1)).float())


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dropout = config.dropout
        self.norm = nn.LayerNorm(config.width)
        self.up = nn.Linear(config.width, 2 * config.width)
        self.depthwise = Depthwise(config.width, config.taps)
        self.down = nn.Linear(config.width, config.width)
        # The block starts as the identity, and its kernels as a blur of their own frame.
        nn.init.zeros_(self.down.weight)
        nn.init.zeros_(self.down.bias)
        nn.init.normal_(self.depthwise.weight, std=0.5 / config.taps**0.5)
        self.depthwise.weight.data[..., config.taps // 2] += 0.5

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        gate, value = self.up(self.norm(x)).chunk(2, -1)
        update = self.down(F.silu(self.depthwise(gate, packing)) * value)
        return add_dropped(x, update, self.dropout if self.training else 0)


class GatedConv(nn.Module):
    def __init__(self, config: ModelConfig, mels: int, classes: int) -> None:
        super().__init__()
        self.stem = Stem(mels, config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, classes)

    @staticmethod
    def output_length(frames: int) -> int:
        return -(-frames // STRIDE) + 2 * MARGIN

    def forward(self, features: Tensor, lengths: np.ndarray) -> tuple[Tensor, Packing]:
        frames = Packing.of(lengths, features.device)
        windows, packing = frames.windows(features, PATCH, STRIDE, MARGIN)
        x, rounded = packing.rounded_up(windows)
        x = self.stem(x)
        for block in self.blocks:
            x = block(x, rounded)
        return self.head(self.norm(x))[: len(windows)], packing
