"""The speaker recipe: classification with an additive angular margin, scored by verification."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.fbank import HOP, RATE, excerpt
from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.recipe import Batch
from trainloom.engine.reporter import Reporter, Scores
from trainloom.engine.start.initial_weights import transfer_rows
from trainloom.errors import TrainloomError, abridge
from trainloom.models.speaker_encoder import LONGEST_SECONDS
from trainloom.recipes.shared.speech_recipe import SpeechRecipe
from trainloom.recipes.speaker.config import SpeakerConfig
from trainloom.recipes.speaker.data import SpeakerReader
from trainloom.recipes.speaker.model import SpeakerModel

SPEAKERS = "speakers.json"
MOST_SCORED = 4000  # clips, all of whose pairs are trials


class SpeakerRecipe(SpeakerReader, SpeechRecipe[SpeakerConfig]):
    metric = "eer"
    block_lists = ("block1", "block2", "block3")
    task = "feature-extraction"
    usage = "trainloom train flow-tts DATA --speaker-encoder MODEL --out RUN"

    def __init__(self, config: SpeakerConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.ids = {name: at for at, name in enumerate(from_asset(assets, SPEAKERS, list[str]))}

    @classmethod
    def fit(cls, config: SpeakerConfig, train: Split, reporter: Reporter) -> Assets:
        if len(names := _names(train)) < 2:
            raise TrainloomError(f"All clips are by {names[0]}. Give two speakers or more.")
        return {SPEAKERS: to_asset(names)}

    def unknown(self, example: tuple[np.ndarray, str]) -> str | None:
        return None if example[1] in self.ids else f"the model lacks the speaker {example[1]}"

    def describe(self) -> dict[str, str]:
        return {"speakers": f"{len(self.ids):,}: {abridge(self.ids, 8)}"}

    def build_model(self) -> nn.Module:
        return SpeakerModel(self.config.model, len(self.ids))

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        theirs = from_asset(assets, SPEAKERS, list[str])
        return transfer_rows(weights, fresh, ["speakers"], theirs, [*self.ids])

    def load(
        self, split: Split, index: int, rng: np.random.Generator, training: bool
    ) -> tuple[list[np.ndarray], str]:
        """Two excerpts in training, since the last BatchNorm cannot take one alone."""
        banks, name = split[index]
        if not training:
            return [excerpt(banks[: LONGEST_SECONDS * RATE // HOP])], name
        frames = round(self.config.loss.crop_seconds * RATE / HOP)
        starts = len(banks) - frames + 1 if len(banks) >= frames else len(banks)
        return [excerpt(banks, first, frames) for first in rng.integers(starts, size=2)], name

    def collate(self, items: Sequence[tuple[list[np.ndarray], str]]) -> Batch:
        crops, names = zip(*((crop, name) for own, name in items for crop in own), strict=True)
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
        own, margin = batch["speakers"][:, None], self.config.loss.margin
        right = cosines.gather(1, own)
        angle = right.clamp(-1 + 1e-6, 1 - 1e-6).acos() + margin
        # Past half a turn the cosine would rise again.
        lowered = torch.where(angle < math.pi, angle.cos(), right - 1 + math.cos(margin))
        logits = cosines.scatter(1, own, lowered) * self.config.loss.scale
        return {"margin": F.cross_entropy(logits, own[:, 0], reduction="sum")}

    def evaluate(self, model: nn.Module, batch: Batch) -> list[tuple[np.ndarray, str]]:
        """One clip at a time, since padding would change it."""
        alone = [model(banks[None])[0] for banks in batch["banks"].split(batch["lengths"])]
        return list(zip(torch.cat(alone).cpu().numpy(), batch["names"], strict=True))

    def score(self, records: Sequence[tuple[np.ndarray, str]], split: Split) -> Scores:
        chosen = np.random.default_rng(0).permutation(len(records))[:MOST_SCORED]
        embeddings, names = (np.array([records[at][part] for at in chosen]) for part in (0, 1))
        ids, pairs = np.unique(names, return_inverse=True)[1], np.triu_indices(len(chosen), 1)
        cosines, same = (embeddings @ embeddings.T)[pairs], (ids[:, None] == ids)[pairs]
        why = "an EER needs clips of two speakers, and two of one. Hold out more, or give --valid."
        lacking = [{"where": "these clips", "why": why}] * bool(same.all() or not same.any())
        return Scores({"eer": equal_error_rate(cosines, same)}, outliers=lacking)


def equal_error_rate(scores: np.ndarray, same: np.ndarray) -> float:
    """Where false rejections meet false acceptances. NaN without trials of both kinds."""
    if same.all() or not same.any() or not np.isfinite(scores).all():
        return math.nan
    levels, level = np.unique(scores, return_inverse=True)
    rejected, accepted = (
        np.append(0, np.bincount(level[kind], minlength=len(levels)).cumsum() / kind.sum())
        for kind in (same, ~same)
    )
    return float(np.interp(0, rejected - (1 - accepted), rejected))


def _names(split: Split) -> list[str]:
    return sorted({split[index][1] for index in range(len(split))})
