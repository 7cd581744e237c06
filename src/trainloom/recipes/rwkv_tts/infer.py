"""Speech synthesis with a trained rwkv-tts model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio.decode import Audio
from trainloom.engine.reporter import Findings
from trainloom.errors import TrainloomError
from trainloom.recipes.rwkv_tts.data import Utterance
from trainloom.recipes.rwkv_tts.generate import Generated
from trainloom.recipes.rwkv_tts.model import Rwkv
from trainloom.recipes.rwkv_tts.recipe import RwkvTts
from trainloom.recipes.shared.symbol_synthesizer import (
    SymbolSynthesizer,
    limit_peak,
    read_reference,
    recording_of,
)
from trainloom.tasks.synthesizer import Resynthesis

BATCH_SIZE = 16  # pieces of text generated together
PIECE_CHARACTER_BOUNDS = (20, 300)
MAX_PROMPT_SECONDS = 15
MAX_SHORTNESS_FACTOR = 4  # speech this many times shorter than expected has left words out


class Voice(NamedTuple):
    """A speaker's name, or a prompt utterance to continue."""

    name: str | None
    symbols: str = ""
    tokens: Sequence[int] = ()


class RwkvSynthesizer(SymbolSynthesizer[RwkvTts, Rwkv]):
    def setup(self) -> None:
        recipe = self.recipe
        if recipe.config.stage == "pretrain":
            raise TrainloomError(
                "This model is only pretrained, and reads no text. Train from it with --init."
            )
        self._codec = recipe.codec
        self.text_config, self.alphabet = recipe.config.text, recipe.alphabet
        self.speakers, self.rate = recipe.vocabulary.speakers, self._codec.rate
        self.max_characters = int(np.clip(recipe.vocabulary.longest, *PIECE_CHARACTER_BOUNDS))
        self._generator = recipe.generator(self.model)
        self._ended: list[bool] = []

    def speaker_voice(self, name: str) -> Voice:
        return Voice(name)

    def clone_voice(self, recording: Path, transcript: str | None) -> Voice:
        if not (transcript or "").strip():
            raise TrainloomError(f"Give the transcript of {recording} as --voice-text.")
        encoder = self._codec.encoder
        samples = read_reference(recording, encoder.sample_rate, MAX_PROMPT_SECONDS)
        if len(samples) > MAX_PROMPT_SECONDS * encoder.sample_rate:
            raise TrainloomError(
                f"{recording} is over {MAX_PROMPT_SECONDS} s. Give a few words of it."
            )
        symbols = " ".join(self.split([transcript or ""])) + " "
        return Voice(None, symbols, self._codec.tokens(encoder(samples)).tolist())

    def synthesize(self, pieces: Sequence[str], voice: Voice, seed: int) -> Iterator[np.ndarray]:
        vocabulary = self.recipe.vocabulary
        text_length = len(voice.symbols) + max(map(len, pieces), default=0)
        if voice.symbols and not self.recipe.aligner and text_length > vocabulary.longest:
            self.reporter.warn(
                f"With --voice-text the input is {text_length} symbols long, and training texts "
                f"had up to {vocabulary.longest}. The model may stop early: give a shorter --voice."
            )
        for first in range(0, len(pieces), BATCH_SIZE):
            batch = pieces[first : first + BATCH_SIZE]
            seeds = [[seed, first + index] for index in range(len(batch))]
            outputs = self._generate(batch, [voice] * len(batch), seeds)
            for piece, output in zip(batch, outputs, strict=True):
                if not output.ended:
                    self.reporter.warn(
                        f"The model gave no end token, and was cut off at {len(output.tokens):,} "
                        f'tokens: "{piece}". Try another --seed, or train for longer.'
                    )
                elif MAX_SHORTNESS_FACTOR * len(output.tokens) < (vocabulary.pace or 0) * len(
                    piece
                ):
                    self.reporter.warn(
                        f'The speech ended too soon to hold "{piece}". Try another --seed.'
                    )
                yield limit_peak(self._codec.decode(output.tokens))

    def resynthesize(self, examples: Sequence[Utterance], seed: int) -> list[Resynthesis]:
        seeds = [[seed + index, 0] for index in range(len(examples))]
        texts = [example.symbols for example in examples]
        voices = [Voice(example.speaker) for example in examples]
        outputs = self._generate(texts, voices, seeds)
        self._ended += [output.ended for output in outputs]
        return [
            Resynthesis(
                example.clip.text,
                self._decode(generated.tokens),
                recording_of(example.clip),
                codec=self._decode(self.recipe.tokens(example)),
            )
            for generated, example in zip(outputs, examples, strict=True)
        ]

    def _decode(self, tokens: np.ndarray) -> Audio:
        return Audio(limit_peak(self._codec.decode(tokens)), self.rate, 1)

    def add_findings(self, findings: Findings) -> None:
        findings.record["ended"] = sum(self._ended) / len(self._ended)
        findings.facts["ended"] = f"{sum(self._ended):,} of {len(self._ended):,} by themselves"

    def _generate(
        self, pieces: Sequence[str], voices: Sequence[Voice], seeds: Sequence[Sequence[int]]
    ) -> list[Generated]:
        requests = [
            self.recipe.request(
                piece, voice.name, np.random.default_rng(seed), (voice.symbols, voice.tokens)
            )
            for piece, voice, seed in zip(pieces, voices, seeds, strict=True)
        ]
        return self._generator(requests)
