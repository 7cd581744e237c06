"""The flow-tts recipe: what the engine needs to train and score a voice."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.audio import plots
from trainloom.audio.decode import read_audio, wav_bytes
from trainloom.audio.features import to_float32
from trainloom.audio.mel import griffin_lim
from trainloom.audio.tts_reader import sample_indices
from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.hardware import Hardware
from trainloom.engine.recipe import Batch
from trainloom.engine.reporter import Reporter, Scores
from trainloom.engine.start.initial_weights import initial_of_same_recipe, transfer_rows
from trainloom.errors import TrainloomError, abridge
from trainloom.models.speaker_encoder import SpeakerEncoder
from trainloom.models.vocoders import GRIFFIN_LIM
from trainloom.models.vocos import Vocos
from trainloom.recipes.flow_tts.config import FlowTtsConfig
from trainloom.recipes.flow_tts.data import FlowTtsReader, Utterance
from trainloom.recipes.flow_tts.losses import Crop, Item, collate, counts, losses
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.flow_tts.sampling import sample
from trainloom.recipes.flow_tts.stats import VOICE, CorpusStats
from trainloom.recipes.shared.speech_recipe import SpeechRecipe
from trainloom.recipes.shared.symbol_synthesizer import limit_peak
from trainloom.text.alphabet import Alphabet, describe_symbols

DIAGONAL_PULL = 10.0  # at the first update
LATEST_TIME = 0.999  # at 1 there is no noise left to remove


class Record(NamedTuple):
    """Of a whole batch, whose first example carries it."""

    sums: dict[str, float]
    counts: dict[str, float]


class FlowTts(FlowTtsReader, SpeechRecipe[FlowTtsConfig]):
    task, usage = "text-to-speech", 'trainloom speak MODEL "A text." --out speech.wav'
    encoder_module = None
    outer_modules = (
        "timing",
        *(f"{name}.head" for name in ("text", "durations", "frames", "flow")),
    )

    def __init__(self, config: FlowTtsConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.fitted = from_asset(assets, VOICE, CorpusStats)
        self.alphabet, self.encoder = Alphabet(self.fitted.symbols), SpeakerEncoder.among(assets)
        self._clips_of: dict[str, list[int]] = defaultdict(list)  # in the training split
        # Guidance makes speech clearer, but also overdoes how a speaker differs from the others.
        self.sampling = config.sampling
        if self.sampling.guidance is None:
            self.sampling = replace(self.sampling, guidance=float(len(self.fitted.speakers) == 1))
        self._mel, self._mean = config.mels, np.array(self.fitted.mean, np.float32)

    @classmethod
    def fit(cls, config: FlowTtsConfig, train: Split, reporter: Reporter) -> Assets:
        before, assets = None, {}
        if encoder := _encoder(config):
            assets[encoder.asset] = encoder.content
        if saved := initial_of_same_recipe([], config):
            before = from_asset(saved.assets, VOICE, CorpusStats)
            if saved.settings["mel"] != vars(config.mel):
                raise TrainloomError(f"{config.init} has other mels. Keep its --mel and --vocoder.")
            if SpeakerEncoder.among(saved.assets) != encoder:
                before = replace(before, speakers={})
        fitted = CorpusStats.fit(train, before)
        if lacking := [name for name in config.speakers if name not in fitted.speakers]:
            raise TrainloomError(f"The training data has no {abridge(lacking)}. Check --speakers.")
        return assets | {VOICE: to_asset(fitted)}

    def check_fork(self, train: Split) -> None:
        if _encoder(self.config) != self.encoder:
            raise TrainloomError(
                "A fork keeps its parent's --speaker-encoder. Use --init in place of --from."
            )
        super().check_fork(train)

    def warm_up(self, reporter: Reporter) -> None:
        self.vocoder(torch.device("cpu"))

    def describe(self) -> dict[str, str]:
        symbols, mel = self.fitted.symbols[2:], self.config.mels
        return {
            "symbols": describe_symbols(symbols),
            "speakers": abridge(self.fitted.speakers, 8)
            + ", by their embeddings" * bool(self.encoder),
            "sound": f"{mel.sample_rate:,} Hz, {mel.bins} mel bins, {self.config.vocoder}",
        }

    def build_model(self) -> nn.Module:
        voice_size = self.fitted.embedding_size or len(self.fitted.speakers)
        return FlowTtsModel(
            self.config.model, self.config.mels.bins, len(self.alphabet), voice_size
        )

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        theirs, ours = from_asset(assets, VOICE, CorpusStats), self.fitted
        weights = transfer_rows(weights, fresh, ["symbols.weight"], theirs.symbols, ours.symbols)
        if SpeakerEncoder.among(assets) != self.encoder:
            del weights["speakers"]  # its rows stood for other things
        if self.encoder:
            return weights
        return transfer_rows(weights, fresh, ["speakers"], [*theirs.speakers], [*ours.speakers])

    def tokens(self, symbols: str) -> np.ndarray:
        """With a blank around each. Unknown symbols are left out."""
        known = self.alphabet.encode(symbols)
        return np.append(np.stack([np.zeros_like(known), known], 1), 0)

    def voice_of(self, speech: Utterance) -> np.ndarray:
        if speech.embedding is not None:
            return speech.embedding
        if self.encoder:
            clip = speech.clip
            sound = read_audio(Path(clip.audio), clip.start, clip.seconds, clip.channel)
            return self.encoder(sound.at(self.encoder.sample_rate))[0]
        known = self.fitted.speakers
        return self.fitted.voice(speech.speaker if speech.speaker in known else next(iter(known)))

    def vocoder(self, device: torch.device) -> Callable[[Tensor], np.ndarray]:
        """From standardised mels to samples."""
        config, mean = self.config, torch.from_numpy(self._mean).to(device)
        vocos = None if config.vocoder == GRIFFIN_LIM else Vocos.open(config.vocoder, config.mels)

        def sound(standardised: Tensor) -> np.ndarray:
            mels = (standardised.float() * self.fitted.deviation + mean).nan_to_num().clamp(max=10)
            if vocos:
                return vocos.to(device).sound(mels).numpy()
            return griffin_lim(mels, config.mels).numpy()

        return sound

    def _standardised(self, mels: np.ndarray) -> np.ndarray:
        x = to_float32(mels)
        x -= self._mean
        x /= self.fitted.deviation
        return x

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        speech, flow, mel = split[index], self.config.flow, self._mel
        mels, spans = self._standardised(speech.mels), [(0, len(speech.mels))]
        if training:
            size = min(round(flow.crop_seconds * mel.sample_rate / mel.hop), len(mels))
            count = max(round(flow.crop_share * len(mels) / size), 1)
            # Starts beyond the ends are moved in, so that first and last frames get their share.
            starts = rng.integers(-size // 2, len(mels) - size // 2 + 1, count)
            spans = [(start, size) for start in starts.clip(0, len(mels) - size).tolist()]
        crops = [
            Crop(
                start,
                rng.standard_normal((size, mel.bins), np.float32),
                rng.uniform(0, LATEST_TIME),
                not training or rng.random() >= flow.unconditional,
            )
            for start, size in spans
        ]
        heard = self._mate(split, speech, rng) if training and self.encoder else speech
        return Item(mels, self.tokens(speech.symbols), self.voice_of(heard), crops)

    def _mate(self, split: Split, speech: Utterance, rng: np.random.Generator) -> Utterance:
        """Any clip by the same named speaker, so that the voice ignores what one clip adds."""
        if not self._clips_of:
            for index in range(len(split)):
                self._clips_of[split[index].clip.speaker].append(index)
        mates = self._clips_of[speech.clip.speaker]
        return split[mates[rng.integers(len(mates))]] if speech.clip.speaker else speech

    def collate(self, items: Sequence[Item]) -> Batch:
        return collate(items)

    def counts(self, batch: Batch) -> dict[str, float]:
        return counts(batch)

    def loss(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        fading = self.config.flow.diagonal_steps
        pull = DIAGONAL_PULL * max(fading - batch["step"], 0) / (fading or 1)
        return losses(model, batch, pull)[0]

    def evaluate(self, model: Any, batch: Batch) -> list[Record | None]:
        sums = {name: float(value) for name, value in losses(model, batch, 0)[0].items()}
        return [Record(sums, counts(batch)), *[None] * (len(batch["voices"]) - 1)]

    def score(self, records: Sequence[Record | None], split: Split) -> Scores:
        batches = [record for record in records if record]
        terms = {
            f"{name}_loss": sum(one.sums[name] for one in batches)
            / sum(one.counts[name] for one in batches)
            for name in batches[0].sums
        }
        outliers = list(self.unknowns(split))
        return Scores({"loss": sum(terms.values()), **terms}, outliers=outliers)

    def illustrate(self, model: Any, split: Split, hardware: Hardware) -> dict[str, bytes]:
        sound, rate = self.vocoder(hardware.device), self.config.mels.sample_rate
        found: dict[str, bytes] = {}
        for number, index in enumerate(sample_indices(split), 1):
            item = self.load(split, index, rng := np.random.default_rng(0), training=False)
            batch = hardware.move(collate([item]))
            spoken = sample(model, batch["tokens"], batch["voices"][0], self.sampling, rng)
            durations = losses(model, batch, 0)[1]
            found |= {
                f"{number}.txt": split[index].clip.text.encode(errors="replace"),
                f"{number}.wav": wav_bytes(limit_peak(sound(spoken)), rate),
                f"{number}-mels.png": plots.spectrograms([item.mels, spoken.cpu().numpy()]),
                f"{number}-alignment.png": plots.alignment(item.mels, durations),
            }
        return found

    def unknown(self, speech: Utterance) -> str | None:
        if unknown := self.alphabet.unknown(speech.symbols):
            return f"the voice has no {abridge(unknown)}"
        if not self.encoder and speech.speaker not in self.fitted.speakers:
            return f"the voice has not learnt the speaker {speech.speaker}"
        return None


def _encoder(config: FlowTtsConfig) -> SpeakerEncoder | None:
    name = config.speaker_encoder
    return SpeakerEncoder.open(name, Reporter()) if name else None
