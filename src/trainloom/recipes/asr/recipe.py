"""The asr recipe: what the engine needs to train and score a CTC recogniser."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.features import FULL_SCALE, LogMel, encoder_for, standardize
from trainloom.audio.recordings import without_audio
from trainloom.engine.data.assets import Assets, Statistic, from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.recipe import Batch
from trainloom.engine.reporter import Findings, Reporter, Scores
from trainloom.engine.start.initial_weights import transfer_rows
from trainloom.errors import abridge
from trainloom.ops.ctc import ctc_loss
from trainloom.recipes.asr import augment, scoring
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import AsrReader, Utterance, characters_of
from trainloom.recipes.asr.decode import Decoder
from trainloom.recipes.asr.ensemble import Ensemble, member_paths
from trainloom.recipes.asr.frames import frames_needed, output_length, output_times
from trainloom.recipes.asr.model import ARCHITECTURES, PER_CLASS_TENSORS
from trainloom.recipes.asr.output import Output
from trainloom.recipes.asr.scoring import Record
from trainloom.recipes.shared.speech_recipe import SpeechRecipe
from trainloom.storage.records import Records
from trainloom.text.alphabet import Alphabet, describe_symbols
from trainloom.text.bpe import BpeAlphabet

TOKENIZER, CLIPS = "tokenizer.json", "clips.json"
NUM_SAMPLES = 3  # predictions shown at each validation
DEFAULT_CLIP_SECONDS = 15.0  # training clip duration, for a model that does not record it


class AsrExample(NamedTuple):
    views: list[np.ndarray]  # each (frames, mels)
    labels: np.ndarray
    text: str
    noises: Sequence[np.ndarray] = ()  # for each view: draft noise, or wav2vec2's keep mask


ALL_BLANK_WARNING = (
    "The recogniser's output is all blanks, or nearly. That is normal early in CTC training. If "
    "it lasts past a third of the run, lower --optim.lr, and check that the transcripts belong to "
    "their clips."
)


class AsrRecipe(AsrReader, SpeechRecipe[AsrConfig]):
    metric = "cer"
    task, usage = "automatic-speech-recognition", "trainloom transcribe MODEL recording.wav"
    encoder_module = None

    def __init__(self, config: AsrConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.alphabet = Alphabet.from_assets(assets)
        if TOKENIZER in assets:
            self.alphabet = BpeAlphabet(self.alphabet.symbols, assets[TOKENIZER])
        self.encoder = encoder_for(config.features)
        self.has_draft = config.model.architecture == "gated-conv"
        self.outer_modules = member_paths(("stem.filters", "head"), config.model.members)
        self._decoder: Decoder | None = None

    @classmethod
    def fit(cls, config: AsrConfig, train: Split, reporter: Reporter) -> Assets:
        clips = {"usual_seconds": round(float(np.quantile(train.lengths, 0.9)), 2)}
        assets = {**Alphabet.fit(characters_of(train)).to_assets(), CLIPS: to_asset(clips)}
        if config.text.pieces:
            texts = Records(example.text for example in without_audio(train))
            pieces = BpeAlphabet.learn(texts, config.text.pieces)
            assets |= {**pieces.to_assets(), TOKENIZER: pieces.tokenizer_json()}
        return assets

    @property
    def typical_seconds(self) -> float:
        """The 0.9 quantile of the training clips' durations."""
        if CLIPS not in self.assets:
            return DEFAULT_CLIP_SECONDS
        clips = from_asset(self.assets, CLIPS, dict[str, Statistic])
        return clips.get("usual_seconds", DEFAULT_CLIP_SECONDS)

    def warm_up(self, reporter: Reporter) -> None:
        self._decoder = Decoder(self.config, self.alphabet, reporter)

    def decode(self, output: Output) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each clip's (frames, classes) probabilities, and its labels."""
        self._decoder = self._decoder or Decoder(self.config, self.alphabet, Reporter())
        packed = output.logits.float().softmax(-1).cpu().numpy()
        clips = np.split(packed, output.packing.offsets[1:-1])
        return [(probabilities, self._decoder(probabilities)) for probabilities in clips]

    def why_unsupported(self, example: Utterance) -> str | None:
        missing = self.alphabet.unknown(example.text)
        return f"the alphabet lacks {abridge(missing)}" if missing else None

    def describe(self) -> dict[str, str]:
        return {"alphabet": describe_symbols(self.alphabet.symbols[2:])}

    def build_model(self) -> nn.Module:
        architecture = ARCHITECTURES[self.config.model.architecture]
        count = self.config.model.members
        members = [architecture(self.config, len(self.alphabet)) for _ in range(count)]
        return Ensemble(members) if count > 1 else members[0]

    def frozen(self) -> Sequence[str]:
        if (num_blocks := self.config.freeze_blocks) is None:
            return self.config.freeze
        stem = [] if self.config.model.architecture == "crnn" else ["stem"]
        if self.config.model.architecture == "wav2vec2" and num_blocks:
            stem += ["projection", "position"]
        paths = [*stem, *(f"blocks.{index}" for index in range(num_blocks))]
        return [*self.config.freeze, *member_paths(paths, self.config.model.members)]

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Keeps the rows of the characters that both alphabets have."""
        source = Alphabet.from_assets(assets)
        names = member_paths(PER_CLASS_TENSORS, self.config.model.members)
        return transfer_rows(weights, fresh, names, source.symbols, self.alphabet.symbols)

    def load(
        self, split: Split, index: int, rng: np.random.Generator, training: bool
    ) -> AsrExample:
        audio, text = split[index]
        distort = training and self.config.augment.alters_spectrum
        features = self._features(audio, rng if distort else None)
        labels = self.alphabet.encode(text)
        if not training:
            return AsrExample([features], labels, text)
        views, noises = [], []
        for _ in range(self.config.model.members):
            member_views, member_noises = self._augment(features, labels, split, rng)
            views += member_views
            noises += member_noises
        return AsrExample(views, labels, text, noises)

    def _augment(
        self, features: np.ndarray, labels: np.ndarray, split: Split, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The views and noises for one member of the ensemble."""
        config, options = self.config, self.config.augment
        min_frames = frames_needed(labels)
        on_mels = isinstance(self.encoder, LogMel)
        views = augment.augment(
            features,
            options,
            rng,
            lambda frames: output_length(config, frames) >= min_frames,
            on_mels,
        )
        if augment.happens(options.mix_probability, rng):
            other = self._features(split[int(rng.integers(len(split)))].audio)
            views = augment.mix_in(views, other, options, rng)
        output_frames = output_length(config, len(views[0]))
        noises = []
        if not on_mels:  # wav2vec2 masks the stem's outputs instead
            keep_mask = np.ones((output_frames, augment.NOISE_COLUMNS), np.float32)
            frame_rate = 1 / output_times(config)[1]
            noises = [
                augment.spec_augment(keep_mask.copy(), options, rng, frame_rate) for _ in views
            ]
        elif self.has_draft and options.draft_noise:
            num_classes = len(self.alphabet)
            noises = [
                augment.draft_noise(output_frames, num_classes, options.draft_noise, rng)
                for _ in views
            ]
        return views, noises

    def _features(self, audio: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Standardised features. Given `rng`, the spectrum is distorted first."""
        if audio.dtype == np.int16 and isinstance(self.encoder, LogMel):
            distort = (
                augment.spectrum_distortion(self.config.augment, self.encoder, rng) if rng else None
            )
            audio = self.encoder(audio[:, 0] / np.float32(FULL_SCALE), distort)
        return standardize(audio, self.config.features)

    def collate(self, items: Sequence[AsrExample]) -> Batch:
        """All first views, then all second ones; and so on for each member of an ensemble."""
        num_views = len(items[0].views)
        clips = [example.views[view] for view in range(num_views) for example in items]
        noises = [example.noises[view] for view in range(len(items[0].noises)) for example in items]
        return {
            "features": torch.from_numpy(np.concatenate(clips)),
            **({"noise": torch.from_numpy(np.concatenate(noises))} if noises else {}),
            "lengths": np.array([len(clip) for clip in clips]),
            "labels": [example.labels for example in items] * num_views,
            "texts": [example.text for example in items],
        }

    def counts(self, batch: Batch) -> dict[str, float]:
        """All terms are per character, which keeps their balance whatever the speaking rate."""
        terms = ["ctc"]
        if self.has_draft:
            terms.append("draft")
        if self.config.augment.consistency:
            terms.append("consistency")
        return dict.fromkeys(terms, sum(map(len, batch["labels"])))

    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        if not isinstance(model, Ensemble):
            return self._loss_terms(model, batch)
        lengths = np.split(batch["lengths"], len(model.members))
        chunks = {
            "lengths": lengths,
            "features": batch["features"].split([chunk.sum() for chunk in lengths]),
            "labels": [batch["labels"][: len(lengths[0])]] * len(lengths),
        }
        if "noise" in batch:
            output_frames = [
                sum(output_length(self.config, frames) for frames in chunk.tolist())
                for chunk in lengths
            ]
            chunks["noise"] = batch["noise"].split(output_frames)
        member_losses = [
            self._loss_terms(member, {key: chunks[key][index] for key in chunks})
            for index, member in enumerate(model.members)
        ]
        return {
            name: torch.stack([losses[name] for losses in member_losses]).sum()
            for name in member_losses[0]
        }

    def _loss_terms(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        inputs = [batch[key] for key in ("features", "lengths", "noise") if key in batch]
        logits, packing, draft = model(*inputs)
        terms = {"ctc": ctc_loss(logits, packing, batch["labels"]).sum()}
        if draft is not None:
            terms["draft"] = ctc_loss(draft, packing, batch["labels"]).sum()
        if weight := self.config.augment.consistency:
            # CR-CTC (Yao et al., 2024): each view's distribution is pulled towards the other's.
            log_probs = logits.float().log_softmax(-1)
            other_view = log_probs.detach().roll(len(log_probs) // 2, 0)
            divergence = F.kl_div(log_probs, other_view, reduction="sum", log_target=True)
            terms["consistency"] = weight * divergence
        return terms

    def evaluate(self, model: nn.Module, batch: Batch) -> list[Record]:
        output = model(batch["features"], batch["lengths"])
        predictions = [self.alphabet.decode(labels) for _, labels in self.decode(output)]
        losses = ctc_loss(output.logits, output.packing, batch["labels"]).tolist()
        return list(map(Record, batch["texts"], predictions, losses, map(len, batch["labels"])))

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        shown = records[:: math.ceil(len(records) / NUM_SAMPLES)]
        samples = [
            {"reference": record.reference, "prediction": record.prediction} for record in shown
        ]
        outliers = [
            {"where": split.name(index), "why": reason}
            for index, record in enumerate(records)
            if (reason := self._outlier_reason(record))
        ]
        mostly_blank = (
            sum(10 * len(record.prediction) - len(record.reference) for record in records) < 0
        )
        return Scores(
            scoring.metrics(records), samples, outliers, [ALL_BLANK_WARNING] if mostly_blank else []
        )

    def explain(self, records: Sequence[Record], split: Split) -> Findings:
        return scoring.explain(records, split)

    def _outlier_reason(self, record: Record) -> str | None:
        if record.loss == math.inf:
            return "the transcript is too long for the clip. It counts in wer and cer, not in loss."
        if unknown := self.alphabet.unknown(record.reference):
            return (
                f"the alphabet lacks {abridge(unknown)}. That counts in wer and cer, not in loss."
            )
        return None
