"""What every trained voice does with a text of any length."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import soundfile

from trainloom.audio.decode import Audio, BadAudio, stream_audio
from trainloom.audio.symbols import TextConfig, symbols_of
from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import TrainloomError, abridge, suggest
from trainloom.storage import files
from trainloom.text import character_checks
from trainloom.text.alphabet import Alphabet
from trainloom.text.sentences import sentences
from trainloom.text.spoken import has_words, split_to_length

V = TypeVar("V")  # what tells a model whose voice to take
GAP_SECONDS = 0.15  # between pieces, beside the silence that the voice has learnt
MOST_WAV_BYTES = 2**32 - 2**26


class Speaker(ABC, Generic[V]):
    reporter: Reporter
    text: TextConfig
    alphabet: Alphabet
    names: list[str]
    piece_characters: int  # the most that is said in one breath
    rate: int

    @abstractmethod
    def named(self, name: str) -> V: ...

    @abstractmethod
    def heard(self, recording: Path, transcript: str | None) -> V: ...

    @abstractmethod
    def say(self, pieces: Sequence[str], voice: V, seed: int) -> Iterator[np.ndarray]:
        """The samples of one piece at a time."""

    @abstractmethod
    def imitate(self, examples: Sequence[Any], seed: int) -> list[dict[str, Audio]]:
        """For a judge: each example's text as "voice", and what else there is to compare."""

    def conclude(self, found: Findings) -> None:
        """Add to a judge's report."""
        return

    def pace(self, speed: float) -> None:
        """Speak so many times as fast as the settings say, from now on."""
        if speed != 1:
            raise TrainloomError("This voice has only its own speed. Leave that at 1.")

    def voice(self, name: str | None, recording: Path | None, transcript: str | None = None) -> V:
        if recording and name is not None:
            raise TrainloomError("Give --speaker or --voice, not both.")
        if recording:
            return self.heard(recording, transcript)
        known = self.names
        if name is None and len(known) > 1:
            self.reporter.note(f"Speaking as {known[0]}. --speaker takes: {abridge(known, 12)}.")
        if name is not None and name not in known:
            raise TrainloomError(f"The voice has no speaker {name}. {suggest(name, known)}")
        return self.named(known[0] if name is None else name)

    def pieces(self, lines: Sequence[str]) -> list[str]:
        """The symbols of each sentence, or part of a long one. What cannot be said is reported."""
        config, alphabet = self.text, self.alphabet
        whole = sentences(lines, (config.phonemes or "en").partition("-")[0])
        parts = [
            part
            for _, sentence in whole
            for part in split_to_length(sentence, self.piece_characters)
        ]
        pieces = [symbols_of(part, config).split() for part in parts]
        if not any(has_words(word) for piece in pieces for word in piece):
            raise TrainloomError("The text has no words. Give something to say.")
        numbers = dict.fromkeys(
            word for part in parts for word in character_checks.UNSPELT.findall(part)
        )
        if config.phonemes:
            numbers = {word: None for word in numbers if not has_words(symbols_of(word, config))}
        problems = [f"Write these in words, or they are not said: {abridge(numbers, 12)}"]
        problems *= bool(numbers)
        words = dict.fromkeys(word for piece in pieces for word in piece if alphabet.unknown(word))
        if foreign := [word for word in words if not character_checks.UNSPELT.search(word)]:
            names = abridge(map(character_checks.describe, alphabet.unknown("".join(foreign))), 6)
            problems.append(
                f"The voice has not learnt {names}. They are left out of: {abridge(foreign, 12)}"
            )
        known = (" ".join(filter(None, map(self._known, piece))) for piece in pieces)
        if not (sayable := list(filter(has_words, known))):
            raise TrainloomError("\n".join(["Nothing of the text can be said.", *problems]))
        for problem in problems:
            self.reporter.warn(problem)
        return sayable

    def _known(self, word: str) -> str:
        """A word that loses all its letters loses its inner marks too, as 3.5 does its point."""
        kept = self.alphabet.decode(self.alphabet.encode(word))
        return kept if has_words(kept) or kept == word else word[-1] * kept.endswith(word[-1])

    def whole(self, lines: Sequence[str], voice: V, seed: int) -> np.ndarray:
        spoken = self._spaced(self.pieces(lines), voice, seed)
        return np.concatenate(list(spoken), dtype=np.float32)

    def _spaced(self, pieces: Sequence[str], voice: V, seed: int) -> Iterator[np.ndarray]:
        for done, samples in enumerate(self.say(pieces, voice, seed)):
            yield np.pad(samples, (round(GAP_SECONDS * self.rate) * bool(done), 0))

    def write(self, lines: Sequence[str], voice: V, seed: int, out: Path) -> float:
        """A WAV or FLAC file. Returns its seconds."""
        pieces, kind = self.pieces(lines), out.suffix[1:].upper()
        with (
            files.atomically(out) as draft,
            draft.open("wb") as raw,
            soundfile.SoundFile(raw, "w", self.rate, 1, "PCM_16", format=kind) as file,
            self.reporter.task("Speaking", len(pieces)) as advance,
        ):
            for done, samples in enumerate(self._spaced(pieces, voice, seed)):
                if kind == "WAV" and 2 * file.frames > MOST_WAV_BYTES:
                    raise TrainloomError(f"{out} would be over WAV's 4 GB. Make it a .flac.")
                file.write(samples)
                advance(done + 1, "")
            return float(file.frames / self.rate)


def limit_peak(samples: np.ndarray) -> np.ndarray:
    """Turned down, if it would clip."""
    return samples / np.abs(samples).max(initial=1)


def read_reference(path: Path, rate: int, seconds: float) -> np.ndarray:
    """A --voice recording, read until it has passed so many seconds."""
    samples = np.zeros(0, np.float32)
    try:
        for block in stream_audio(path, rate):
            if len(samples := np.append(samples, block.samples)) > seconds * rate:
                break
    except BadAudio as fault:
        raise TrainloomError(f"{path}: {fault}") from None
    if np.abs(samples).max(initial=0) < 1e-3:
        raise TrainloomError(f"{path} is silent. Give a recording of the voice.")
    return samples
