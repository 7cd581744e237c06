"""Batching and the loss terms of flow-tts.

Tokens are aligned with whole clips. The frame-level networks, which cost most, train on crops.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainloom.engine.recipe import Batch
from trainloom.ops import monotonic
from trainloom.ops.packing import Packing, upload
from trainloom.recipes.flow_tts import vocoder_loss
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.flow_tts.vocoder_loss import Segment

DURATION_WEIGHT, PITCH_WEIGHT = 0.3, 2.0
MAX_LOG_RATIO = 1.0  # of aligned to predicted duration; above it the duration loss is linear


class Crop(NamedTuple):
    start: int
    noise: np.ndarray  # (frames, bins)
    time: float
    conditioned: bool


class Item(NamedTuple):
    mels: np.ndarray  # (frames, bins), standardised
    pitch: np.ndarray  # (frames, 2), or (frames, 0)
    tokens: np.ndarray
    voice: np.ndarray
    crops: list[Crop]
    segments: list[Segment]  # empty without a vocoder


def collate(items: Sequence[Item]) -> Batch:
    offsets = np.cumsum([0, *(len(item.mels) for item in items)])
    crops = [crop for item in items for crop in item.crops]
    crop_frames = [
        offset + crop.start + np.arange(len(crop.noise))
        for offset, item in zip(offsets, items, strict=False)
        for crop in item.crops
    ]
    sizes = np.array([len(crop.noise) for crop in crops])
    draws = np.array([(crop.time, crop.conditioned) for crop in crops], np.float32)
    return vocoder_loss.collate([segment for item in items for segment in item.segments]) | {
        "mels": torch.from_numpy(np.concatenate([item.mels for item in items])),
        "pitch": torch.from_numpy(np.concatenate([item.pitch for item in items])),
        "frame_counts": np.diff(offsets),
        "tokens": torch.from_numpy(np.concatenate([item.tokens for item in items])),
        "token_counts": np.array([len(item.tokens) for item in items]),
        "voices": torch.from_numpy(np.stack([item.voice for item in items])),
        "cropped": np.concatenate(crop_frames),
        "crop_sizes": sizes,
        "noise": torch.from_numpy(np.concatenate([crop.noise for crop in crops])),
        "draws": torch.from_numpy(np.repeat(draws, sizes, axis=0)),
    }


def counts(batch: Batch) -> dict[str, float]:
    frames, tokens, cropped = (len(batch[key]) for key in ("mels", "tokens", "cropped"))
    terms: dict[str, float] = {"alignment": frames, "duration": tokens}
    terms |= {"estimate": cropped, "flow": cropped}
    if batch["pitch"].shape[1]:
        terms |= {"pitch": cropped, "vocoder": batch["segment_count"]}
    return terms


def losses(
    model: FlowTtsModel, batch: Batch, prior_weight: float
) -> tuple[dict[str, Tensor], np.ndarray]:
    """The summed loss terms, and each token's aligned duration in frames.

    `prior_weight` biases the alignment towards the diagonal.
    """
    mels, device = batch["mels"], batch["mels"].device
    frame_counts, token_counts = batch["frame_counts"], batch["token_counts"]
    text = Packing.from_lengths(token_counts, device)
    voices = (batch["voices"] @ model.speakers).index_select(0, text.sequence_ids)
    encoded, means, log_durations = model.encode(batch["tokens"], voices, text)

    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        biases = -0.5 * means.square().sum(1)
        clips = zip(
            text.split(biases), mels.split(frame_counts.tolist()), text.split(means), strict=True
        )
        scores = torch.cat(
            [
                torch.addmm(bias, clip_mels, clip_means.T).view(-1)
                for bias, clip_mels, clip_means in clips
            ]
        )
    durations = monotonic.durations(scores, frame_counts, token_counts, prior_weight)
    aligned = Packing.from_lengths(durations, device)  # as if each token were a sequence of frames
    target_durations = upload(durations, device).float()
    # Gamma deviance is minimised at the mean duration; squared log error would predict too short.
    # Its gradient is capped, so that a rare long pause does not put a short one at every space.
    log_ratio = target_durations.log() - log_durations
    capped = log_ratio.detach().clamp(max=MAX_LOG_RATIO)
    deviance = capped.exp() * (1 + log_ratio - capped) - log_ratio - 1
    terms = {
        "alignment": _squared_error(means.index_select(0, aligned.sequence_ids) - mels),
        "duration": DURATION_WEIGHT * deviance.sum(),
    }

    crop_frames = upload(batch["cropped"], device)
    crops = Packing.from_lengths(batch["crop_sizes"], device)
    token_index = aligned.sequence_ids[crop_frames]
    clean, pitch = mels[crop_frames], batch["pitch"][crop_frames]
    (condition, estimate, _), predicted_pitch = model.estimate(
        encoded.index_select(0, token_index),
        means.detach()[token_index],
        aligned.position[crop_frames],
        target_durations[token_index],
        crops,
        lambda _: pitch,
    )
    if model.has_pitch:
        octaves, voicing = (predicted_pitch - pitch).square().unbind(1)
        terms["pitch"] = (PITCH_WEIGHT * (pitch[:, 1] + 0.1) * octaves + 0.5 * voicing).sum()
        terms["vocoder"] = vocoder_loss.summed(model.vocoder, batch)
    t, conditioned = batch["draws"].chunk(2, 1)
    noisy = torch.lerp(batch["noise"], clean, t)
    denoised, error_std = model.denoise(noisy, t, condition, estimate.detach(), conditioned, crops)
    terms["estimate"] = _squared_error(estimate - clean)
    terms["flow"] = _squared_error((denoised - clean) / error_std)
    return terms, durations


def _squared_error(error: Tensor) -> Tensor:
    """Summed over frames, and averaged over bins."""
    return error.square().sum() / error.shape[1]
