"""The whisper recipe: what the engine needs to tune and score Whisper."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.features import RATE
from trainloom.audio.pauses import split_at_pauses
from trainloom.engine.config.settings import flag
from trainloom.engine.data.assets import Assets
from trainloom.engine.data.examples import Split
from trainloom.engine.recipe import Batch, Recipe
from trainloom.engine.reporter import Findings, Scores
from trainloom.errors import TrainloomError
from trainloom.ops.cross_entropy import IGNORE_INDEX, linear_cross_entropy
from trainloom.recipes.shared import transcript_scores
from trainloom.recipes.shared.transcript_scores import Record
from trainloom.recipes.whisper import model as models
from trainloom.recipes.whisper.config import WINDOW_SECONDS, WhisperConfig
from trainloom.recipes.whisper.data import MAX_TEXT_TOKENS, WhisperReader
from trainloom.recipes.whisper.decode import decode, languages_of
from trainloom.recipes.whisper.details import Details
from trainloom.recipes.whisper.importers import language_code
from trainloom.recipes.whisper.model import Whisper
from trainloom.recipes.whisper.vocabulary import Vocabulary
from trainloom.recipes.whisper.windows import WINDOW, Window, WindowMaker, as_samples, padded
from trainloom.text.normalize import normalize

LORA_RATE = 10  # a factor on --optim.lr
LENGTH_STEP = 32  # lengths are rounded up to this, since each new shape needs new kernels


class Scored(NamedTuple):
    pieces: list[np.ndarray]  # one, unless the clip is longer than a window
    text: str


class WhisperRecipe(WhisperReader, Recipe[WhisperConfig]):
    metric = "wer"
    task, usage = "automatic-speech-recognition", "trainloom transcribe MODEL recording.wav"
    encoder_module = None
    block_lists = ("encoder.layers", "decoder.layers")
    outer_modules = ("model.encoder.conv1",)
    scores_its_start = True

    def __init__(self, config: WhisperConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.vocabulary, self.details = Vocabulary(assets), Details.of(assets)
        if config.train:
            self._require_recorded_choices()
        elif config.language not in (None, self.details.language):
            self.details = self._in_language(str(config.language))
        if self.details.token not in (None, *self.vocabulary.languages):
            raise TrainloomError("The model's language is not in its tokenizer. Copy it again.")

    def _require_recorded_choices(self) -> None:
        for name in ("language", "tune", "lora_rank", "lr_factor"):
            if getattr(self.config, name) not in (None, getattr(self.details, name)):
                raise TrainloomError(
                    f"A fork cannot change {flag(name)}. Use --init in place of --from."
                )

    def _in_language(self, language: str) -> Details:
        if (token := language_code(language)) not in self.vocabulary.languages:
            raise TrainloomError(
                f"This Whisper has no token for {language}. Give a code such as ru, or drop "
                "--language. `train whisper` can borrow a token."
            )
        return msgspec.structs.replace(self.details, language=language, token=token)

    def describe(self) -> dict[str, str]:
        details = self.details
        language = (
            f"{details.language}, as " if details.language not in (None, details.token) else ""
        )
        tuning = f"{details.tune}, with --lr-factor {details.lr_factor:g}"
        return {"language": f"{language}<|{details.token}|>", "tuning": tuning}

    def build_model(self) -> nn.Module:
        lora_rank = self.details.lora_rank if self.details.tune == "lora" else None
        return models.build(self.config.model, self.vocabulary, lora_rank)

    def restored(self, weights: Mapping[str, Tensor]) -> nn.Module:
        return models.restored(self.config.model, self.vocabulary, weights)

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        return models.fitted_to(fresh, models.merged(weights))

    def frozen(self) -> Sequence[str]:
        return [*self.config.freeze, *["model.encoder"] * (self.details.tune == "decoder")]

    def optimizer_group(self, name: str, weight: Tensor) -> tuple[float, bool]:
        # The decoder is slower still, since it soon learns a small corpus's text by heart.
        factor = self.details.lr_factor ** (2 if name.startswith("model.decoder.") else 1)
        return factor * (LORA_RATE if self.details.tune == "lora" else 1), weight.ndim > 1

    def load(
        self, split: Split, index: int, rng: np.random.Generator, training: bool
    ) -> Window | Scored:
        if training:
            language = self.vocabulary.languages[str(self.details.token)]
            maker = WindowMaker(self.vocabulary, language, self.config.windows)
            windows, group = split[index]
            return maker.draw(windows, group, rng)
        audio, text = split[index]
        if len(samples := as_samples(audio)) <= WINDOW:
            return Scored([samples], text)
        phrases = split_at_pauses([samples], RATE, WINDOW_SECONDS - 1, WINDOW_SECONDS)
        return Scored([piece for _, piece in phrases] or [samples[:WINDOW]], text)

    def collate(self, items: Sequence[Window] | Sequence[Scored]) -> Batch:
        if scored := [item for item in items if isinstance(item, Scored)]:
            pieces = [piece for item in scored for piece in item.pieces]
            return {"features": models.log_mels(pieces, self.config.model.mels), "clips": scored}
        samples, inputs, targets = zip(*items, strict=True)
        flat_targets = padded(targets, LENGTH_STEP, IGNORE_INDEX).ravel()
        count = np.count_nonzero(is_target := flat_targets != IGNORE_INDEX)
        # The output layer is most of the decoder's cost, so it gets few rows without a target.
        rows = np.argsort(~is_target, kind="stable")[: -(-count // LENGTH_STEP) * LENGTH_STEP]
        return {
            "features": models.log_mels(samples, self.config.model.mels),
            "inputs": torch.from_numpy(padded(inputs, LENGTH_STEP, self.vocabulary.end)),
            "rows": torch.from_numpy(rows),
            "targets": torch.from_numpy(flat_targets[rows]),
            "count": int(count),
        }

    def counts(self, batch: Batch) -> dict[str, float]:
        return {"tokens": batch["count"]}

    def loss(self, model: Whisper, batch: Batch) -> dict[str, Tensor]:
        encoded = model.model.encoder(batch["features"]).last_hidden_state
        hidden = models.decoder_states(model, batch["inputs"], encoded).flatten(0, 1)
        weight = model.model.decoder.embed_tokens.weight
        return {
            "tokens": linear_cross_entropy(hidden[batch["rows"]], weight, None, batch["targets"])
        }

    def evaluate(self, model: Whisper, batch: Batch) -> list[Record]:
        vocabulary, clips = self.vocabulary, batch["clips"]
        encoded = model.model.encoder(batch["features"]).last_hidden_state
        languages = languages_of(model, encoded, vocabulary, self.details)
        prompts = [vocabulary.prompt(language, timed=False) for language in languages]
        seconds = [len(piece) / RATE for clip in clips for piece in clip.pieces]
        results = decode(model, encoded, prompts, seconds, vocabulary, self.details)
        bounds = [0, *itertools.accumulate(len(clip.pieces) for clip in clips)]
        labels = [vocabulary.encode(clip.text) for clip in clips]
        first_prompts = [prompts[first] for first in bounds[:-1]]
        losses = self._losses(model, encoded[bounds[:-1]], first_prompts, labels)
        records = []
        for index, (first, last) in enumerate(itertools.pairwise(bounds)):
            pieces, text = results[first:last], clips[index].text
            heard = vocabulary.decode(id_ for piece in pieces for id_ in piece.tokens)
            probabilities = [x for piece in pieces for x in piece.probabilities]
            fits = len(pieces) == 1 and len(labels[index]) <= MAX_TEXT_TOKENS
            record = Record(
                normalize(text),
                normalize(heard),
                loss=losses[index] if fits else math.inf,
                num_labels=len(labels[index]) + 1,
                confidence=float(np.mean(probabilities or [0])),
                written=(text, heard),
            )
            records.append(record)
        return records

    def _losses(
        self, model: Whisper, encoded: Tensor, prompts: list[list[int]], labels: list[list[int]]
    ) -> list[float]:
        end, begin = self.vocabulary.end, len(prompts[0])
        labels = [label[:MAX_TEXT_TOKENS] for label in labels]
        inputs = padded([[*x, *y] for x, y in zip(prompts, labels, strict=True)], 1, end)
        targets = padded([[*label, end] for label in labels], 1, IGNORE_INDEX)
        inputs_tensor, targets_tensor = (
            torch.from_numpy(x).to(encoded.device) for x in (inputs, targets)
        )
        states = models.decoder_states(model, inputs_tensor, encoded)[:, begin - 1 :]
        rows = zip(states, targets_tensor, strict=True)
        return torch.stack(
            [F.cross_entropy(model.proj_out(x), y, reduction="sum") for x, y in rows]
        ).tolist()

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        pairs = [record.written or record[:2] for record in records]
        written = {f"written_{name}": x for name, x in transcript_scores.error_rates(pairs).items()}
        return Scores(
            transcript_scores.metrics(records) | written, transcript_scores.samples(pairs)
        )

    def plot(self, records: Sequence[Record], split: Split) -> Mapping[str, bytes]:
        return transcript_scores.sample_recordings(split)

    def explain(self, records: Sequence[Record], split: Split) -> Findings:
        return transcript_scores.explain(records, split, ())
