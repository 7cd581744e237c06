"""The rwkv-tts recipe: next-token prediction of audio, with its text or alone."""

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.decode import wav_bytes
from trainloom.audio.tts_reader import sample_indices
from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.hardware import Hardware
from trainloom.engine.recipe import Batch
from trainloom.engine.reporter import Reporter, Scores
from trainloom.engine.start.initial_weights import initial_of_same_recipe, transfer_rows
from trainloom.errors import TrainloomError, abridge
from trainloom.models.codecs import ASSET, DEFAULT_SIZE, FITTED, Codec
from trainloom.models.codecs.fitted import FittedCodec
from trainloom.ops.cross_entropy import IGNORE_INDEX, linear_cross_entropy
from trainloom.ops.packing import Packing, padding_rows
from trainloom.recipes.rwkv_tts import importers
from trainloom.recipes.rwkv_tts.aligner import ALIGNER, Aligner
from trainloom.recipes.rwkv_tts.config import RwkvTtsConfig
from trainloom.recipes.rwkv_tts.data import (
    RwkvTtsReader,
    TokenExamples,
    Utterance,
    fitted_codec,
    pretrained_codec,
)
from trainloom.recipes.rwkv_tts.generate import Request, TokenGenerator
from trainloom.recipes.rwkv_tts.layouts import Item, TextIds, interleave
from trainloom.recipes.rwkv_tts.model import Rwkv
from trainloom.recipes.rwkv_tts.vocabulary import VOCABULARY, Vocabulary
from trainloom.recipes.shared.speech_recipe import SpeechRecipe
from trainloom.recipes.shared.symbol_synthesizer import limit_peak
from trainloom.text.alphabet import Alphabet, describe_symbols

# Generation is cut off at this many times the expected length of a text with SPARE_SYMBOLS more.
MAX_LENGTH_FACTOR = 2
SPARE_SYMBOLS = 8
MAX_SYMBOL_FACTOR = 15  # with the aligned layout, no symbol lasts longer than this many usual ones
MAX_ALIGNER_FRAMES = 200_000


