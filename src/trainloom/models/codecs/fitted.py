"""The codec that needs no download: k-means over a few mel frames, a small decoder, Griffin-Lim.

A token is the nearest centroid by spectral envelope alone, so no codes are spent on harmonics.
The decoder starts from each token's mean frames, and predicts a residual from its neighbours.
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
NUM_CEPSTRA = 20  # cepstral coefficients per frame that k-means sees
MAX_FIT_FRAMES = 300_000  # 80 minutes
KMEANS_ITERATIONS = 12
DISTANCE_BATCH = 4096  # vectors whose distances are computed at once
WIDTH, DEPTH, KERNEL_SIZE = 128, 4, 5  # of the decoder
EPOCHS, BATCH_TOKENS, LEARNING_RATE = 6, 1500, 4e-3


class FittedCodec(nn.Module):
    encoder = MEL
    rate = MEL.sample_rate

    def __init__(self, size: int, frames: int) -> None:
        super().__init__()
        self.size, self.frames = size, frames
        self.centres = nn.Buffer(torch.zeros(size, frames * NUM_CEPSTRA))
        self.means = nn.Buffer(torch.zeros(size, frames * MEL.bins))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.entry = nn.Linear(frames * NUM_CEPSTRA, WIDTH)
            self.own = nn.Parameter(torch.zeros(size, WIDTH))  # a learned embedding per token
            self.blocks = nn.ModuleList(GatedBlock(WIDTH, KERNEL_SIZE, 0) for _ in range(DEPTH))
            self.head = NormedLinear(WIDTH, frames * MEL.bins, bias=False)
        nn.init.zeros_(self.head.weight)

    @classmethod
    def fit(cls, clips: Iterable[np.ndarray], size: int, frames: int) -> "FittedCodec":
        """Fit on the first clips' mel spectrograms, cut into tokens at every frame offset."""
        codec = cls(size, frames)
        sequences, total_frames = [], 0
        for mels in clips:
            sequences += [
                _stack_frames(mels[first:], frames) for first in range(min(frames, len(mels)))
            ]
            if (total_frames := total_frames + len(mels)) > MAX_FIT_FRAMES:
                break
        envelopes = torch.cat(list(map(_envelopes, sequences)))
        codec.centres[:] = _k_means(envelopes, size)
        all_tokens = _nearest(envelopes, codec.centres)
        tokens = all_tokens.split([len(sequence) for sequence in sequences])
        for sequence_tokens, sequence in zip(tokens, sequences, strict=True):
            codec.means.index_add_(0, sequence_tokens, sequence)
        counts = all_tokens.bincount(minlength=size)[:, None]
        codec.means[:] = (codec.means / counts).where(counts > 0, np.log(MEL.floor))
        codec._train(tokens, sequences)
        return codec

    @classmethod
    def from_bytes(cls, content: bytes) -> "FittedCodec":
        try:
            weights = safetensors.torch.load(content)
            codec = cls(len(weights["centres"]), weights["centres"].shape[1] // NUM_CEPSTRA)
            codec.load_state_dict(weights)
        except (safetensors.SafetensorError, KeyError, RuntimeError):
            raise TrainloomError(f"The model's {ASSET} is damaged. Copy it again.") from None
        return codec

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(self.state_dict())

    def tokens(self, encoded: np.ndarray) -> np.ndarray:
        return _nearest(_envelopes(_stack_frames(encoded, self.frames)), self.centres).numpy()

    @torch.no_grad()
    def decode(self, tokens: np.ndarray) -> np.ndarray:
        mels = self([torch.from_numpy(tokens)]).view(-1, MEL.bins)
        return griffin_lim(torch.cat([mels, mels[-1:]]), MEL).numpy()

    def forward(self, sequences: Sequence[Tensor]) -> Tensor:
        """Token sequences to packed (tokens, frames * bins) mel frames."""
        tokens = torch.cat(list(sequences))
        packing = Packing.from_lengths(
            np.array([len(sequence) for sequence in sequences]), tokens.device
        )
        centred = self.centres - self.centres.mean(0)
        embeddings = self.entry(centred / (centred.std() + 1e-3)) + self.own
        x = embeddings.index_select(0, tokens)
        for block in self.blocks:
            x = block(x, packing)
        return self.means[tokens] + self.head(x)

    def _train(self, tokens: Sequence[Tensor], sequences: Sequence[Tensor]) -> None:
        rng = np.random.default_rng(0)
        order = np.concatenate([rng.permutation(len(sequences)) for _ in range(EPOCHS)])
        batch_ids = np.cumsum([len(sequences[i]) for i in order]) // BATCH_TOKENS
        batches = np.split(order, np.flatnonzero(np.diff(batch_ids)) + 1)
        optimizer = torch.optim.AdamW(self.parameters(), betas=(0.9, 0.98), fused=True)
        for step, batch in enumerate(batches):
            lr_scale = min((step + 1) / 20, 1, 2 - 2 * step / len(batches))
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * lr_scale
            targets = torch.cat([sequences[i] for i in batch])
            nn.functional.mse_loss(self([tokens[i] for i in batch]), targets).backward()
            optimizer.step()
            optimizer.zero_grad()


def _stack_frames(mels: np.ndarray, frames: int) -> Tensor:
    """Mel frames as (tokens, frames * bins). The last frame is repeated as padding."""
    indices = np.arange(len(mels) + -len(mels) % frames).clip(max=len(mels) - 1)
    return torch.from_numpy(mels[indices]).float().view(-1, frames * MEL.bins)


def _envelopes(vectors: Tensor) -> Tensor:
    return (vectors.view(-1, MEL.bins) @ _cepstral_basis()).view(len(vectors), -1)


@functools.cache
@torch.inference_mode(False)
def _cepstral_basis() -> Tensor:
    """A DCT basis that scales down loudness and spectral tilt, or they would dominate."""
    order = torch.arange(NUM_CEPSTRA)
    cosines = ((torch.arange(MEL.bins)[:, None] + 0.5) * order * (np.pi / MEL.bins)).cos()
    return cosines * (((order + 1) / 6).clamp(max=1).sqrt() / MEL.bins**0.5)


def _nearest(vectors: Tensor, centres: Tensor) -> Tensor:
    squared_norms = centres.square().sum(1)
    distances = (
        torch.addmm(squared_norms, batch, centres.T, alpha=-2)
        for batch in vectors.split(DISTANCE_BATCH)
    )
    return torch.cat(
        [torch.from_numpy(batch_distances.numpy().argmin(1)) for batch_distances in distances]
    )


def _k_means(vectors: Tensor, size: int) -> Tensor:
    """An empty cluster is reinitialised at random, as most that start in silence are."""
    generator = torch.Generator().manual_seed(0)
    centres = vectors.new_zeros(size, vectors.shape[1])
    counts = torch.zeros(size, 1)
    for _ in range(KMEANS_ITERATIONS):
        samples = vectors[torch.randint(len(vectors), (size,), generator=generator)]
        centres = centres.where(counts > 0, samples)
        tokens = _nearest(vectors, centres)
        counts = tokens.bincount(minlength=size)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, tokens, vectors)
        centres = (sums / counts).where(counts > 0, centres)
    return centres
