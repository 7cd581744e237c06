"""Speech synthesis with a trained flow-tts model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from trainloom.audio.decode import Audio
from trainloom.errors import TrainloomError
from trainloom.models.speaker_encoder import MAX_SECONDS
from trainloom.recipes.flow_tts.data import Utterance
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.flow_tts.recipe import FlowTts
from trainloom.recipes.flow_tts.sampling import sample, seeded_noise
from trainloom.recipes.shared.symbol_synthesizer import (
    SymbolSynthesizer,
    limit_peak,
    read_reference,
    recording_of,
)
from trainloom.tasks.synthesizer import Resynthesis

PIECE_CHARACTER_BOUNDS = (60, 300)


class FlowSynthesizer(SymbolSynthesizer[FlowTts, FlowTtsModel]):
    def setup(self) -> None:
        recipe = self.recipe
        self.text_config, self.alphabet = recipe.config.text, recipe.alphabet
        self.speakers, self.rate = list(recipe.stats.speakers), recipe.config.mels.sample_rate
        self.max_characters = int(
            np.clip(2 * recipe.stats.usual_characters, *PIECE_CHARACTER_BOUNDS)
        )
        self._vocode, self._sampling = recipe.vocoding(self.model, self.device), recipe.sampling

    def set_speed(self, speed: float) -> None:
        self._sampling = replace(
            self.recipe.sampling, rate=(self.recipe.sampling.rate or 1) * speed
        )

    def speaker_voice(self, name: str) -> np.ndarray:
        return self.recipe.stats.speaker_vector(name)

    def clone_voice(self, recording: Path, transcript: str | None) -> np.ndarray:
        if not (encoder := self.recipe.encoder):
            raise TrainloomError(
                "--voice needs a model trained with --speaker-encoder. Use --speaker."
            )
        return encoder(read_reference(recording, encoder.sample_rate, MAX_SECONDS))[0]

    def synthesize(
        self, pieces: Sequence[str], voice: np.ndarray, seed: int
    ) -> Iterator[np.ndarray]:
        speaker_vector = torch.tensor(voice).to(self.device)
        sampling = self._sampling
        for number, piece in enumerate(pieces):
            tokens = torch.from_numpy(self.recipe.tokens(piece)).to(self.device)
            noise = seeded_noise(np.random.default_rng([seed, number]))
            mels, pitch = sample(self.model, tokens, speaker_vector, sampling, noise)
            yield limit_peak(self._vocode(mels, pitch, noise).cpu().numpy())

    def resynthesize(self, examples: Sequence[Utterance], seed: int) -> list[Resynthesis]:
        results = []
        for index, example in enumerate(examples):
            (samples,) = self.synthesize(
                [example.symbols], self.recipe.speaker_vector(example), seed + index
            )
            audio = Audio(samples, self.rate, 1)
            results.append(Resynthesis(example.clip.text, audio, recording_of(example.clip)))
        return results