class RwkvTts(RwkvTtsReader, SpeechRecipe[RwkvTtsConfig]):
    task, usage = "text-to-speech", 'trainloom speak MODEL "A text." --out speech.wav'
    encoder_module = None
    outer_modules = ("head",)

    def __init__(self, config: RwkvTtsConfig, assets: Assets) -> None:
        self.vocabulary = from_asset(assets, VOCABULARY, Vocabulary)
        self.alphabet = Alphabet(self.vocabulary.symbols)
        self.text_ids, self.aligner = TextIds(self.vocabulary), None
        if config.layout == "aligned" and self.vocabulary.pace:
            self.aligner = Aligner.from_bytes(assets.get(ALIGNER, b""))
        self._requested_stage = config.stage
        # A model folder does not store its stage, so that --init can move on to the next stage.
        super().__init__(
            replace(config, stage="sft" if self.vocabulary.pace else "pretrain"), assets
        )

    @classmethod
    def fit(cls, config: RwkvTtsConfig, train: Split, reporter: Reporter) -> Assets:
        init_assets: Assets = {}
        if saved := initial_of_same_recipe([importers.import_model], config):
            init_assets = saved.assets
            if (old := saved.settings["codec"]["name"]) != config.codec.name:
                fate = "are dropped" if FITTED in (old, config.codec.name) else "fit only that one"
                reporter.warn(f"The --init model used the codec {old}. Its audio weights {fate}.")
        assets = {}
        size = config.codec.size
        if config.codec.name == FITTED:
            size = size or DEFAULT_SIZE
            codec = FittedCodec.from_bytes(init_assets[ASSET]) if ASSET in init_assets else None
            reusable = codec and (codec.size, codec.frames) == (size, config.codec.frames)
            assets[ASSET] = (
                init_assets[ASSET] if reusable else fitted_codec(config, train, reporter)
            )
        known = from_asset(init_assets, VOCABULARY, Vocabulary) if init_assets else None
        codebooks = 1
        if size and all(isinstance(examples, TokenExamples) for examples in train.sets):
            codebooks = config.codec.codebooks or 1  # their codec need not be installed
        elif config.codec.name != FITTED:
            size, codebooks = (pretrained := pretrained_codec(config)).size, pretrained.codebooks
        assert size
        vocabulary = Vocabulary.fit(train, config, size, codebooks, known)
        if vocabulary.pace and (missing := sorted({*config.speakers} - {*vocabulary.speakers})):
            raise TrainloomError(f"The training data has no {abridge(missing)}. Check --speakers.")
        assets[VOCABULARY] = to_asset(vocabulary)
        if vocabulary.pace and config.layout == "aligned":
            assets[ALIGNER] = cls(replace(config, layout="prefix"), assets)._fit_aligner(train)
        return assets

    def _fit_aligner(self, train: Split) -> bytes:
        pairs, frames, vocabulary = [], 0, self.vocabulary
        for index in np.random.default_rng(0).permutation(len(train)).tolist():
            utterance = train[index]
            tokens = self.tokens(utterance)[:: vocabulary.codebooks]
            pairs.append((self.text_ids.states(utterance.symbols), tokens))
            if (frames := frames + len(tokens)) > MAX_ALIGNER_FRAMES:
                break
        return Aligner.fit(pairs, len(vocabulary.symbols), vocabulary.codebook).to_bytes()

    @functools.cached_property
    def codec(self) -> Codec:
        if self.config.codec.name == FITTED:
            if ASSET not in self.assets:
                raise TrainloomError("This model has no fitted codec. Drop --codec.name.")
            return FittedCodec.from_bytes(self.assets[ASSET])
        if ASSET in self.assets:
            raise TrainloomError("This model has its own fitted codec. Drop --codec.name.")
        sized = replace(self.config.codec, size=self.vocabulary.codebook)
        codec = pretrained_codec(replace(self.config, codec=sized))
        codec.decode(np.zeros(16, np.int64))  # so that a missing package fails early
        return codec

    def extended_assets(self, train: Split, reporter: Reporter) -> Assets:
        old = self.vocabulary
        if not old.pace or self._requested_stage != self.config.stage:
            return self.assets
        new = Vocabulary.fit(train, self.config, old.codebook, old.codebooks, old)
        assets = {**self.assets, VOCABULARY: to_asset(new)}
        if self.aligner and new.symbols != old.symbols:
            unaligned = type(self)(replace(self.config, layout="prefix"), assets)
            assets[ALIGNER] = unaligned._fit_aligner(train)
        return assets

    def check_fork(self, train: Split) -> None:
        if self._requested_stage != self.config.stage:
            raise TrainloomError(
                "A fork keeps its parent's --stage. Use --init in place of --from."
            )
        super().check_fork(train)

    def describe(self) -> dict[str, str]:
        vocabulary, codec = self.vocabulary, self.config.codec.name
        facts = {"stage": self.config.stage, "codec": f"{codec}, {vocabulary.codebook:,} tokens"}
        if vocabulary.codebooks > 1:
            facts["codec"] += f" in {vocabulary.codebooks} codebooks"
        try:
            facts["codec"] += f", {self.codec.rate:,} Hz"
        except TrainloomError as error:  # precomputed tokens can train without their codec
            facts["no samples"] = str(error)
        if vocabulary.pace:
            letters = [symbol for symbol in vocabulary.symbols if len(symbol.strip()) == 1]
            facts["symbols"] = describe_symbols(letters)
            facts["speakers"] = abridge(vocabulary.speakers, 8)
        return facts

    def build_model(self) -> nn.Module:
        rows = max(len(self.alphabet), self.config.model.text_size)
        return Rwkv(self.config.model, rows, self.vocabulary.codebook)

    def optimizer_group(self, name: str, weight: Tensor) -> tuple[float, bool]:
        """Learning-rate multiplier and whether to decay, as in the official RWKV-7 code."""
        return 2 if name.endswith("att.w0") else 1, name.endswith(".weight") and weight.ndim > 1

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        if assets.get(ASSET) != self.assets.get(ASSET):  # the same ids mean different sounds
            weights = {
                k: x for k, x in weights.items() if not k.startswith(("audio_embed", "head"))
            }
        old_symbols = from_asset(assets, VOCABULARY, Vocabulary).symbols
        return transfer_rows(
            weights, fresh, ["text_embed.weight"], old_symbols, self.vocabulary.symbols
        )

    def cues(self, symbols: str, speaker: str | None) -> list[np.ndarray]:
        layout = self.text_ids.aligned if self.aligner else self.text_ids.prefix
        return layout(symbols, speaker)

    def spans(
        self, states: np.ndarray, tokens: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """The audio tokens after each cue. A cue of the aligned layout may have none."""
        if not self.aligner:
            return [tokens]
        codebooks = self.vocabulary.codebooks
        path = self.aligner.path(states, tokens[::codebooks], rng)
        return np.split(tokens, codebooks * path.searchsorted(np.arange(1, len(states))))

    def request(
        self,
        symbols: str,
        speaker: str | None,
        rng: np.random.Generator,
        prompt: tuple[str, Sequence[int]] = ("", ()),
    ) -> Request:
        """To say `symbols`, after a `prompt`'s symbols and tokens if there are any."""
        said, tokens = prompt[0], np.array(prompt[1], np.int64)
        cues = self.cues(said + symbols, speaker)
        spans = self.spans(self.text_ids.states(said)[:-1], tokens, rng) if said else [tokens]
        ids = interleave(cues[: len(spans)], spans, self.vocabulary.codebook).ids
        return Request(ids, self.max_tokens(symbols), rng, cues[len(spans) :])

    def generator(self, model: Rwkv) -> TokenGenerator:
        vocabulary = self.vocabulary
        max_span = math.ceil(MAX_SYMBOL_FACTOR * (vocabulary.pace or 0)) if self.aligner else None
        return TokenGenerator(model, self.config.sampling, vocabulary.codebooks, max_span)

    def max_tokens(self, symbols: str) -> int:
        return math.ceil(
            MAX_LENGTH_FACTOR * (self.vocabulary.pace or 0) * (len(symbols) + SPARE_SYMBOLS)
        )

    def tokens(self, utterance: Utterance, rng: np.random.Generator | None = None) -> np.ndarray:
        """Audio token ids. With `rng`, mels get a random stretch and offset as augmentation."""
        encoded = utterance.encoded
        if encoded.ndim == 1:
            return encoded.astype(np.int64)
        if rng:
            tempo = 1 + self.config.loss.stretch * rng.uniform(-1, 1)
            frames = np.arange(-rng.integers(self.config.codec.frames), len(encoded) - 0.5, tempo)
            encoded = encoded[frames.round().clip(0).astype(int)]
        return self.codec.tokens(encoded)

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        utterance = split[index]
        tokens = self.tokens(utterance, rng if training else None)
        if self.config.stage == "pretrain":
            return (
                Item(tokens[:-1], tokens[1:])
                if len(tokens) > 1
                else Item(tokens, np.array([IGNORE_INDEX]))
            )
        nameless = training and rng.random() < self.config.loss.nameless
        cues = self.cues(utterance.symbols, None if nameless else utterance.speaker)
        spans = self.spans(self.text_ids.states(utterance.symbols), tokens, rng)
        return interleave(cues, spans, self.vocabulary.codebook)

    def collate(self, items: Sequence[Item]) -> Batch:
        targets = np.concatenate([item.targets for item in items])
        positions = np.flatnonzero(targets != IGNORE_INDEX)
        return {
            "ids": torch.from_numpy(np.concatenate([item.ids for item in items])),
            "lengths": np.array([len(item.ids) for item in items]),
            "wanted": torch.from_numpy(positions),
            "targets": torch.from_numpy(targets[positions]),
            "target_counts": np.array([(item.targets != IGNORE_INDEX).sum() for item in items]),
        }

    def counts(self, batch: Batch) -> dict[str, float]:
        return {"tokens": len(batch["targets"])}

    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, Rwkv)
        packing = Packing.from_lengths(batch["lengths"], batch["ids"].device)
        padding = 0, padding_rows(len(batch["wanted"]))
        hidden, _ = model.hidden_states(batch["ids"], packing, F.pad(batch["wanted"], padding))
        targets = F.pad(batch["targets"], padding, value=IGNORE_INDEX)
        l2wrap = self.config.loss.l2wrap
        return {"tokens": linear_cross_entropy(hidden, model.head.weight, None, targets, l2wrap)}

    def evaluate(self, model: nn.Module, batch: Batch) -> list[np.ndarray]:
        """Per example: summed loss, number of correct predictions, and number of targets."""
        packing, targets = (
            Packing.from_lengths(batch["lengths"], batch["ids"].device),
            batch["targets"],
        )
        logits = model(batch["ids"], packing, batch["wanted"])[0].float()
        losses = F.cross_entropy(logits, targets, reduction="none")
        rows = torch.stack([losses, logits.argmax(1) == targets, torch.ones_like(losses)], 1).cpu()
        return [example.sum(0).numpy() for example in rows.split(batch["target_counts"].tolist())]

    def score(self, records: Sequence[np.ndarray], split: Split) -> Scores:
        loss, correct, count = np.sum(records, 0, float).tolist()
        outliers = list(self.unsupported_examples(split))
        size = self.vocabulary.codebook / self.vocabulary.codebooks
        return Scores(
            {"loss": loss / count, "accuracy": correct / count},
            outliers=outliers,
            baselines={"guessing": {"loss": math.log(size + 1)}},
        )

    def illustrate(self, model: Any, split: Split, hardware: Hardware) -> dict[str, bytes]:
        """In pretraining, the model continues from the first half of each clip."""
        codec = None
        with contextlib.suppress(TrainloomError):  # the start-up summary has said why
            codec = self.codec
        if not codec:
            return {}
        artifacts = {}
        generate = self.generator(model)
        for number, utterance in enumerate(map(split.__getitem__, sample_indices(split)), 1):
            reference = self.tokens(utterance)
            rng = np.random.default_rng(0)
            if self.config.stage == "pretrain":
                codebooks = self.vocabulary.codebooks
                half = reference[: codebooks * -(-len(reference) // codebooks // 2)]
                generated = np.append(half, generate([Request(half, len(half), rng)])[0].tokens)
            else:
                request = self.request(utterance.symbols, utterance.speaker, rng)
                generated = generate([request])[0].tokens
                artifacts[f"{number}.txt"] = utterance.clip.text.encode(errors="replace")
            for name, tokens in {
                f"{number}.wav": generated,
                f"{number}-codec.wav": reference,
            }.items():
                artifacts[name] = wav_bytes(limit_peak(codec.decode(tokens)), codec.rate)
        return artifacts

    def why_unsupported(self, utterance: Utterance) -> str | None:
        if unknown := self.alphabet.unknown(utterance.symbols):
            return f"the model has no symbol for {abridge(unknown)}"
        known = self.vocabulary.speakers
        if utterance.symbols and len(known) > 1 and utterance.speaker not in known:
            return f"the model has not learnt the speaker {utterance.speaker}"
        return None
