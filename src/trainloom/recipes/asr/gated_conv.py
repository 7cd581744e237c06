"""The default recogniser: a stack of gated convolutions on 40 ms frames.

It has short kernels and no attention. With an hour or two of speech, a model whose receptive field
spans whole sentences memorises them, and one that spans about a word has to learn the sounds.

Half way up it makes an intermediate prediction, the draft, and the later blocks read that and
correct its spelling (self-conditioned CTC; Nozaki and Komatsu, 2021). In training, noise on the
draft gives them new mistakes to correct, long after the first half has fitted its data.
"""

from typing import Any, NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.models.gated import GatedBlock
from trainloom.models.linear import NormedLinear
from trainloom.ops.jit import autocast_dtype
from trainloom.ops.norm import rms_norm
from trainloom.ops.packing import Packing
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.frames import MARGIN, STRIDE
from trainloom.recipes.asr.output import Output

PATCH, PATCH_STRIDE, PATCH_CHANNELS = 8, 4, 32  # the stem's filters cover 8 frames by 8 mel bins
DRAFT_RESIDUAL_SCALE = 0.1  # scale of the first half's hidden state, added to the embedded draft

CONTEXT = 3  # frames of a pretrained encoder's features that its stem joins


class Embedded(NamedTuple):
    frames: Tensor  # packed, and rounded up in number
    padded_packing: Packing
    packing: Packing
    num_frames: int  # before the rounding


class Stem(nn.Module):
    """A strided 2-D convolution, so that one set of filters serves all frequencies."""

    def __init__(self, mels: int, width: int) -> None:
        super().__init__()
        self.filters = nn.Linear(PATCH * PATCH, PATCH_CHANNELS)
        self.mix = nn.Linear(((mels - PATCH) // PATCH_STRIDE + 1) * PATCH_CHANNELS, width)

    def forward(self, features: Tensor, packing: Packing) -> Embedded:
        windows, packing = packing.windows(features, PATCH, STRIDE, MARGIN)
        x, padded_packing = packing.rounded_up(windows)
        patches = x.unfold(2, PATCH, PATCH_STRIDE).transpose(1, 2).flatten(2)
        x = self.mix(F.relu(self.filters(patches)).flatten(1))
        return Embedded(x, padded_packing, packing, windows.shape[0])


class EncoderStem(nn.Module):
    """For a pretrained encoder's features: a projection, which learns the mix of its layers."""

    def __init__(self, num_features: int, width: int) -> None:
        super().__init__()
        self.filters = nn.Linear(num_features, width)
        self.mix = nn.Linear(CONTEXT * width, width)

    def forward(self, features: Tensor, packing: Packing) -> Embedded:
        projected = packing.apply_framewise(self.filters, features)
        windows, packing = packing.windows(projected, CONTEXT, 1, MARGIN)
        x, padded_packing = packing.rounded_up(windows.flatten(1))
        return Embedded(self.mix(x), padded_packing, packing, windows.shape[0])


class GatedConv(nn.Module):
    def __init__(
        self, settings: AsrConfig, num_classes: int, stem: nn.Module | None = None
    ) -> None:
        super().__init__()
        config = settings.model
        self.stem: Any = stem or Stem(settings.features.mels, config.width)
        self.draft_residual = 1.0 if stem else DRAFT_RESIDUAL_SCALE  # pretrained features are kept
        self.blocks = nn.ModuleList(
            GatedBlock(config.width, config.taps, config.dropout) for _ in range(config.depth)
        )
        self.feedback = nn.Embedding(num_classes, config.width)
        self.head = NormedLinear(config.width, num_classes)
        nn.init.normal_(self.feedback.weight, std=0.5)

    def forward(
        self, features: Tensor, lengths: np.ndarray | None, noise: Tensor | None = None
    ) -> Output:
        """`noise` is (output frames, any), and its columns are tiled over the draft's classes."""
        dtype = autocast_dtype(self.head.weight)
        features = features.to(dtype)  # before the stem copies them four times
        input_packing = Packing.from_lengths(lengths, features.device)
        x, padded_packing, packing, num_frames = self.stem(features, input_packing)
        x = rms_norm(x).float()
        for index, block in enumerate(self.blocks):
            if index == len(self.blocks) // 2:
                draft = self.head(x)
                x = self.draft_residual * x + self._embed_draft(draft.float(), noise)
            x = block(x, padded_packing)
        return Output(self.head(x)[:num_frames], packing, draft[:num_frames])

    def _embed_draft(self, draft: Tensor, noise: Tensor | None) -> Tensor:
        if noise is not None:
            frames, num_classes = draft.shape
            noise = noise.repeat(1, -(-num_classes // noise.shape[1]))[:, :num_classes]
            draft = draft + F.pad(noise, (0, 0, 0, frames - len(noise)))
        return draft.softmax(-1) @ self.feedback.weight
