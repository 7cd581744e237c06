"""wav2vec 2.0 (Baevski et al., 2020), which is also the architecture of XLS-R, MMS and HuBERT.

Convolutions and attention take one clip at a time. So, unlike in the usual padded form, no padding
reaches the stem's norm, and a result does not depend on the other clips in its batch.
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
    """Convolution, normalisation and GELU, on (1, channels, frames)."""

    def __init__(self, config: Wav2Vec2Config, index: int) -> None:
        super().__init__()
        in_channels, out_channels = (1, *config.stem_widths)[index : index + 2]
        self.conv = nn.Conv1d(
            in_channels, out_channels, *WAV2VEC2_STEM[index], bias=config.stem_bias
        )
        self.norm: nn.Module = nn.Identity()
        if config.stem_norm == "layer":
            self.norm = nn.LayerNorm(out_channels)
        elif index == 0:
            self.norm = nn.GroupNorm(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return F.gelu(self.norm(x.mT).mT if isinstance(self.norm, nn.LayerNorm) else self.norm(x))


class ConvPositionEmbedding(nn.Module):
    """A grouped convolution, with weight normalisation at each kernel position."""

    def __init__(self, width: int, kernel_size: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.direction = nn.Parameter(torch.randn(width, width // groups, kernel_size))
        self.gain = nn.Parameter(
            torch.full((1, 1, kernel_size), 2 * (width / groups / kernel_size) ** 0.5)
        )
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        weight = self.direction * (self.gain / self.direction.square().sum((0, 1)).sqrt())
        kernel_size = weight.shape[2]
        padded = (
            F.pad(clip.T[None], (kernel_size // 2, (kernel_size - 1) // 2))
            for clip in packing.split(x)
        )
        clips = [F.conv1d(clip, weight, self.bias, groups=self.groups)[0].T for clip in padded]
        return x + F.gelu(torch.cat(clips))


class Block(nn.Module):
    def __init__(self, config: Wav2Vec2Config, width: int, dropout: float) -> None:
        super().__init__()
        self.heads = config.heads
        self.norm_first = config.norm_first
        self.dropout = nn.Dropout(dropout)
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
            x = x + self._feed_forward(self.second_norm(x))
        else:
            x = self.first_norm(x + self._attend(x, packing))
            x = self.second_norm(x + self._feed_forward(x))
        return x + self.adapter(x) if self.adapter else x

    def _attend(self, x: Tensor, packing: Packing) -> Tensor:
        def split_heads(projected: Tensor) -> list[Tensor]:
            """(1, heads, frames, head size) for each clip."""
            clips = packing.split(projected.unflatten(1, (self.heads, -1)))
            return [clip.transpose(0, 1)[None] for clip in clips]

        queries, keys, values = map(split_heads, (self.query(x), self.key(x), self.value(x)))
        clips = [
            F.scaled_dot_product_attention(query, key, value)
            for query, key, value in zip(queries, keys, values, strict=True)
        ]
        return self.dropout(self.out(torch.cat(clips, 2)[0].transpose(0, 1).flatten(1)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.down(F.gelu(self.up(x))))


class Wav2Vec2(nn.Module):
    def __init__(self, settings: AsrConfig, num_classes: int) -> None:
        super().__init__()
        config, model = settings.wav2vec2, settings.model
        stem_width, width = config.stem_widths[-1], model.width
        self.norm_first = config.norm_first
        self.stem = nn.Sequential(*(StemLayer(config, n) for n in range(len(WAV2VEC2_STEM))))
        self.projection_norm = nn.LayerNorm(stem_width) if config.projection_norm else nn.Identity()
        self.projection = nn.Linear(stem_width, width)
        self.masked = nn.Parameter(torch.rand(width))  # the embedding of a masked frame
        self.position = ConvPositionEmbedding(width, config.position_taps, config.position_groups)
        self.norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(Block(config, width, model.dropout) for _ in range(model.depth))
        self.dropout = nn.Dropout(model.dropout)
        self.head = nn.Linear(width, num_classes)

    def forward(
        self, samples: Tensor, lengths: np.ndarray | None, keep_mask: Tensor | None = None
    ) -> Output:
        """`samples` is (samples, 1). `keep_mask` is (output frames, any), and zero where masked."""
        packing = Packing.from_lengths(lengths, samples.device)
        x, packing = packing.join([self.stem(clip.T[None])[0].T for clip in packing.split(samples)])
        x = self.projection(self.projection_norm(x))
        if keep_mask is not None:
            columns = torch.arange(x.shape[1], device=x.device) * keep_mask.shape[1] // x.shape[1]
            x = torch.where(keep_mask.any(1, keepdim=True), x * keep_mask[:, columns], self.masked)
        x = self.position(x, packing)
        x = self.dropout(x if self.norm_first else self.norm(x))
        for block in self.blocks:
            x = block(x, packing)
        return Output(self.head(self.dropout(self.norm(x) if self.norm_first else x)), packing)
