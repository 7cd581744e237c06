"""The asr recipe: what the engine needs to train and score a CTC recogniser."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jiwer
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.features import standardize
from trainloom.engine.data import Split
from trainloom.engine.recipe import Assets, Batch, Recipe
from trainloom.engine.reporter import Reporter, Scores
from trainloom.errors import TrainloomError, abridge
from trainloom.ops.ctc import ctc_loss, frames_needed
from trainloom.recipes.asr.augment import augment, draft_noise
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import Utterances
from trainloom.recipes.asr.decode import greedy_decode
from trainloom.recipes.asr.model import ARCHITECTURES, CLASS_ROWS, output_length
from trainloom.text.alphabet import Alphabet

ALPHABET = "alphabet.json"
SAMPLES = 3  # predictions shown at each validation


class Item(NamedTuple):
    views: list[np.ndarray]  # each (frames, mels)
    labels: np.ndarray
    text: str
    noises: Sequence[np.ndarray] = ()  # for the draft of each view


class Record(NamedTuple):
    reference: str
    prediction: str
    loss: float
    labels: int


class Asr(Recipe[AsrConfig]):
    unit = "seconds"
    metric = "cer"
    outer_modules = ("stem.filters", "head")

    def __init__(self, config: AsrConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.alphabet = Alphabet.from_json(assets.get(ALPHABET, b""))
        self.drafts = config.model.architecture == "gated-conv"

    @classmethod
    def read(cls, config: AsrConfig, path: Path, training: bool, reporter: Reporter) -> Utterances:
        return Utterances(config, path, training, reporter)

    @classmethod
    def fit(cls, config: AsrConfig, train: Split) -> Assets:
        return {ALPHABET: Alphabet.fit(train[i].text for i in range(len(train))).to_json()}

    def check(self, train: Split) -> None:
        for index in range(len(train)):
            if unknown := self.alphabet.unknown(train[index].text):
                raise TrainloomError(
                    f"{train.name(index)}: the parent's alphabet lacks {abridge(unknown)}. "
                    "Use --init in place of --from to learn new characters."
                )

    def describe(self) -> dict[str, str]:
        letters = self.alphabet.symbols[2:]
        shown = " ".join(letters[:120]) + (" ..." if len(letters) > 120 else "")
        return {"alphabet": f"space and {len(letters):,} more: {shown}"}

    def build_model(self) -> nn.Module:
        model, mels = self.config.model, self.config.features.mels
        return ARCHITECTURES[model.architecture](model, mels, len(self.alphabet))

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Keeps the rows of the characters that both alphabets have."""
        theirs, ours = Alphabet.from_json(assets.get(ALPHABET, b"")), self.alphabet
        shared = [symbol for symbol in ours.symbols if symbol in theirs.ids]
        weights = dict(weights)
        for name in CLASS_ROWS & weights.keys() & fresh.keys():
            old, new = weights[name], fresh[name].clone()
            if old.shape[1:] == new.shape[1:]:
                new[[ours.ids[one] for one in shared]] = old[[theirs.ids[one] for one in shared]]
                weights[name] = new
        return weights

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        config, (log_mels, text) = self.config, split[index]
        features = standardize(log_mels, config.features.normalize)
        labels = self.alphabet.encode(text)
        if not training:
            return Item([features], labels, text)
        needed = frames_needed(labels)
        views = augment(features, config.augment, rng, lambda n: output_length(config, n) >= needed)
        if not (self.drafts and (scale := config.augment.draft_noise)):
            return Item(views, labels, text)
        shape = output_length(config, len(views[0])), len(self.alphabet)
        return Item(views, labels, text, [draft_noise(*shape, scale, rng) for _ in views])

    def collate(self, items: Sequence[Item]) -> Batch:
        """All first views, then all second ones."""
        count = len(items[0].views)
        clips = [item.views[view] for view in range(count) for item in items]
        noises = [item.noises[view] for view in range(len(items[0].noises)) for item in items]
        return {
            "features": torch.from_numpy(np.concatenate(clips)),
            **({"noise": torch.from_numpy(np.concatenate(noises))} if noises else {}),
            "lengths": np.array([len(clip) for clip in clips]),
            "labels": [item.labels for item in items] * count,
            "texts": [item.text for item in items],
        }

    def counts(self, batch: Batch) -> dict[str, float]:
        """All terms are per character, which keeps their balance whatever the speaking rate."""
        terms = ["ctc"]
        terms += ["draft"] if self.drafts else []
        terms += ["consistency"] if self.config.augment.consistency else []
        return dict.fromkeys(terms, sum(map(len, batch["labels"])))

    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        inputs = [batch[key] for key in ("features", "lengths", "noise") if key in batch]
        logits, packing, draft = model(*inputs)
        terms = {"ctc": ctc_loss(logits, packing, batch["labels"]).sum()}
        if draft is not None:
            terms["draft"] = ctc_loss(draft, packing, batch["labels"]).sum()
        if weight := self.config.augment.consistency:
            # CR-CTC (Yao et al., 2024): each view's frames are drawn towards the other's.
            own = logits.float().log_softmax(-1)
            other = own.detach().roll(len(own) // 2, 0)
            terms["consistency"] = weight * F.kl_div(own, other, reduction="sum", log_target=True)
        return terms

    def evaluate(self, model: nn.Module, batch: Batch) -> list[Record]:
        logits, packing, _ = model(batch["features"], batch["lengths"])
        predictions = greedy_decode(logits, packing, self.alphabet)
        losses = ctc_loss(logits, packing, batch["labels"]).tolist()
        return list(map(Record, batch["texts"], predictions, losses, map(len, batch["labels"])))

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        """WER and CER divide all edits by the length of all references. Spaces count in CER."""
        references = [record.reference for record in records]
        predictions = [record.prediction for record in records]
        aligned = [record for record in records if record.loss != math.inf]
        labels = sum(record.labels for record in aligned)
        metrics = {
            "wer": float(jiwer.wer(references, predictions)),
            "cer": float(jiwer.cer(references, predictions)),
            "loss": sum(record.loss for record in aligned) / labels if labels else math.nan,
        }
        shown = records[:: math.ceil(len(records) / SAMPLES)]
        samples = [{"reference": one.reference, "prediction": one.prediction} for one in shown]
        outliers = [
            {"where": split.name(index), "why": why}
            for index, record in enumerate(records)
            if (why := self._oddity(record))
        ]
        return Scores(metrics, samples, outliers)

    def _oddity(self, record: Record) -> str | None:
        if record.loss == math.inf:
            return "the transcript is too long for the clip. It counts in wer and cer, not in loss."
        if unknown := self.alphabet.unknown(record.reference):
            return (
                f"the alphabet lacks {abridge(unknown)}. That counts in wer and cer, not in loss."
            )
        return None


RECIPE = Asr
