"""Using a trained voice, on text of any length."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile
import torch

from trainloom.audio.decode import BadAudio, stream_sound
from trainloom.audio.speakers import LONGEST_SECONDS
from trainloom.engine import files
from trainloom.engine.hardware import Hardware
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge, suggest
from trainloom.recipes.flow_tts.data import symbols_of
from trainloom.recipes.flow_tts.model import Voice
from trainloom.recipes.flow_tts.recipe import FlowTts
from trainloom.recipes.flow_tts.sampling import sample
from trainloom.text import oddities
from trainloom.text.sentences import sentences
from trainloom.text.spoken import has_words, within

PIECE_CHARACTERS = (60, 300)  # the bounds on how much is said in one breath
GAP_SECONDS = 0.15  # between pieces, beside the silence that the voice has learnt
MOST_WAV_BYTES = 2**32 - 2**26


class Speaker:
    def __init__(
        self, recipe: FlowTts, model: Voice, hardware: Hardware, reporter: Reporter
    ) -> None:
        self.recipe, self.model, self.reporter = recipe, model, reporter
        self.device, self.rate = hardware.device, recipe.config.mels.sample_rate
        self._vocoder = recipe.vocoder(self.device)

    def voice(self, name: str | None, recording: Path | None) -> np.ndarray:
        if recording:
            return self._heard(recording)
        known = list(self.recipe.fitted.speakers)
        if name is None and len(known) > 1:
            self.reporter.note(f"Speaking as {known[0]}. --speaker takes: {abridge(known, 12)}.")
        if name is not None and name not in known:
            raise TrainloomError(f"The voice has no speaker {name}. {suggest(name, known)}")
        return self.recipe.fitted.voice(known[0] if name is None else name)

    def _heard(self, path: Path) -> np.ndarray:
        if not (encoder := self.recipe.encoder):
            raise TrainloomError(
                "--voice needs a model trained with --speaker-encoder. Use --speaker."
            )
        samples = np.zeros(0, np.float32)
        try:
            for block in stream_sound(path, encoder.sample_rate):
                if len(samples := np.append(samples, block.samples)) > LONGEST_SECONDS * block.rate:
                    break
        except BadAudio as fault:
            raise TrainloomError(f"{path}: {fault}") from None
        if np.abs(samples).max(initial=0) < 1e-3:
            raise TrainloomError(f"{path} is silent. Give a recording of the voice.")
        return encoder(samples)[0]

    def pieces(self, lines: Sequence[str]) -> list[str]:
        """The symbols of each sentence, or part of a long one. What cannot be said is reported."""
        recipe, config = self.recipe, self.recipe.config.text
        most = int(np.clip(2 * recipe.fitted.usual_characters, *PIECE_CHARACTERS))
        whole = sentences(lines, (config.phonemes or "en").partition("-")[0])
        parts = [part for _, sentence in whole for part in within(sentence, most)]
        pieces = [symbols_of(part, config) for part in parts]
        if not any(map(has_words, pieces)):
            raise TrainloomError("The text has no words. Give something to say.")
        numbers = [word for part in parts for word in oddities.UNSPELT.findall(part)]
        if numbers and not config.phonemes:
            self.reporter.warn(
                f"Write these in words, or they are not said: {abridge(numbers, 12)}"
            )
        unknown = sorted({char for piece in pieces for char in recipe.alphabet.unknown(piece)})
        names = abridge(map(oddities.describe, unknown), 12)
        known = (recipe.alphabet.decode(recipe.alphabet.encode(piece)) for piece in pieces)
        if not (sayable := list(filter(has_words, known))):
            raise TrainloomError(f"The voice has learnt none of {names}. Use its own script.")
        if unknown:
            self.reporter.warn(f"Left out, since the voice has not learnt them: {names}")
        return sayable

    def say(self, pieces: Iterable[str], voice: np.ndarray, seed: int) -> Iterator[np.ndarray]:
        """The samples of one piece at a time."""
        who, sampling = torch.tensor(voice).to(self.device), self.recipe.config.sampling
        for number, piece in enumerate(pieces):
            tokens = torch.from_numpy(self.recipe.tokens(piece)).to(self.device)
            mels = sample(self.model, tokens, who, sampling, np.random.default_rng([seed, number]))
            samples = self._vocoder(mels)
            gap = round(GAP_SECONDS * self.rate / sampling.rate) * bool(number)
            yield np.pad(samples / max(np.abs(samples).max(), 1), (gap, 0))

    def write(self, lines: Sequence[str], voice: np.ndarray, seed: int, out: Path) -> float:
        """A WAV or FLAC file. Returns its seconds."""
        pieces, kind = self.pieces(lines), out.suffix[1:].upper()
        with (
            files.atomically(out) as draft,
            draft.open("wb") as raw,
            soundfile.SoundFile(raw, "w", self.rate, 1, "PCM_16", format=kind) as file,
            self.reporter.task("Speaking", len(pieces)) as advance,
        ):
            for done, samples in enumerate(self.say(pieces, voice, seed), 1):
                if kind == "WAV" and 2 * file.frames > MOST_WAV_BYTES:
                    raise TrainloomError(f"{out} would be over WAV's 4 GB. Make it a .flac.")
                file.write(samples)
                advance(done, "")
            return float(file.frames / self.rate)
