"""SigLIP's vision tower, without its pooling head, and PaliGemma's projection of it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.models.lora import Linear, linear
from trainloom.ops.jit import autocast_dtype
from trainloom.ops.masked_attention import attend_masked
from trainloom.recipes.pi0.backbone import Backbone
from trainloom.recipes.pi0.config import VisionConfig


def blank_embedding(rows: int, width: int) -> nn.Embedding:
    """A zero embedding. Random init on the meta device imports the compiler, taking seconds."""
    return nn.Embedding.from_pretrained(torch.zeros(rows, width), freeze=False)


class LayerNorm(nn.LayerNorm):
    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        y = F.layer_norm(x, x.shape[-1:], self.weight.float(), self.bias.float(), self.eps)
        return y.to(autocast_dtype(x))  # cast once, not in each matmul that reads it


class Block(nn.Module):
    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.q, self.k, self.v, self.out = (Linear(width, width) for _ in range(4))
        self.up, self.down = Linear(width, config.inner), Linear(config.inner, width)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm1(x)
        q, k, v = (
            layer(normed).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        x = x + self.out(attend_masked(q, k, v).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Siglip(nn.Module):
    def __init__(
        self, config: VisionConfig, out_features: int, backbone: Backbone | None = None
    ) -> None:
        super().__init__()
        self.grid_size = config.size // config.patch
        self.backbone = backbone
        channels, kernel = (backbone.width, 1) if backbone else (3, config.patch)
        self.patches = nn.Conv2d(channels, config.width, kernel, kernel)
        self.positions = blank_embedding(self.grid_size**2, config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.norm = LayerNorm(config.width)
        self.projector = Linear(config.width, out_features)

    def forward(self, images: Tensor) -> Tensor:
        """From [images, height, width, 3] in [-1, 1] to [images, patches, channels].

        It also takes the backbone's output in place of the images.
        """
        if self.backbone:
            patches = images.float() if images.ndim == 3 else self.backbone(images)
        else:
            grid = images.unflatten(2, (self.grid_size, -1)).unflatten(1, (self.grid_size, -1))
            patches = grid.transpose(2, 3).flatten(3).flatten(1, 2)
        # A matmul is much faster than the same convolution on a CPU.
        x = linear(patches, self.patches.weight.permute(0, 2, 3, 1).flatten(1), self.patches.bias)
        x = x.float() + self.positions.weight
        for block in self.blocks:
            x = block(x)
        return self.projector(self.norm(x))
