"""The default recogniser: a stack of gated convolutions on 40 ms frames.

It has short kernels and no attention. With an hour or two of speech, a model whose receptive field
spans whole sentences memorises them, and one that spans about a word has to learn the sounds.

Half way up it makes an intermediate prediction, the draft, and the later blocks read that and
correct its spelling (self-conditioned CTC; Nozaki and Komatsu, 2021). In training, noise on the
draft gives them new mistakes to correct, long after the first half has fitted its data.
"""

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


class Stem(nn.Module):
    """A strided 2-D convolution, so that one set of filters serves all frequencies."""

    def __init__(self, mels: int, width: int) -> None:
        super().__init__()
        self.filters = nn.Linear(PATCH * PATCH, PATCH_CHANNELS)
        self.mix = nn.Linear(((mels - PATCH) // PATCH_STRIDE + 1) * PATCH_CHANNELS, width)

    def forward(self, windows: Tensor) -> Tensor:
        patches = windows.unfold(2, PATCH, PATCH_STRIDE).transpose(1, 2).flatten(2)
        return rms_norm(self.mix(F.relu(self.filters(patches)).flatten(1))).float()


class GatedConv(nn.Module):
    def __init__(self, settings: AsrConfig, num_classes: int) -> None:
        super().__init__()
        config, mels = settings.model, settings.features.mels
        self.stem = Stem(mels, config.width)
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
        input_packing = Packing.from_lengths(lengths, features.device)
        features = features.to(autocast_dtype(features))  # before the stem copies them four times
        windows, packing = input_packing.windows(features, PATCH, STRIDE, MARGIN)
        x, padded_packing = packing.rounded_up(windows)
        x = self.stem(x)
        for index, block in enumerate(self.blocks):
            if index == len(self.blocks) // 2:
                draft = self.head(x)
                x = DRAFT_RESIDUAL_SCALE * x + self._embed_draft(draft.float(), noise)
            x = block(x, padded_packing)
        return Output(self.head(x)[: windows.shape[0]], packing, draft[: windows.shape[0]])

    def _embed_draft(self, draft: Tensor, noise: Tensor | None) -> Tensor:
        if noise is not None:
            frames, num_classes = draft.shape
            noise = noise.repeat(1, -(-num_classes // noise.shape[1]))[:, :num_classes]
            draft = draft + F.pad(noise, (0, 0, 0, frames - len(noise)))
        return draft.softmax(-1) @ self.feedback.weight
