"""The flow-tts recipe: what the engine needs to train and score a TTS model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.audio import plots
from trainloom.audio.corpus.unpacking import read_clip
from trainloom.audio.decode import wav_bytes
from trainloom.audio.features import to_float32
from trainloom.audio.recordings import without_audio
from trainloom.audio.tts_reader import sample_indices
from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.hardware import Hardware
from trainloom.engine.recipe import Batch
from trainloom.engine.reporter import Reporter, Scores
from trainloom.engine.start.initial_weights import initial_of_same_recipe, transfer_rows
from trainloom.errors import TrainloomError, abridge
from trainloom.models.speaker_encoder import SpeakerEncoder
from trainloom.models.vocoders import BUILT_IN
from trainloom.models.vocos import Vocos
from trainloom.recipes.flow_tts import vocoder_loss
from trainloom.recipes.flow_tts.config import FlowTtsConfig
from trainloom.recipes.flow_tts.data import FlowTtsReader, Utterance
from trainloom.recipes.flow_tts.losses import Crop, Item, collate, counts, losses
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.flow_tts.sampling import sample, seeded_noise
from trainloom.recipes.flow_tts.stats import STATS_ASSET, CorpusStats
from trainloom.recipes.flow_tts.vocoding import Vocoding
from trainloom.recipes.shared.speech_recipe import SpeechRecipe
from trainloom.recipes.shared.symbol_synthesizer import limit_peak
from trainloom.text.alphabet import Alphabet, describe_symbols

DIAGONAL_PRIOR_WEIGHT = 10.0  # at the first update
MAX_FLOW_TIME = 0.999  # at 1 there is no noise left to remove


class Record(NamedTuple):
    """Loss sums and counts of a whole batch, returned as the record of its first example."""

    sums: dict[str, float]
    counts: dict[str, float]


class FlowTts(FlowTtsReader, SpeechRecipe[FlowTtsConfig]):
    task, usage = "text-to-speech", 'trainloom speak MODEL "A text." --out speech.wav'
    encoder_module = None
    outer_modules = (
        "timing",
        "vocoder.network.head",
        *(f"{name}.head" for name in ("text", "durations", "frames", "flow")),
    )

    def __init__(self, config: FlowTtsConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.stats = from_asset(assets, STATS_ASSET, CorpusStats)
        embedding_sizes = set(map(len, self.stats.speakers.values()))
        if len(embedding_sizes) != 1 or len(self.stats.mean) != config.mels.bins:
            raise TrainloomError(f"The model's {STATS_ASSET} does not fit it. Copy it again.")
        self.alphabet = Alphabet(self.stats.symbols)
        self.encoder = SpeakerEncoder.from_assets(assets)
        self._clips_by_speaker: dict[str, list[int]] = defaultdict(list)  # in the training split
        self.sampling = config.sampling.chosen_for(config.model, len(self.stats.speakers))
        self._mel = config.mels
        self._mean = np.array(self.stats.mean, np.float32)

    @classmethod
    def fit(cls, config: FlowTtsConfig, train: Split, reporter: Reporter) -> Assets:
        previous = None
        assets = {}
        if encoder := _open_speaker_encoder(config):
            assets[encoder.asset] = encoder.content
        if saved := initial_of_same_recipe([], config):
            previous = from_asset(saved.assets, STATS_ASSET, CorpusStats)
            if saved.settings["mel"] != vars(config.mel):
                raise TrainloomError(
                    f"{config.init} has different mel settings. Keep its --mel and --vocoder."
                )
            if SpeakerEncoder.from_assets(saved.assets) != encoder:
                previous = replace(previous, speakers={})
        stats = CorpusStats.fit(train, previous)
        if missing := [name for name in config.speakers if name not in stats.speakers]:
            raise TrainloomError(f"The training data has no {abridge(missing)}. Check --speakers.")
        return assets | {STATS_ASSET: to_asset(stats)}

    def extended_assets(self, train: Split, reporter: Reporter) -> Assets:
        return {**self.assets, STATS_ASSET: to_asset(CorpusStats.fit(train, self.stats))}

    def check_fork(self, train: Split) -> None:
        if _open_speaker_encoder(self.config) != self.encoder:
            raise TrainloomError(
                "A fork keeps its parent's --speaker-encoder. Use --init in place of --from."
            )
        super().check_fork(train)

    def warm_up(self, reporter: Reporter) -> None:
        if self.config.vocoder not in BUILT_IN:
            Vocos.open(self.config.vocoder, self._mel)

    def describe(self) -> dict[str, str]:
        symbols, mel = self.stats.symbols[2:], self.config.mels
        speakers = abridge(self.stats.speakers, 8)
        if self.encoder:
            speakers += ", by their embeddings"
        return {
            "symbols": describe_symbols(symbols),
            "speakers": speakers,
            "sound": f"{mel.sample_rate:,} Hz, {mel.bins} mel bins, {self.config.vocoder}",
        }

    def build_model(self) -> nn.Module:
        voice_size = self.stats.embedding_size or len(self.stats.speakers)
        return FlowTtsModel(self.config.model, self._mel, len(self.alphabet), voice_size)

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        old, new = from_asset(assets, STATS_ASSET, CorpusStats), self.stats
        weights = transfer_rows(weights, fresh, ["symbols.weight"], old.symbols, new.symbols)
        if SpeakerEncoder.from_assets(assets) != self.encoder:
            del weights["speakers"]  # its rows belong to another speaker encoder, or to names
        if self.encoder:
            return weights
        return transfer_rows(weights, fresh, ["speakers"], [*old.speakers], [*new.speakers])

    def tokens(self, symbols: str) -> np.ndarray:
        """Token ids, with a blank around each symbol. Unknown symbols are dropped."""
        ids = self.alphabet.encode(symbols)
        return np.append(np.stack([np.zeros_like(ids), ids], 1), 0)

    def speaker_vector(self, utterance: Utterance) -> np.ndarray:
        """The model's speaker input. Without an encoder, an unknown name gets the first speaker."""
        if utterance.embedding is not None:
            return utterance.embedding
        if self.encoder:
            audio = read_clip(utterance.clip)
            return self.encoder(audio.resampled(self.encoder.sample_rate))[0]
        known = self.stats.speakers
        return self.stats.speaker_vector(
            utterance.speaker if utterance.speaker in known else next(iter(known))
        )

    def vocoding(self, model: FlowTtsModel, device: torch.device) -> Vocoding:
        return Vocoding(self.config, self.stats, model).to(device)

    def _standardised(self, mels: np.ndarray) -> np.ndarray:
        x = to_float32(mels)
        x -= self._mean
        x /= self.stats.deviation
        return x

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        utterance, flow, mel = split[index], self.config.flow, self._mel
        mels = self._standardised(utterance.frames.mels)
        spans = [(0, len(mels))]
        if training:
            size = min(round(flow.crop_seconds * mel.sample_rate / mel.hop), len(mels))
            count = max(round(flow.crop_share * len(mels) / size), 1)
            # Out-of-range starts are clamped, so that the edge frames are not undersampled.
            starts = rng.integers(-size // 2, len(mels) - size // 2 + 1, count)
            spans = [(start, size) for start in starts.clip(0, len(mels) - size).tolist()]
        crops = [
            Crop(
                start,
                rng.standard_normal((size, mel.bins), np.float32),
                rng.uniform(0, MAX_FLOW_TIME),
                not training or rng.random() >= flow.unconditional,
            )
            for start, size in spans
        ]
        reference = (
            self._reference_clip(split, utterance, rng) if training and self.encoder else utterance
        )
        pitch, tokens = utterance.frames.pitch.astype(np.float32), self.tokens(utterance.symbols)
        segments = vocoder_loss.draw(utterance.frames, mel, rng, training) if pitch.size else []
        return Item(mels, pitch, tokens, self.speaker_vector(reference), crops, segments)

    def _reference_clip(
        self, split: Split, utterance: Utterance, rng: np.random.Generator
    ) -> Utterance:
        """A random clip by the same named speaker, so that the model ignores per-clip variation."""
        if not self._clips_by_speaker:
            for index, example in enumerate(without_audio(split)):
                self._clips_by_speaker[example.clip.speaker].append(index)
        candidates = self._clips_by_speaker[utterance.clip.speaker]
        return (
            split[candidates[rng.integers(len(candidates))]]
            if utterance.clip.speaker
            else utterance
        )

    def collate(self, items: Sequence[Item]) -> Batch:
        return collate(items)

    def counts(self, batch: Batch) -> dict[str, float]:
        return counts(batch)

    def loss(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        decay_steps = self.config.flow.diagonal_steps
        prior_weight = (
            DIAGONAL_PRIOR_WEIGHT * max(decay_steps - batch["step"], 0) / (decay_steps or 1)
        )
        return losses(model, batch, prior_weight)[0]

    def evaluate(self, model: Any, batch: Batch) -> list[Record | None]:
        sums = {name: float(value) for name, value in losses(model, batch, 0)[0].items()}
        return [Record(sums, counts(batch)), *[None] * (len(batch["voices"]) - 1)]

    def score(self, records: Sequence[Record | None], split: Split) -> Scores:
        batches = [record for record in records if record]
        terms = {
            f"{name}_loss": sum(batch.sums[name] for batch in batches)
            / sum(batch.counts[name] for batch in batches)
            for name in batches[0].sums
        }
        outliers = list(self.unsupported_examples(split))
        return Scores({"loss": sum(terms.values()), **terms}, outliers=outliers)

    def illustrate(self, model: Any, split: Split, hardware: Hardware) -> dict[str, bytes]:
        vocode = self.vocoding(model, hardware.device)
        sample_rate = self.config.mels.sample_rate
        artifacts: dict[str, bytes] = {}
        for number, index in enumerate(sample_indices(split), 1):
            rng = np.random.default_rng(0)
            item = self.load(split, index, rng, training=False)
            batch = hardware.move(collate([item]))
            noise = seeded_noise(rng)
            generated, pitch = sample(
                model, batch["tokens"], batch["voices"][0], self.sampling, noise
            )
            samples = limit_peak(vocode(generated, pitch, noise).cpu().numpy())
            durations = losses(model, batch, 0)[1]
            artifacts |= {
                f"{number}.txt": split[index].clip.text.encode(errors="replace"),
                f"{number}.wav": wav_bytes(samples, sample_rate),
                f"{number}-mels.png": plots.spectrograms(
                    {"recording": item.mels, "model": generated.cpu().numpy()}
                ),
                f"{number}-alignment.png": plots.alignment(item.mels, durations),
            }
        return artifacts

    def why_unsupported(self, utterance: Utterance) -> str | None:
        if unknown := self.alphabet.unknown(utterance.symbols):
            return f"the model has no symbol for {abridge(unknown)}"
        if not self.encoder and utterance.speaker not in self.stats.speakers:
            return f"the model has not learnt the speaker {utterance.speaker}"
        return None


def _open_speaker_encoder(config: FlowTtsConfig) -> SpeakerEncoder | None:
    name = config.speaker_encoder
    return SpeakerEncoder.open(name, Reporter()) if name else None
