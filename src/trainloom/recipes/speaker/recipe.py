"""The speaker recipe: classification with an additive angular margin, scored by verification."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.fbank import HOP, RATE, crop_features
from trainloom.audio.recordings import without_audio
from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.recipe import Batch
from trainloom.engine.reporter import Reporter, Scores
from trainloom.engine.start.initial_weights import transfer_rows
from trainloom.errors import TrainloomError, abridge
from trainloom.models.speaker_encoder import MAX_SECONDS
from trainloom.recipes.shared.speech_recipe import SpeechRecipe
from trainloom.recipes.speaker.config import SpeakerConfig
from trainloom.recipes.speaker.data import SpeakerReader
from trainloom.recipes.speaker.model import SpeakerModel

SPEAKERS = "speakers.json"
MAX_SCORED_CLIPS = 4000  # clips, all of whose pairs are trials


class SpeakerRecipe(SpeakerReader, SpeechRecipe[SpeakerConfig]):
    metric = "eer"
    block_lists = ("block1", "block2", "block3")
    task = "feature-extraction"
    usage = "trainloom train flow-tts DATA --speaker-encoder MODEL --out RUN"

    def __init__(self, config: SpeakerConfig, assets: Assets) -> None:
        # Each clip is a forward pass, and a sharded model needs as many on every rank.
        validation = replace(config.validation, batch_size=1)
        super().__init__(replace(config, validation=validation), assets)
        names = from_asset(assets, SPEAKERS, list[str])
        self.ids = {name: index for index, name in enumerate(names)}

    @classmethod
    def fit(cls, config: SpeakerConfig, train: Split, reporter: Reporter) -> Assets:
        if len(names := _speaker_names(train)) < 2:
            raise TrainloomError(f"All clips are by {names[0]}. Give two speakers or more.")
        return {SPEAKERS: to_asset(names)}

    def extended_assets(self, train: Split, reporter: Reporter) -> Assets:
        return {SPEAKERS: to_asset(list(dict.fromkeys([*self.ids, *_speaker_names(train)])))}

    def why_unsupported(self, example: tuple[np.ndarray, str]) -> str | None:
        return None if example[1] in self.ids else f"the model lacks the speaker {example[1]}"

    def describe(self) -> dict[str, str]:
        return {"speakers": f"{len(self.ids):,}: {abridge(self.ids, 8)}"}

    def build_model(self) -> nn.Module:
        return SpeakerModel(self.config.model, len(self.ids))

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        source_speakers = from_asset(assets, SPEAKERS, list[str])
        return transfer_rows(weights, fresh, ["speakers"], source_speakers, [*self.ids])

    def load(
        self, split: Split, index: int, rng: np.random.Generator, training: bool
    ) -> tuple[list[np.ndarray], str]:
        """Two crops in training, since the last BatchNorm cannot take a batch of one."""
        fbanks, name = split[index]
        if not training:
            return [crop_features(fbanks[: MAX_SECONDS * RATE // HOP])], name
        frames = round(self.config.loss.crop_seconds * RATE / HOP)
        num_starts = len(fbanks) - frames + 1 if len(fbanks) >= frames else len(fbanks)
        return [
            crop_features(fbanks, start, frames) for start in rng.integers(num_starts, size=2)
        ], name

    def collate(self, items: Sequence[tuple[list[np.ndarray], str]]) -> Batch:
        pairs = [(crop, name) for clip_crops, name in items for crop in clip_crops]
        crops, names = zip(*pairs, strict=True)
        return {
            "banks": torch.from_numpy(np.concatenate(crops)),
            "lengths": list(map(len, crops)),
            "speakers": torch.tensor([self.ids.get(name, -1) for name in names]),
            "names": names,
        }

    def counts(self, batch: Batch) -> dict[str, float]:
        return {"margin": len(batch["names"])}

    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        _, cosines = model(batch["banks"].unflatten(0, (len(batch["names"]), -1)))
        targets = batch["speakers"][:, None]
        margin = self.config.loss.margin
        target_cosine = cosines.gather(1, targets)
        angle = target_cosine.clamp(-1 + 1e-6, 1 - 1e-6).acos() + margin
        # Beyond pi, the cosine would rise again.
        with_margin = torch.where(
            angle < math.pi, angle.cos(), target_cosine - 1 + math.cos(margin)
        )
        logits = cosines.scatter(1, targets, with_margin) * self.config.loss.scale
        return {"margin": F.cross_entropy(logits, targets[:, 0], reduction="sum")}

    def evaluate(self, model: nn.Module, batch: Batch) -> list[tuple[np.ndarray, str]]:
        """One clip at a time, since padding would change it."""
        embeddings = [model(fbanks[None])[0] for fbanks in batch["banks"].split(batch["lengths"])]
        return list(zip(torch.cat(embeddings).cpu().numpy(), batch["names"], strict=True))

    def score(self, records: Sequence[tuple[np.ndarray, str]], split: Split) -> Scores:
        indices = np.random.default_rng(0).permutation(len(records))[:MAX_SCORED_CLIPS]
        embeddings = np.array([records[index][0] for index in indices])
        names = np.array([records[index][1] for index in indices])
        ids = np.unique(names, return_inverse=True)[1]
        pairs = np.triu_indices(len(indices), 1)
        cosines = (embeddings @ embeddings.T)[pairs]
        same = (ids[:, None] == ids)[pairs]
        why = "an EER needs clips of two speakers, and two of one. Hold out more, or give --valid."
        outliers = [{"where": "these clips", "why": why}] if same.all() or not same.any() else []
        metrics = {"eer": equal_error_rate(cosines, same)}
        return Scores(metrics, outliers=outliers, baselines={"guessing": {"eer": 0.5}})


def equal_error_rate(scores: np.ndarray, same: np.ndarray) -> float:
    """The rate at which false rejections equal false acceptances.

    NaN unless there are both same-speaker and different-speaker trials.
    """
    if same.all() or not same.any() or not np.isfinite(scores).all():
        return math.nan
    thresholds, ranks = np.unique(scores, return_inverse=True)
    rejected, accepted = (
        np.append(0, np.bincount(ranks[trials], minlength=len(thresholds)).cumsum() / trials.sum())
        for trials in (same, ~same)
    )
    return float(np.interp(0, rejected - (1 - accepted), rejected))


def _speaker_names(split: Split) -> list[str]:
    return sorted({name for _, name in without_audio(split)})
