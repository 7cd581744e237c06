"""wav2vec 2.0 (Baevski et al., 2020), which is also the design of XLS-R, MMS and HuBERT.

Convolutions and attention take one clip at a time. So, unlike in the usual padded form, no padding
reaches the stem's norm, and a result does not depend on its batch-mates.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.ops.packing import Packing
from trainloom.recipes.asr.config import AsrConfig, Wav2Vec2Config
from trainloom.recipes.asr.frames import WAV2VEC2_STEM
from trainloom.recipes.asr.output import Output


class StemLayer(nn.Module):
    """On (1, channels, frames)."""

    def __init__(self, config: Wav2Vec2Config, number: int) -> None:
        super().__init__()
        inputs, outputs = (1, *config.stem_widths)[number : number + 2]
        self.conv = nn.Conv1d(inputs, outputs, *WAV2VEC2_STEM[number], bias=config.stem_bias)
        self.norm: nn.Module = nn.Identity()
        if config.stem_norm == "layer":
            self.norm = nn.LayerNorm(outputs)
        elif number == 0:
            self.norm = nn.GroupNorm(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return F.gelu(self.norm(x.mT).mT if isinstance(self.norm, nn.LayerNorm) else self.norm(x))


class Position(nn.Module):
    """A grouped convolution, each of whose taps is a direction and a gain."""

    def __init__(self, width: int, taps: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.direction = nn.Parameter(torch.randn(width, width // groups, taps))
        self.gain = nn.Parameter(torch.full((1, 1, taps), 2 * (width / groups / taps) ** 0.5))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        weight = self.direction * (self.gain / self.direction.square().sum((0, 1)).sqrt())
        taps = weight.shape[2]
        padded = (F.pad(clip.T[None], (taps // 2, (taps - 1) // 2)) for clip in packing.split(x))
        clips = [F.conv1d(clip, weight, self.bias, groups=self.groups)[0].T for clip in padded]
        return x + F.gelu(torch.cat(clips))


class Block(nn.Module):
    def __init__(self, config: Wav2Vec2Config, width: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.norm_first, self.dropout = (
            config.heads,
            config.norm_first,
            nn.Dropout(dropout),
        )
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, config.inner), nn.Linear(config.inner, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.adapter = None
        if size := config.adapter:
            self.adapter = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, size), nn.ReLU(), nn.Linear(size, width)
            )

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        if self.norm_first:
            x = x + self._attend(self.first_norm(x), packing)
            x = x + self._feed(self.second_norm(x))
        else:
            x = self.first_norm(x + self._attend(x, packing))
            x = self.second_norm(x + self._feed(x))
        return x + self.adapter(x) if self.adapter else x

    def _attend(self, x: Tensor, packing: Packing) -> Tensor:
        parts = [
            [clip.transpose(0, 1)[None] for clip in packing.split(y.unflatten(1, (self.heads, -1)))]
            for y in (self.query(x), self.key(x), self.value(x))
        ]
        clips = [F.scaled_dot_product_attention(*one) for one in zip(*parts, strict=True)]
        return self.dropout(self.out(torch.cat(clips, 2)[0].transpose(0, 1).flatten(1)))

    def _feed(self, x: Tensor) -> Tensor:
        return self.dropout(self.down(F.gelu(self.up(x))))


class Wav2Vec2(nn.Module):
    def __init__(self, settings: AsrConfig, classes: int) -> None:
        super().__init__()
        config, model = settings.wav2vec2, settings.model
        heard, width, self.norm_first = config.stem_widths[-1], model.width, config.norm_first
        self.stem = nn.Sequential(*(StemLayer(config, n) for n in range(len(WAV2VEC2_STEM))))
        self.projection_norm = nn.LayerNorm(heard) if config.projection_norm else nn.Identity()
        self.projection = nn.Linear(heard, width)
        self.masked = nn.Parameter(torch.rand(width))  # stands in for a masked frame
        self.position = Position(width, config.position_taps, config.position_groups)
        self.norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(Block(config, width, model.dropout) for _ in range(model.depth))
        self.dropout = nn.Dropout(model.dropout)
        self.head = nn.Linear(width, classes)

    def forward(
        self, samples: Tensor, lengths: np.ndarray | None, kept: Tensor | None = None
    ) -> Output:
        """samples is (samples, 1). kept is (outputs, any): zero in masked frames and channels."""
        packing = Packing.of(lengths, samples.device)
        x, packing = packing.join([self.stem(clip.T[None])[0].T for clip in packing.split(samples)])
        x = self.projection(self.projection_norm(x))
        if kept is not None:
            columns = torch.arange(x.shape[1], device=x.device) * kept.shape[1] // x.shape[1]
            x = torch.where(kept.any(1, keepdim=True), x * kept[:, columns], self.masked)
        x = self.position(x, packing)
        x = self.dropout(x if self.norm_first else self.norm(x))
        for block in self.blocks:
            x = block(x, packing)
        return Output(self.head(self.dropout(self.norm(x) if self.norm_first else x)), packing)
