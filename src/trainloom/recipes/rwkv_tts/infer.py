"""Speaking with a trained RWKV-7."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio.decode import Audio
from trainloom.engine.reporter import Findings
from trainloom.errors import TrainloomError
from trainloom.recipes.rwkv_tts.data import Utterance
from trainloom.recipes.rwkv_tts.generate import Generated, Request, TokenGenerator
from trainloom.recipes.rwkv_tts.model import Rwkv
from trainloom.recipes.rwkv_tts.recipe import RwkvTts
from trainloom.recipes.shared.symbol_synthesizer import (
    SymbolSynthesizer,
    limit_peak,
    read_reference,
    recording_of,
)
from trainloom.tasks.synthesizer import Resynthesis

BATCH = 16  # pieces that are written together
PIECE_CHARACTERS = (20, 300)
PROMPT_SECONDS = 15
HASTE = 4  # speech that takes under one part in so many of its usual time has left words out


class Voice(NamedTuple):
    """A speaker's name, or an utterance to go on from."""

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
        self.max_characters = int(np.clip(recipe.vocabulary.longest, *PIECE_CHARACTERS))
        self._writer, self._endings = (
            TokenGenerator(self.model, recipe.config.sampling),
            list[bool](),
        )

    def speaker_voice(self, name: str) -> Voice:
        return Voice(name)

    def clone_voice(self, recording: Path, transcript: str | None) -> Voice:
        if not (transcript or "").strip():
            raise TrainloomError(f"Give what is said in {recording} as --voice-text.")
        encoder = self._codec.encoder
        samples = read_reference(recording, encoder.sample_rate, PROMPT_SECONDS)
        if len(samples) > PROMPT_SECONDS * encoder.sample_rate:
            raise TrainloomError(f"{recording} is over {PROMPT_SECONDS} s. Give a few words of it.")
        symbols = " ".join(self.split([transcript or ""])) + " "
        return Voice(None, symbols, self._codec.tokens(encoder(samples)).tolist())

    def synthesize(self, pieces: Sequence[str], voice: Voice, seed: int) -> Iterator[np.ndarray]:
        vocabulary = self.recipe.vocabulary
        together = len(voice.symbols) + max(map(len, pieces), default=0)
        if voice.symbols and together > vocabulary.longest:
            self.reporter.warn(
                f"With --voice-text the model reads {together} symbols at once, and it has learnt "
                f"texts of up to {vocabulary.longest}. It may stop early: give a shorter --voice."
            )
        for first in range(0, len(pieces), BATCH):
            own = pieces[first : first + BATCH]
            seeds = [[seed, first + at] for at in range(len(own))]
            for piece, one in zip(own, self._write(own, [voice] * len(own), seeds), strict=True):
                if not one.ended:
                    self.reporter.warn(
                        f"The voice did not end by itself, and was cut off at {len(one.tokens):,} "
                        f'tokens: "{piece}". Try another --seed, or train for longer.'
                    )
                elif HASTE * len(one.tokens) < (vocabulary.pace or 0) * len(piece):
                    self.reporter.warn(
                        f'The voice ended too soon to have said "{piece}". Try another --seed.'
                    )
                yield limit_peak(self._codec.decode(one.tokens))

    def resynthesize(self, examples: Sequence[Utterance], seed: int) -> list[Resynthesis]:
        seeds = [[seed + at, 0] for at in range(len(examples))]
        texts, voices = [one.symbols for one in examples], [Voice(one.speaker) for one in examples]
        written = self._write(texts, voices, seeds)
        self._endings += [one.ended for one in written]
        return [
            Resynthesis(
                example.clip.text,
                self._decode(generated.tokens),
                recording_of(example.clip),
                codec=self._decode(self.recipe.tokens(example)),
            )
            for generated, example in zip(written, examples, strict=True)
        ]

    def _decode(self, tokens: np.ndarray) -> Audio:
        return Audio(limit_peak(self._codec.decode(tokens)), self.rate, 1)

    def add_findings(self, found: Findings) -> None:
        found.record["ended"] = sum(self._endings) / len(self._endings)
        found.facts["ended"] = f"{sum(self._endings):,} of {len(self._endings):,} by themselves"

    def _write(
        self, pieces: Sequence[str], voices: Sequence[Voice], seeds: Sequence[Sequence[int]]
    ) -> list[Generated]:
        requests = []
        for piece, voice, seed in zip(pieces, voices, seeds, strict=True):
            text = self.recipe.prompt(voice.symbols + piece, voice.name)
            prompt = np.append(text, np.array(voice.tokens, np.int64))
            requests.append(Request(prompt, self.recipe.cap(piece), np.random.default_rng(seed)))
        return self._writer(requests)
