"""The asr recipe: what the engine needs to train and score a CTC recogniser."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.recordings import without_audio
from trainloom.engine.data.assets import Assets, Statistic, from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import Splits
from trainloom.engine.distributed.ranks import RankInfo
from trainloom.engine.hardware import Hardware, set_up
from trainloom.engine.optim.module_paths import longest_prefix
from trainloom.engine.recipe import Batch, Calibration
from trainloom.engine.reporter import Findings, Reporter, Scores
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import SavedModel
from trainloom.engine.start.initial_weights import initial_of_same_recipe, transfer_rows
from trainloom.engine.validation import evaluate
from trainloom.errors import TrainloomError, abridge
from trainloom.ops.ctc import ctc_loss
from trainloom.recipes.asr import model as models
from trainloom.recipes.asr import self_training, tuning
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import AsrReader, Utterance, characters_of
from trainloom.recipes.asr.decode import Decoder, confidence, greedy
from trainloom.recipes.asr.encoder_assets import (
    FROZEN_WEIGHTS,
    PREFIX,
    encoder_assets,
    whisper_weights,
)
from trainloom.recipes.asr.ensemble import Ensemble, member_paths
from trainloom.recipes.asr.frames import output_length
from trainloom.recipes.asr.frozen import with_cached_features
from trainloom.recipes.asr.importers import import_model
from trainloom.recipes.asr.language_model import LM_TEXT, training_text
from trainloom.recipes.asr.output import Output
from trainloom.recipes.asr.renamed import wav2vec2_name
from trainloom.recipes.asr.sections import OWN_LM, PRETRAINED
from trainloom.recipes.asr.views import NON_SPEECH, AsrExample, Views, non_speech_asset
from trainloom.recipes.shared import transcript_scores
from trainloom.recipes.shared.speech_recipe import SpeechRecipe
from trainloom.recipes.shared.transcript_scores import Record
from trainloom.storage.records import Records
from trainloom.text.alphabet import Alphabet, describe_symbols
from trainloom.text.bpe import BpeAlphabet

TOKENIZER, CLIPS = "tokenizer.json", "clips.json"
BETTER_START = "openai/whisper-small"
DEFAULT_CLIP_SECONDS = 15.0  # training clip duration, for a model that does not record it
# Factors on --optim.lr, where --optim.lr-by-module names no rate.
WHISPER_ENCODER_RATE, WHISPER_PROJECTION_RATE, ADAPTER_RATE = 1 / 160, 1 / 4, 10

ALL_BLANK_WARNING = (
    "The recogniser's output is all blanks, or nearly. That is normal early in CTC training. If "
    "it lasts past a third of the run, lower --optim.lr, and check that the transcripts belong to "
    "their clips."
)


class AsrRecipe(AsrReader, SpeechRecipe[AsrConfig]):
    metric = "cer"
    task, usage = "automatic-speech-recognition", "trainloom transcribe MODEL recording.wav"
    encoder_module = None
    training_assets = (NON_SPEECH, self_training.LABELS)

    def __init__(self, config: AsrConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.alphabet = Alphabet.from_assets(assets)
        if TOKENIZER in assets:
            self.alphabet = BpeAlphabet(self.alphabet.symbols, assets[TOKENIZER])
        if config.parent and FROZEN_WEIGHTS not in assets and config.has_frozen_encoder:
            raise TrainloomError("A fork cannot change --encoder.tune. Use --init for --from.")
        self.views = Views(config, self.alphabet, assets)
        self.encoder = self.views.encoder
        self.outer_modules = member_paths(("stem.filters", "head", "encoder"), config.model.members)
        self.block_lists = models.block_lists(config)
        self._decoder: Decoder | None = None

    @classmethod
    def num_rounds(cls, config: AsrConfig) -> int:
        return 0 if config.round else config.self_training.rounds or 0

    @classmethod
    def fit(cls, config: AsrConfig, train: Split, reporter: Reporter) -> Assets:
        clips = {"usual_seconds": round(float(np.quantile(train.lengths, 0.9)), 2)}
        assets = {**Alphabet.fit(characters_of(train)).to_assets(), CLIPS: to_asset(clips)}
        if config.text.pieces:
            texts = Records(example.text for example in without_audio(train))
            pieces = BpeAlphabet.learn(texts, config.text.pieces)
            assets |= {**pieces.to_assets(), TOKENIZER: pieces.tokenizer_json()}
        parent = initial_of_same_recipe([import_model], config)
        assets |= {**training_text(config, train, reporter), **encoder_assets(config, parent)}
        assets |= non_speech_asset(config, assets)
        if parent:
            _warn_of_lost_letters(config, parent.assets, assets, reporter)
        if parent and config.round and config.untranscribed:
            assets |= cls._pseudo_labels(config, parent, reporter)
        return assets

    @classmethod
    def _pseudo_labels(cls, config: AsrConfig, saved: SavedModel, reporter: Reporter) -> Assets:
        examples = self_training.read_untranscribed(config, reporter)
        split = with_cached_features(config, saved.assets, {"valid": Split([examples])}, reporter)
        teacher = cls(_for_inference(config), saved.assets)
        hardware = set_up(config.hardware, RankInfo.from_environment().local_rank)
        model = teacher.restored(saved.weights()).to(hardware.device).eval()
        records = evaluate(teacher, model, split["valid"], hardware)
        return self_training.labels_asset(config, examples, records, reporter)

    @classmethod
    def encode(
        cls, config: AsrConfig, assets: Assets, splits: Splits, reporter: Reporter
    ) -> Splits:
        encoded = with_cached_features(config, assets, splits, reporter)
        if config.untranscribed and "train" in splits:
            train = self_training.with_labelled(config, assets, encoded["train"], reporter)
            encoded = {**encoded, "train": train}
        return encoded

    @property
    def typical_seconds(self) -> float:
        """The 0.9 quantile of the training clips' durations."""
        if CLIPS not in self.assets:
            return DEFAULT_CLIP_SECONDS
        clips = from_asset(self.assets, CLIPS, dict[str, Statistic])
        return clips.get("usual_seconds", DEFAULT_CLIP_SECONDS)

    def warm_up(self, reporter: Reporter) -> None:
        self._decoder = self._make_decoder(reporter)

    @property
    def decoder(self) -> Decoder:
        self._decoder = self._decoder or self._make_decoder(Reporter())
        return self._decoder

    def _make_decoder(self, reporter: Reporter) -> Decoder:
        """While it trains, a model does without its own language model, which is tuned last."""
        config, options = self.config, self.config.decode
        if config.train and options.lm == OWN_LM:
            options = dataclasses.replace(options, lm=None, add_text=())
        config = dataclasses.replace(config, decode=options)
        return Decoder(config, self.alphabet, self.assets, reporter)

    def decode(self, output: Output) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each clip's (frames, classes) probabilities, and its labels."""
        return [(clip, self.decoder(clip)) for clip in output.probabilities()]

    def calibrate(
        self, model: nn.Module, split: Split, hardware: Hardware, reporter: Reporter
    ) -> Calibration:
        def probabilities(model: nn.Module, batch: Batch) -> list[tuple[np.ndarray, str]]:
            clips = model(batch["features"], batch["lengths"]).probabilities()
            return list(zip(clips, batch["texts"], strict=True))

        if self.config.decode.lm != OWN_LM:
            return Calibration({}, {})
        clips = evaluate(self, model, self._tuning_clips(split), hardware, probabilities)
        assets, metrics = tuning.tune(
            _for_inference(self.config), self.alphabet, self.assets, clips, reporter
        )
        return Calibration(assets, metrics)

    def calibration_seconds(self, split: Split) -> float:
        if self.config.decode.lm != OWN_LM:
            return 0.0
        return float(self._tuning_clips(split).lengths.sum()) / tuning.SPEED

    def _tuning_clips(self, split: Split) -> Split:
        """The same in every round, so that their scores can be compared."""
        num_tunings = 1 + (self.config.self_training.rounds or 0)
        return tuning.sample_of(split, len(self.alphabet), self.config.budget, num_tunings)

    def why_unsupported(self, example: Utterance) -> str | None:
        missing = self.alphabet.unknown(example.text)
        return f"the alphabet lacks {abridge(missing)}" if missing else None

    def extended_assets(self, train: Split, reporter: Reporter) -> Assets:
        assets = dict(self.assets)
        if TOKENIZER not in assets:  # subwords cannot be added to
            assets |= self.alphabet.extended(characters_of(train)).to_assets()
        if LM_TEXT in assets and (new := training_text(self.config, train, reporter)):
            old_lines, lines = (Counter(x[LM_TEXT].splitlines(True)) for x in (assets, new))
            assets[LM_TEXT] = b"".join(sorted((old_lines | lines).elements()))
        return assets

    def better_start(self) -> Sequence[str]:
        is_pretrained = self.config.init or self.config.model.architecture in PRETRAINED
        return () if is_pretrained else ("--init", BETTER_START)

    def check_fork(self, train: Split) -> None:
        super().check_fork(train)
        decode = self.config.decode
        parent = Run.to_fork(Path(str(self.config.parent))).stored_settings() or {}
        is_added = tuple(parent["decode"].get("add_text", ())) != decode.add_text
        if is_added or (decode.lm == OWN_LM and LM_TEXT not in self.assets):
            raise TrainloomError(
                "A fork keeps its parent's language model, or its lack of one. Use --init in "
                "place of --from, or give --decode.add-text when you use the model."
            )

    def describe(self) -> dict[str, str]:
        facts, tune = (
            {"alphabet": describe_symbols(self.alphabet.symbols[2:])},
            self.config.encoder.tune,
        )
        return facts | ({"encoder": f"--encoder.tune {tune}"} if tune else {})

    def build_model(self) -> nn.Module:
        return models.build(self.config, len(self.alphabet), self.assets)

    def current_name(self, name: str) -> str:
        return wav2vec2_name(name) if self.config.model.architecture == "wav2vec2" else name

    def frozen(self) -> Sequence[str]:
        return [*self.config.freeze, *models.frozen_paths(self.config)]

    def optimizer_group(self, name: str, weight: Tensor) -> tuple[float, bool]:
        config, factor = self.config, 1.0
        if longest_prefix(name, map(self.current_name, config.optim.lr_by_module)) is None:
            if config.encoder.tune == "adapters":
                factor = ADAPTER_RATE
            elif config.model.architecture == "whisper" and name.startswith(PREFIX):
                factor = WHISPER_ENCODER_RATE
            elif config.model.architecture == "whisper" and name.startswith("stem.filters."):
                factor = WHISPER_PROJECTION_RATE
        return factor, weight.ndim > 1

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Keeps the rows of the characters that both alphabets have."""
        if self.config.model.architecture == "whisper":
            is_tuned = not self.config.has_frozen_encoder
            encoder = whisper_weights(self.config, weights, assets) if is_tuned else {}
            weights = {name: x for name, x in weights.items() if not name.startswith(PREFIX)}
            weights |= {PREFIX + name: tensor for name, tensor in encoder.items()}
        source = Alphabet.from_assets(assets)
        names = member_paths(models.PER_CLASS_TENSORS, self.config.model.members)
        return transfer_rows(weights, fresh, names, source.symbols, self.alphabet.symbols)

    def load(
        self, split: Split, index: int, rng: np.random.Generator, training: bool
    ) -> AsrExample:
        utterance = split[index]
        return (
            self.views.augmented(utterance, split, rng) if training else self.views.plain(utterance)
        )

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
        if self.config.model.has_draft:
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
        losses = ctc_loss(output.logits, output.packing, batch["labels"]).tolist()
        records = []
        for (probabilities, labels), text, loss, reference_labels in zip(
            self.decode(output), batch["texts"], losses, batch["labels"], strict=True
        ):
            record = Record(text, self.alphabet.decode(labels), loss, len(reference_labels))
            if not self.decoder.is_greedy:
                record = record._replace(greedy=self.alphabet.decode(greedy(probabilities)))
            if not self.config.train:
                record = record._replace(confidence=confidence(probabilities, labels))
            records.append(record)
        return records

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        samples = transcript_scores.samples([record[:2] for record in records])
        outliers = [
            {"where": split.name(index), "why": reason}
            for index, record in enumerate(records)
            if (reason := self._outlier_reason(record))
        ]
        mostly_blank = (
            sum(10 * len(record.prediction) - len(record.reference) for record in records) < 0
        )
        return Scores(
            transcript_scores.metrics(records),
            samples,
            outliers,
            [ALL_BLANK_WARNING] if mostly_blank else [],
            transcript_scores.baselines(records),
        )

    def plot(self, records: Sequence[Record], split: Split) -> Mapping[str, bytes]:
        return transcript_scores.sample_recordings(split)

    def explain(self, records: Sequence[Record], split: Split) -> Findings:
        return transcript_scores.explain(records, split, self.decoder.known_words)

    def _outlier_reason(self, record: Record) -> str | None:
        if record.loss == math.inf:
            return "the transcript is too long for the clip. It counts in wer and cer, not in loss."
        if unknown := self.alphabet.unknown(record.reference):
            return (
                f"the alphabet lacks {abridge(unknown)}. That counts in wer and cer, not in loss."
            )
        return None


def _for_inference(config: AsrConfig) -> AsrConfig:
    """As a trained model has it: without data, and with any added text among its assets."""
    decode = dataclasses.replace(config.decode, add_text=())
    return dataclasses.replace(config, train=(), decode=decode)


def _warn_of_lost_letters(config: AsrConfig, old: Assets, new: Assets, reporter: Reporter) -> None:
    old_letters, letters = (set("".join(Alphabet.from_assets(x).symbols)) for x in (old, new))
    if lost := sorted(old_letters - letters):
        reporter.warn(
            f"The training text lacks these letters of {config.init}, so the new model "
            f"cannot write them: {abridge(lost, 60)}. To keep one, add clips that have it."
        )
