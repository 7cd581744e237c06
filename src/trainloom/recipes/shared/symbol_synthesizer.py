"""A synthesizer whose model reads characters or phonemes from a fixed alphabet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trainloom.audio.corpus import Clip
from trainloom.audio.corpus.unpacking import read_clip
from trainloom.audio.decode import Audio, BadAudio, stream_audio
from trainloom.audio.symbols import TextConfig, symbols_of
from trainloom.errors import TrainloomError, abridge
from trainloom.tasks.base import M, R
from trainloom.tasks.synthesizer import NO_WORDS, Synthesizer
from trainloom.text import character_checks
from trainloom.text.alphabet import Alphabet
from trainloom.text.character_checks import DIGITS_OR_SIGNS
from trainloom.text.spoken import has_words


class SymbolSynthesizer(Synthesizer[R, M]):
    text_config: TextConfig
    alphabet: Alphabet

    def split(self, lines: Sequence[str]) -> list[str]:
        """Split text into pieces and return each one's symbols. Warns about anything dropped."""
        self.language = (self.text_config.phonemes or "en").partition("-")[0]
        parts = super().split(lines)
        word_lists = [symbols_of(part, self.text_config).split() for part in parts]
        words = [word for word_list in word_lists for word in word_list]
        if not any(map(has_words, words)):
            raise TrainloomError(NO_WORDS)
        problems = self._unspoken_numbers(parts) + self._unknown_symbols(words)
        texts = (" ".join(filter(None, map(self._drop_unknown, part))) for part in word_lists)
        if not (speakable := list(filter(has_words, texts))):
            raise TrainloomError("\n".join(["Nothing of the text can be said.", *problems]))
        for problem in problems:
            self.reporter.warn(problem)
        return speakable

    def _unspoken_numbers(self, parts: Sequence[str]) -> list[str]:
        config = self.text_config
        numbers = list(
            dict.fromkeys(word for part in parts for word in DIGITS_OR_SIGNS.findall(part))
        )
        if config.phonemes:
            numbers = [word for word in numbers if not has_words(symbols_of(word, config))]
        if not numbers:
            return []
        return [f"Write these in words, or they are not spoken: {abridge(numbers, 12)}"]

    def _unknown_symbols(self, words: Sequence[str]) -> list[str]:
        affected = [
            word
            for word in dict.fromkeys(words)
            if self.alphabet.unknown(word) and not DIGITS_OR_SIGNS.search(word)
        ]
        if not affected:
            return []
        names = abridge(map(character_checks.describe, self.alphabet.unknown("".join(affected))), 6)
        return [f"The model has not learnt {names}. They are left out of: {abridge(affected, 12)}"]

    def _drop_unknown(self, word: str) -> str:
        """Drop unknown symbols. If no letter remains, inner marks go too (the point of 3.5)."""
        kept = self.alphabet.decode(self.alphabet.encode(word))
        if has_words(kept) or kept == word:
            return kept
        return word[-1] if kept.endswith(word[-1]) else ""


def limit_peak(samples: np.ndarray) -> np.ndarray:
    """Scale a waveform down to a peak of 1 if it would clip."""
    return samples / np.abs(samples).max(initial=1)


def recording_of(clip: Clip) -> Audio | None:
    """The clip's original audio, or None for a pre-tokenized example."""
    if not clip.audio:
        return None
    return read_clip(clip)


def read_reference(path: Path, rate: int, seconds: float) -> np.ndarray:
    """Samples of a --voice recording. Reading stops at the first block past `seconds`."""
    samples = np.zeros(0, np.float32)
    try:
        for block in stream_audio(path, rate):
            if len(samples := np.append(samples, block.samples)) > seconds * rate:
                break
    except BadAudio as error:
        raise TrainloomError(f"{path}: {error}") from None
    if np.abs(samples).max(initial=0) < 1e-3:
        raise TrainloomError(f"{path} is silent. Give a recording of the voice.")
    return samples
