"""A voice's batches and its four loss terms.

Tokens are aligned with whole clips. The frame-level networks, which cost most, train on excerpts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainloom.engine.recipe import Batch
from trainloom.ops import monotonic
from trainloom.ops.packing import Packing, upload
from trainloom.recipes.flow_tts.model import FlowTtsModel

DURATION_WEIGHT, LARGEST_EXCESS = 0.3, 1.0


class Crop(NamedTuple):
    start: int
    noise: np.ndarray  # (frames, bins)
    time: float
    conditioned: bool


class Item(NamedTuple):
    mels: np.ndarray  # standardised
    tokens: np.ndarray
    voice: np.ndarray
    crops: list[Crop]


def collate(items: Sequence[Item]) -> Batch:
    firsts = np.cumsum([0, *(len(item.mels) for item in items)])
    crops = [
        (first, crop) for first, item in zip(firsts, items, strict=False) for crop in item.crops
    ]
    sizes = np.array([len(crop.noise) for _, crop in crops])
    draws = np.array([(crop.time, crop.conditioned) for _, crop in crops], np.float32)
    return {
        "mels": torch.from_numpy(np.concatenate([item.mels for item in items])),
        "frame_counts": np.diff(firsts),
        "tokens": torch.from_numpy(np.concatenate([item.tokens for item in items])),
        "token_counts": np.array([len(item.tokens) for item in items]),
        "voices": torch.from_numpy(np.stack([item.voice for item in items])),
        "cropped": np.concatenate(
            [first + c.start + np.arange(len(c.noise)) for first, c in crops]
        ),
        "crop_sizes": sizes,
        "noise": torch.from_numpy(np.concatenate([crop.noise for _, crop in crops])),
        "draws": torch.from_numpy(np.repeat(draws, sizes, axis=0)),
    }


def counts(batch: Batch) -> dict[str, float]:
    frames, tokens, cropped = (len(batch[key]) for key in ("mels", "tokens", "cropped"))
    return {"alignment": frames, "duration": tokens, "estimate": cropped, "flow": cropped}


def losses(model: FlowTtsModel, batch: Batch, pull: float) -> tuple[dict[str, Tensor], np.ndarray]:
    """The sums, and each token's frames. `pull` draws the alignment to the diagonal."""
    mels, device = batch["mels"], batch["mels"].device
    text = Packing.of(batch["token_counts"], device)
    voices = (batch["voices"] @ model.speakers).index_select(0, text.owner)
    encoded, means, lengths = model.encode(batch["tokens"], voices, text)

    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        sizes, halves = (batch["frame_counts"], batch["token_counts"]), -0.5 * means.square().sum(1)
        parts = zip(
            text.split(halves), mels.split(sizes[0].tolist()), text.split(means), strict=True
        )
        scores = torch.cat([torch.addmm(half, x, own.T).view(-1) for half, x, own in parts])
    durations = monotonic.durations(scores, *sizes, pull)
    aligned = Packing.of(durations, device)  # as if each token were a sequence of frames
    found = upload(durations, device).float()
    # The deviance of a gamma distribution is least at the mean, where a log-square is too short.
    # Its slope is capped, so that a rare long pause does not put a short one at every space.
    excess = found.log() - lengths
    capped = excess.detach().clamp(max=LARGEST_EXCESS)
    deviance = capped.exp() * (1 + excess - capped) - excess - 1
    terms = {
        "alignment": _squares(means.index_select(0, aligned.owner) - mels),
        "duration": DURATION_WEIGHT * deviance.sum(),
    }

    cropped, crops = upload(batch["cropped"], device), Packing.of(batch["crop_sizes"], device)
    own, clean = aligned.owner[cropped], mels[cropped]
    given = encoded.index_select(0, own), means.detach()[own], aligned.position[cropped], found[own]
    condition, estimate = model.estimate(*given, crops)
    t, kept = batch["draws"].chunk(2, 1)
    noisy = torch.lerp(batch["noise"], clean, t)
    denoised, error = model.denoise(noisy, t, condition, estimate.detach(), kept, crops)
    terms |= {"estimate": _squares(estimate - clean), "flow": _squares((denoised - clean) / error)}
    return terms, durations


def _squares(x: Tensor) -> Tensor:
    """Summed over frames, and averaged over bins."""
    return x.square().sum() / x.shape[1]
