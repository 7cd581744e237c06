"""Training the vocoder, on short segments of the clips that the rest of the model trains on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.audio.mel import Mel
from trainloom.audio.voice_features import Frames
from trainloom.engine.recipe import Batch
from trainloom.models.source_filter import SourceFilter, spectral_loss

SEGMENT_FRAMES = 36  # the loss takes these, which have a margin on each side
SHARE = 0.05  # of a clip's frames, on average
WEIGHT = 5.0


class Segment(NamedTuple):
    mels: np.ndarray  # not standardised
    pitch: np.ndarray
    samples: np.ndarray
    noise: np.ndarray


def draw(frames: Frames, mel: Mel, rng: np.random.Generator, training: bool) -> list[Segment]:
    """A short clip has a segment only at times in training, and always in validation."""
    length, margin = len(frames.mels), _margin(mel)
    count = max(int(SHARE * length / SEGMENT_FRAMES + rng.random()), 0 if training else 1)
    segments = []
    for start in rng.integers(max(length - SEGMENT_FRAMES, 0) + 1, size=count):
        wanted = np.arange(start - margin, start + SEGMENT_FRAMES + margin)
        mels, pitch, samples = (x[wanted.clip(0, length - 1)].astype(np.float32) for x in frames)
        outside = (wanted < 0) | (wanted >= length)
        mels[outside], samples[outside] = np.log(mel.floor), 0
        segments.append(Segment(mels, pitch, samples, rng.standard_normal(samples.shape, "f")))
    return segments


def collate(segments: Sequence[Segment]) -> Batch:
    columns = zip(Segment._fields, zip(*segments, strict=True), strict=False)
    stacked = {f"segment_{name}": torch.from_numpy(np.stack(column)) for name, column in columns}
    return {**stacked, "segment_count": len(segments)}


def summed(vocoder: SourceFilter, batch: Batch) -> Tensor:
    mel, count, device = vocoder.mel, batch["segment_count"], batch["mels"].device
    size = SEGMENT_FRAMES + 2 * _margin(mel)
    if count:
        mels, pitch, targets, noise = (batch[f"segment_{name}"] for name in Segment._fields)
    else:  # every rank must still run every module
        widths = mel.bins, 2, mel.hop, mel.hop
        mels, pitch, targets, noise = (torch.zeros(1, size, n, device=device) for n in widths)
    samples = vocoder(mels, pitch, noise)
    inner = slice(_margin(mel), -_margin(mel))
    samples = F.pad(samples, (0, mel.hop)).view_as(targets)[:, inner].flatten(1)
    losses = spectral_loss(samples, targets[:, inner].flatten(1), mel.sample_rate)
    return WEIGHT * bool(count) * losses.sum()


def _margin(mel: Mel) -> int:
    """Frames over which a neighbouring segment can reach, through two windows' halves."""
    return -(-mel.fft // mel.hop)
