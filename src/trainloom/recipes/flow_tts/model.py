"""The voice: a text encoder with durations, an estimate of the mels, and a flow that refines it.

Everything is packed (tokens or frames, channels), and mels are standardised.

The flow goes from noise at t = 0 to mels at t = 1 along straight lines. Its network sees what the
estimate leaves unexplained, scaled to unit size, and corrects the best linear guess of the clean
mels (the preconditioning of Karras et al., 2022). So a small one need not carry noise through.
"""

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.models.gated import GatedBlock
from trainloom.models.linear import NormedLinear
from trainloom.ops.packing import Packing
from trainloom.recipes.flow_tts.config import ModelConfig

TEXT_TAPS, FRAME_TAPS, DURATION_DEPTH = 7, 7, 2
RESIDUAL = 0.35  # about the deviation of mels from their estimate
WAVES = 8  # frequencies that encode the flow's time
LONGEST_TOKEN = 200  # frames


class Stack(nn.Module):
    def __init__(self, width: int, depth: int, taps: int, dropout: float, outputs: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(GatedBlock(width, taps, dropout) for _ in range(depth))
        self.head = NormedLinear(width, outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """The last block's output, and the head's."""
        x, rounded = packing.rounded_up(inputs.float())
        for block in self.blocks:
            x = block(x, rounded)
        return x[: inputs.shape[0]], self.head(x)[: inputs.shape[0]].float()


class FlowTtsModel(nn.Module):
    def __init__(self, config: ModelConfig, bins: int, symbols: int, voice_size: int) -> None:
        super().__init__()
        width, dropout = config.width, config.text_dropout
        self.symbols = nn.Embedding(symbols, width)
        # One row for each speaker's name, or for each axis of an encoder's embeddings.
        self.speakers = nn.Parameter(torch.zeros(voice_size, width))
        self.text = Stack(width, config.text_depth, TEXT_TAPS, dropout, bins)
        self.durations = Stack(width, DURATION_DEPTH, TEXT_TAPS, dropout, 1)
        self.spread = NormedLinear(width, width)
        self.timing = nn.Linear(3, width)
        self.frames = Stack(width, config.frame_depth, FRAME_TAPS, 0, bins)
        self.condition = NormedLinear(width, width)
        self.noisy = nn.Linear(bins + 2 * WAVES, width)
        self.flow = Stack(width, config.flow_depth, FRAME_TAPS, 0, bins)
        nn.init.normal_(self.symbols.weight, std=0.5)

    def encode(
        self, tokens: Tensor, voices: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each token: what its frames start from, their mean mels, and the log of their count.

        `voices` is each token's `speakers` row or mix of rows.
        """
        x, means = self.text(self.symbols(tokens) + voices, packing)
        lengths = self.durations(x.detach(), packing)[1][:, 0] + 1
        return packing.each_frame(self.spread, x) + voices, means, lengths

    def estimate(
        self, encoded: Tensor, means: Tensor, since: Tensor, counts: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """For each frame, `since` the start of a token of `counts`: its condition and its mels."""
        share = (since + 0.5) / counts
        timing = torch.stack([2 * share - 1, (share * np.pi).sin(), counts.log() - 1], 1)
        x, change = self.frames(encoded + packing.each_frame(self.timing, timing), packing)
        return packing.each_frame(self.condition, x), means + change

    def denoise(
        self,
        x: Tensor,
        t: Tensor,
        condition: Tensor,
        estimate: Tensor,
        kept: Tensor,
        packing: Packing,
    ) -> tuple[Tensor, Tensor]:
        """The clean mels, and their expected error. t and `kept`, 0 or 1, are (frames, 1)."""
        base, deviation = estimate * kept, 1 + (RESIDUAL - 1) * kept
        rest = x - t * base
        size = ((t * deviation).square() + (1 - t).square()).sqrt()
        angles = t * torch.arange(1, WAVES + 1, device=t.device) * (np.pi / 2)
        inputs = packing.each_frame(
            self.noisy, torch.cat([rest / size, angles.sin(), angles.cos()], 1)
        )
        change, error = self.flow(inputs + condition * kept, packing)[1], deviation * (1 - t) / size
        return base + t * (deviation / size).square() * rest + error * change, error

    def plan(self, tokens: Tensor, voice: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
        """The condition and estimate of one utterance. Rounding the ends keeps the pace right."""
        encoded, means, lengths = self.encode(tokens, voice @ self.speakers, Packing.single(tokens))
        ends = ((lengths.exp() / rate).clamp(1.001, LONGEST_TOKEN).cumsum(0) + 0.5).floor()
        starts = torch.cat([ends.new_zeros(1), ends[:-1]])
        frames = torch.arange(ends[-1].long(), device=ends.device)  # type: ignore[call-overload]
        own = (frames[:, None] >= ends).long().sum(1)
        timing = frames - starts[own], (ends - starts)[own]
        return self.estimate(encoded[own], means[own], *timing, Packing.single(own))

    def velocity(
        self, x: Tensor, t: Tensor, condition: Tensor, estimate: Tensor, kept: Tensor
    ) -> Tensor:
        """Of one utterance, where t and `kept` are scalars."""
        ones = torch.ones_like(x[:, :1])
        clean, _ = self.denoise(x, t * ones, condition, estimate, kept * ones, Packing.single(x))
        return (clean - x) / (1 - t)
