"""Speaking with a trained flow-tts voice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from trainloom.audio.decode import Audio
from trainloom.engine.hardware import Hardware
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.models.speaker_encoder import LONGEST_SECONDS
from trainloom.recipes.flow_tts.data import Utterance
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.flow_tts.recipe import FlowTts
from trainloom.recipes.flow_tts.sampling import sample
from trainloom.recipes.shared.symbol_synthesizer import Speaker, limit_peak, read_reference

PIECE_CHARACTERS = (60, 300)


class FlowSynthesizer(Speaker[np.ndarray]):
    def __init__(
        self, recipe: FlowTts, model: FlowTtsModel, hardware: Hardware, reporter: Reporter
    ) -> None:
        self.recipe, self.model, self.reporter = recipe, model, reporter
        self.text, self.alphabet = recipe.config.text, recipe.alphabet
        self.names, self.rate = list(recipe.fitted.speakers), recipe.config.mels.sample_rate
        self.piece_characters = int(np.clip(2 * recipe.fitted.usual_characters, *PIECE_CHARACTERS))
        self._device, self._vocoder = hardware.device, recipe.vocoder(hardware.device)
        self._sampling = recipe.sampling

    def pace(self, speed: float) -> None:
        self._sampling = replace(self.recipe.sampling, rate=self.recipe.sampling.rate * speed)

    def named(self, name: str) -> np.ndarray:
        return self.recipe.fitted.voice(name)

    def heard(self, recording: Path, transcript: str | None) -> np.ndarray:
        if not (encoder := self.recipe.encoder):
            raise TrainloomError(
                "--voice needs a model trained with --speaker-encoder. Use --speaker."
            )
        return encoder(read_reference(recording, encoder.sample_rate, LONGEST_SECONDS))[0]

    def say(self, pieces: Sequence[str], voice: np.ndarray, seed: int) -> Iterator[np.ndarray]:
        who, sampling = torch.tensor(voice).to(self._device), self._sampling
        for number, piece in enumerate(pieces):
            tokens = torch.from_numpy(self.recipe.tokens(piece)).to(self._device)
            mels = sample(self.model, tokens, who, sampling, np.random.default_rng([seed, number]))
            yield limit_peak(self._vocoder(mels))

    def imitate(self, examples: Sequence[Utterance], seed: int) -> list[dict[str, Audio]]:
        spoken = (
            next(self.say([speech.symbols], self.recipe.voice_of(speech), own_seed))
            for own_seed, speech in enumerate(examples, seed)
        )
        return [{"voice": Audio(samples, self.rate, 1)} for samples in spoken]


INFERENCE = FlowSynthesizer
