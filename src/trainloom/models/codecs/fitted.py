"""The codec that needs no download: k-means over a few mel frames, a small decoder, Griffin-Lim.

A token names the nearest centre by spectral envelope alone, so none are spent on the harmonics.
The decoder starts from each token's mean frames, and corrects them by the tokens around it.
"""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from trainloom.audio.mel import Mel, griffin_lim
from trainloom.errors import TrainloomError
from trainloom.models.codecs import ASSET
from trainloom.models.gated import GatedBlock
from trainloom.models.linear import NormedLinear
from trainloom.ops.packing import Packing

MEL = Mel()
CEPSTRA = 20  # of each frame, that decide its token
MOST_FRAMES = 300_000  # that it is fitted on: 80 minutes
ROUNDS = 12
BLOCK = 4096  # vectors whose distances are held at once
WIDTH, DEPTH, TAPS = 128, 4, 5  # of the decoder
EPOCHS, BATCH_TOKENS, LEARNING_RATE = 6, 1500, 4e-3


class FittedCodec(nn.Module):
    encoder = MEL
    rate = MEL.sample_rate

    def __init__(self, size: int, frames: int) -> None:
        super().__init__()
        self.size, self.frames = size, frames
        self.centres = nn.Buffer(torch.zeros(size, frames * CEPSTRA))
        self.means = nn.Buffer(torch.zeros(size, frames * MEL.bins))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.entry = nn.Linear(frames * CEPSTRA, WIDTH)
            self.own = nn.Parameter(torch.zeros(size, WIDTH))
            self.blocks = nn.ModuleList(GatedBlock(WIDTH, TAPS, 0) for _ in range(DEPTH))
            self.head = NormedLinear(WIDTH, frames * MEL.bins, bias=False)
        nn.init.zeros_(self.head.weight)

    @classmethod
    def fit(cls, clips: Iterable[np.ndarray], size: int, frames: int) -> "FittedCodec":
        """On the first clips' mels, cut into tokens from each starting frame."""
        runs, total, codec = [], 0, cls(size, frames)
        for mels in clips:
            runs += [_stacked(mels[first:], frames) for first in range(min(frames, len(mels)))]
            if (total := total + len(mels)) > MOST_FRAMES:
                break
        envelopes = torch.cat(list(map(_envelopes, runs)))
        codec.centres[:] = _k_means(envelopes, size)
        every = _nearest(envelopes, codec.centres)
        tokens = every.split([len(run) for run in runs])
        for own, run in zip(tokens, runs, strict=True):
            codec.means.index_add_(0, own, run)
        counts = every.bincount(minlength=size)[:, None]
        codec.means[:] = (codec.means / counts).where(counts > 0, np.log(MEL.floor))
        codec._train(tokens, runs)
        return codec

    @classmethod
    def from_bytes(cls, content: bytes) -> "FittedCodec":
        try:
            stored = safetensors.torch.load(content)
            codec = cls(len(stored["centres"]), stored["centres"].shape[1] // CEPSTRA)
            codec.load_state_dict(stored)
        except (safetensors.SafetensorError, KeyError, RuntimeError):
            raise TrainloomError(f"The model's {ASSET} is damaged. Copy it again.") from None
        return codec

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(self.state_dict())

    def tokens(self, encoded: np.ndarray) -> np.ndarray:
        return _nearest(_envelopes(_stacked(encoded, self.frames)), self.centres).numpy()

    @torch.no_grad()
    def decode(self, tokens: np.ndarray) -> np.ndarray:
        mels = self([torch.from_numpy(tokens)]).view(-1, MEL.bins)
        return griffin_lim(torch.cat([mels, mels[-1:]]), MEL).numpy()

    def forward(self, runs: Sequence[Tensor]) -> Tensor:
        """(tokens, frames * bins)"""
        tokens = torch.cat(list(runs))
        packing = Packing.of(np.array([len(run) for run in runs]), tokens.device)
        centred = self.centres - self.centres.mean(0)
        table = self.entry(centred / (centred.std() + 1e-3)) + self.own
        x = table.index_select(0, tokens)
        for block in self.blocks:
            x = block(x, packing)
        return self.means[tokens] + self.head(x)

    def _train(self, tokens: Sequence[Tensor], runs: Sequence[Tensor]) -> None:
        rng = np.random.default_rng(0)
        order = np.concatenate([rng.permutation(len(runs)) for _ in range(EPOCHS)])
        numbers = np.cumsum([len(runs[at]) for at in order]) // BATCH_TOKENS
        batches = np.split(order, np.flatnonzero(np.diff(numbers)) + 1)
        optimizer = torch.optim.AdamW(self.parameters(), betas=(0.9, 0.98), fused=True)
        for step, batch in enumerate(batches):
            factor = min((step + 1) / 20, 1, 2 - 2 * step / len(batches))
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * factor
            wanted = torch.cat([runs[at] for at in batch])
            nn.functional.mse_loss(self([tokens[at] for at in batch]), wanted).backward()
            optimizer.step()
            optimizer.zero_grad()


def _stacked(mels: np.ndarray, frames: int) -> Tensor:
    """The last frame repeats to fill its token."""
    places = np.arange(len(mels) + -len(mels) % frames).clip(max=len(mels) - 1)
    return torch.from_numpy(mels[places]).float().view(-1, frames * MEL.bins)


def _envelopes(vectors: Tensor) -> Tensor:
    return (vectors.view(-1, MEL.bins) @ _cepstra()).view(len(vectors), -1)


@functools.cache
@torch.inference_mode(False)
def _cepstra() -> Tensor:
    """Loudness and tilt are damped, or they would choose the token."""
    order = torch.arange(CEPSTRA)
    waves = ((torch.arange(MEL.bins)[:, None] + 0.5) * order * (np.pi / MEL.bins)).cos()
    return waves * (((order + 1) / 6).clamp(max=1).sqrt() / MEL.bins**0.5)


def _nearest(vectors: Tensor, centres: Tensor) -> Tensor:
    sizes = centres.square().sum(1)
    distances = (torch.addmm(sizes, part, centres.T, alpha=-2) for part in vectors.split(BLOCK))
    return torch.cat([torch.from_numpy(own.numpy().argmin(1)) for own in distances])


def _k_means(vectors: Tensor, size: int) -> Tensor:
    """A centre that wins nothing, as most do that start in silence, starts again elsewhere."""
    generator, centres = torch.Generator().manual_seed(0), vectors.new_zeros(size, vectors.shape[1])
    counts = torch.zeros(size, 1)
    for _ in range(ROUNDS):
        fresh = vectors[torch.randint(len(vectors), (size,), generator=generator)]
        centres = centres.where(counts > 0, fresh)
        tokens = _nearest(vectors, centres)
        counts = tokens.bincount(minlength=size)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, tokens, vectors)
        centres = (sums / counts).where(counts > 0, centres)
    return centres
