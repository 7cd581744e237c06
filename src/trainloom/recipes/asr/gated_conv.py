"""The default recogniser: a stack of gated convolutions on 40 ms frames.

It has no attention and short kernels. With an hour or two of speech, a model that hears whole
sentences learns them by heart, and one that hears about a word has to learn the sounds.

Half way up it drafts the characters, and the later blocks read that draft and correct its spelling
(self-conditioned CTC; Nozaki and Komatsu, 2021). In training, noise on the draft gives them fresh
mistakes to correct, long after the first half has learnt its data.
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

PATCH, PATCH_STEP, PATCH_CHANNELS = 8, 4, 32  # the stem's filters cover 8 frames by 8 mel bins
DRAFT_KEEP = 0.1  # of the first half's output, which passes beside its draft


class Stem(nn.Module):
    """A strided 2-D convolution, so that one set of filters serves all frequencies."""

    def __init__(self, mels: int, width: int) -> None:
        super().__init__()
        self.filters = nn.Linear(PATCH * PATCH, PATCH_CHANNELS)
        self.mix = nn.Linear(((mels - PATCH) // PATCH_STEP + 1) * PATCH_CHANNELS, width)

    def forward(self, windows: Tensor) -> Tensor:
        patches = windows.unfold(2, PATCH, PATCH_STEP).transpose(1, 2).flatten(2)
        return rms_norm(self.mix(F.relu(self.filters(patches)).flatten(1))).float()


class GatedConv(nn.Module):
    def __init__(self, settings: AsrConfig, classes: int) -> None:
        super().__init__()
        config, mels = settings.model, settings.features.mels
        self.stem = Stem(mels, config.width)
        self.blocks = nn.ModuleList(
            GatedBlock(config.width, config.taps, config.dropout) for _ in range(config.depth)
        )
        self.feedback = nn.Embedding(classes, config.width)
        self.head = NormedLinear(config.width, classes)
        nn.init.normal_(self.feedback.weight, std=0.5)

    def forward(
        self, features: Tensor, lengths: np.ndarray | None, noise: Tensor | None = None
    ) -> Output:
        """noise is (outputs, any), and its columns repeat over the draft's classes."""
        frames = Packing.of(lengths, features.device)
        features = features.to(autocast_dtype(features))  # before the stem copies them four times
        windows, packing = frames.windows(features, PATCH, STRIDE, MARGIN)
        x, rounded = packing.rounded_up(windows)
        x = self.stem(x)
        for number, block in enumerate(self.blocks):
            if number == len(self.blocks) // 2:
                draft = self.head(x)
                x = DRAFT_KEEP * x + self._read(draft.float(), noise)
            x = block(x, rounded)
        return Output(self.head(x)[: windows.shape[0]], packing, draft[: windows.shape[0]])

    def _read(self, draft: Tensor, noise: Tensor | None) -> Tensor:
        if noise is not None:
            frames, classes = draft.shape
            noise = noise.repeat(1, -(-classes // noise.shape[1]))[:, :classes]
            draft = draft + F.pad(noise, (0, 0, 0, frames - len(noise)))
        return draft.softmax(-1) @ self.feedback.weight
