"""The asr recipe: what the engine needs to train and score a CTC recogniser."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.features import FULL_SCALE, LogMel, encoder_for, standardize
from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.recipe import Batch
from trainloom.engine.reporter import Findings, Reporter, Scores
from trainloom.engine.start.initial_weights import transfer_rows
from trainloom.errors import abridge
from trainloom.ops.ctc import ctc_loss
from trainloom.recipes.asr import augment, scoring
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import AsrReader, Utterance
from trainloom.recipes.asr.decode import Decoder
from trainloom.recipes.asr.ensemble import Ensemble, in_members
from trainloom.recipes.asr.frames import frames_needed, output_length, output_times
from trainloom.recipes.asr.model import ARCHITECTURES, CLASS_ROWS
from trainloom.recipes.asr.output import Output
from trainloom.recipes.asr.scoring import Record
from trainloom.recipes.shared.speech_recipe import SpeechRecipe
from trainloom.text.alphabet import Alphabet, describe_symbols
from trainloom.text.bpe import BpeAlphabet

TOKENIZER, CLIPS = "tokenizer.json", "clips.json"
SAMPLES = 3  # predictions shown at each validation
USUAL_SECONDS = 15.0  # of the clips that a model has learnt from, where that is not recorded


class Item(NamedTuple):
    views: list[np.ndarray]  # each (frames, mels)
    labels: np.ndarray
    text: str
    noises: Sequence[np.ndarray] = ()  # for each view: what disturbs the model's inner layers


ALL_BLANK = (
    "The recogniser's output is all blanks, or nearly. CTC starts so. If that lasts past a third "
    "of the run, lower --optim.lr, and check that the transcripts belong to their clips."
)


class Asr(AsrReader, SpeechRecipe[AsrConfig]):
    metric = "cer"
    task, usage = "automatic-speech-recognition", "trainloom transcribe MODEL recording.wav"
    encoder_module = None

    def __init__(self, config: AsrConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.alphabet = Alphabet.among(assets)
        if TOKENIZER in assets:
            self.alphabet = BpeAlphabet(self.alphabet.symbols, assets[TOKENIZER])
        self.encoder = encoder_for(config.features)
        self.drafts = config.model.architecture == "gated-conv"
        self.outer_modules = in_members(("stem.filters", "head"), config.model.members)
        self._decoder: Decoder | None = None

    @classmethod
    def fit(cls, config: AsrConfig, train: Split, reporter: Reporter) -> Assets:
        texts = [train[index].text for index in range(len(train))]
        clips = {"usual_seconds": round(float(np.quantile(train.lengths, 0.9)), 2)}
        assets = {**Alphabet.fit(texts).asset(), CLIPS: to_asset(clips)}
        if config.text.pieces:
            pieces = BpeAlphabet.learn(texts, config.text.pieces)
            assets |= {**pieces.asset(), TOKENIZER: pieces.tokenizer_json()}
        return assets

    @property
    def usual_seconds(self) -> float:
        """Nine in ten training clips were no longer."""
        if CLIPS not in self.assets:
            return USUAL_SECONDS
        return from_asset(self.assets, CLIPS, dict[str, float]).get("usual_seconds", USUAL_SECONDS)

    def warm_up(self, reporter: Reporter) -> None:
        self._decoder = Decoder(self.config, self.alphabet, reporter)

    def decode(self, output: Output) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each clip's (frames, classes) probabilities, and its labels."""
        self._decoder = self._decoder or Decoder(self.config, self.alphabet, Reporter())
        packed = output.logits.float().softmax(-1).cpu().numpy()
        return [(own, self._decoder(own)) for own in np.split(packed, output.packing.offsets[1:-1])]

    def unknown(self, example: Utterance) -> str | None:
        lacking = self.alphabet.unknown(example.text)
        return f"the alphabet lacks {abridge(lacking)}" if lacking else None

    def describe(self) -> dict[str, str]:
        return {"alphabet": describe_symbols(self.alphabet.symbols[2:])}

    def build_model(self) -> nn.Module:
        design, count = ARCHITECTURES[self.config.model.architecture], self.config.model.members
        members = [design(self.config, len(self.alphabet)) for _ in range(count)]
        return Ensemble(members) if count > 1 else members[0]

    def frozen(self) -> Sequence[str]:
        if (count := self.config.freeze_blocks) is None:
            return self.config.freeze
        stem = [] if self.config.model.architecture == "crnn" else ["stem"]
        if self.config.model.architecture == "wav2vec2" and count:
            stem += ["projection", "position"]
        paths = [*stem, *(f"blocks.{number}" for number in range(count))]
        return [*self.config.freeze, *in_members(paths, self.config.model.members)]

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Keeps the rows of the characters that both alphabets have."""
        theirs = Alphabet.among(assets)
        names = in_members(CLASS_ROWS, self.config.model.members)
        return transfer_rows(weights, fresh, names, theirs.symbols, self.alphabet.symbols)

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        config, own, (sound, text) = self.config, self.config.augment, split[index]
        features = self._features(sound, rng if training and own.alters_spectrum else None)
        labels = self.alphabet.encode(text)
        if not training:
            return Item([features], labels, text)
        each = [self._augmented(features, labels, split, rng) for _ in range(config.model.members)]
        views, noises = ([one for own in part for one in own] for part in zip(*each, strict=True))
        return Item(views, labels, text, noises)

    def _augmented(
        self, features: np.ndarray, labels: np.ndarray, split: Split, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The views and noises of one model."""
        config, own = self.config, self.config.augment
        needed, on_mels = frames_needed(labels), isinstance(self.encoder, LogMel)
        views = augment.augment(
            features, own, rng, lambda frames: output_length(config, frames) >= needed, on_mels
        )
        if augment.happens(own.mix_probability, rng):
            other = self._features(split[int(rng.integers(len(split)))].sound)
            views = augment.mixed(views, other, own, rng)
        outputs, noises = output_length(config, len(views[0])), []
        if not on_mels:  # so the masks fall on the stem's outputs
            kept = np.ones((outputs, augment.NOISE_COLUMNS), np.float32)
            per_second = 1 / output_times(config)[1]
            noises = [augment.masked(kept.copy(), own, rng, per_second) for _ in views]
        elif self.drafts and own.draft_noise:
            classes = len(self.alphabet)
            noises = [augment.draft_noise(outputs, classes, own.draft_noise, rng) for _ in views]
        return views, noises

    def _features(self, sound: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """With a generator, the spectrum is distorted."""
        if sound.dtype == np.int16 and isinstance(self.encoder, LogMel):
            distort = augment.distortion(self.config.augment, self.encoder, rng) if rng else None
            sound = self.encoder(sound[:, 0] / np.float32(FULL_SCALE), distort)
        return standardize(sound, self.config.features)

    def collate(self, items: Sequence[Item]) -> Batch:
        """All first views, then all second ones; and so on for each member of an ensemble."""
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
        if not isinstance(model, Ensemble):
            return self._terms(model, batch)
        lengths = np.split(batch["lengths"], len(model.members))
        parts = {
            "lengths": lengths,
            "features": batch["features"].split([own.sum() for own in lengths]),
            "labels": [batch["labels"][: len(lengths[0])]] * len(lengths),
        }
        if "noise" in batch:
            outputs = [sum(output_length(self.config, n) for n in own.tolist()) for own in lengths]
            parts["noise"] = batch["noise"].split(outputs)
        each = [
            self._terms(member, {key: own[at] for key, own in parts.items()})
            for at, member in enumerate(model.members)
        ]
        return {name: torch.stack([own[name] for own in each]).sum() for name in each[0]}

    def _terms(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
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
        output = model(batch["features"], batch["lengths"])
        predictions = [self.alphabet.decode(labels) for _, labels in self.decode(output)]
        losses = ctc_loss(output.logits, output.packing, batch["labels"]).tolist()
        return list(map(Record, batch["texts"], predictions, losses, map(len, batch["labels"])))

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        shown = records[:: math.ceil(len(records) / SAMPLES)]
        samples = [{"reference": one.reference, "prediction": one.prediction} for one in shown]
        outliers = [
            {"where": split.name(index), "why": why}
            for index, record in enumerate(records)
            if (why := self._oddity(record))
        ]
        silent = sum(10 * len(one.prediction) - len(one.reference) for one in records) < 0
        return Scores(scoring.metrics(records), samples, outliers, [ALL_BLANK] * silent)

    def explain(self, records: Sequence[Record], split: Split) -> Findings:
        return scoring.explain(records, split)

    def _oddity(self, record: Record) -> str | None:
        if record.loss == math.inf:
            return "the transcript is too long for the clip. It counts in wer and cer, not in loss."
        if unknown := self.alphabet.unknown(record.reference):
            return (
                f"the alphabet lacks {abridge(unknown)}. That counts in wer and cer, not in loss."
            )
        return None
