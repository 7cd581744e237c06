"""A corpus as examples: mels, the symbols that are said, and who says them."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio import espeak
from trainloom.audio.corpus import Clip, Part
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.recordings import Recordings, SpeechReading, refuse_overlong
from trainloom.audio.store import ClipStore
from trainloom.engine.cache import digest
from trainloom.engine.data import Purpose
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge, counted, suggest
from trainloom.recipes.flow_tts.config import FlowTtsConfig, TextConfig
from trainloom.text.oddities import UNSPELT
from trainloom.text.spoken import PAUSES, has_words, tidy


class Speech(NamedTuple):
    mels: np.ndarray  # float16 (frames, bins)
    symbols: str
    speaker: str
    embedding: np.ndarray | None  # None without an encoder, and in a test split
    clip: Clip


def symbols_of(text: str, config: TextConfig) -> str:
    """Characters or phonemes, with the punctuation between them."""
    if not config.phonemes:
        return tidy(text, config.lowercase)
    parts = PAUSES.split(tidy(text, lowercase=False))
    parts[::2] = [f" {espeak.phonemes(words, config.phonemes)}" for words in parts[::2]]
    return " ".join("".join(parts).split())


def token_count(symbols: str) -> int:
    """A blank goes around each symbol, for the way from one sound to the next."""
    return 2 * len(symbols) + 1


class Speeches(Recordings):
    def __init__(
        self, config: FlowTtsConfig, part: Part, unnamed: str, purpose: Purpose, reporter: Reporter
    ) -> None:
        def label(clip: Clip, frames: int, seconds: float) -> str:
            if not has_words(symbols := symbols_of(clip.text, config.text)):
                raise BadRow("the transcript has no words. Write what is said, or remove the row.")
            refuse_overlong(seconds, config.corpus.max_seconds)
            if token_count(symbols) > frames:
                raise BadRow(
                    f"{token_count(symbols)} tokens do not fit its {frames} frames. "
                    "Check that the transcript belongs to this clip, or lower --mel.hop."
                )
            return symbols

        super().__init__(part, config.mels, label, reporter)
        self.speakers = [clip.speaker or unnamed for clip in self.clips]
        self._embeddings, encoder = None, None
        if config.speaker_encoder and purpose != "test":
            from trainloom.audio.speakers import SpeakerEncoder

            encoder = SpeakerEncoder.open(config.speaker_encoder, reporter)
            self._embeddings = ClipStore(self.clips, encoder, reporter)
        pairs = zip(self.digests.tolist(), self.speakers, strict=True)
        self.digests = np.array([digest(*pair, repr(encoder)) for pair in pairs], np.uint64)

    def __getitem__(self, index: int) -> Speech:
        embedding = self._embeddings[index][0] if self._embeddings else None
        said = self.texts[index], self.speakers[index]
        return Speech(super().__getitem__(index), *said, embedding, self.clips[index])


class FlowTtsReading(SpeechReading[FlowTtsConfig]):
    @classmethod
    def recordings(
        cls, config: FlowTtsConfig, path: Path, part: Part, purpose: Purpose, reporter: Reporter
    ) -> Speeches:
        unnamed = cls._unnamed(config, path)
        if config.speakers:
            names = sorted({clip.speaker or unnamed for clip in part.clips})
            chosen = [clip for clip in part.clips if (clip.speaker or unnamed) in config.speakers]
            lacking = [name for name in config.speakers if name not in names]
            if purpose == "train" and lacking and (len(config.train) == 1 or not chosen):
                raise TrainloomError(f"{path} has no {lacking[0]}. {suggest(lacking[0], names)}")
            part = Part(chosen, part.skipped)
        examples = Speeches(config, part, unnamed, purpose, reporter)
        unspelt = [clip.where for clip in examples.clips if UNSPELT.search(clip.text)]
        if purpose == "train" and unspelt and not config.text.phonemes:
            reporter.warn(
                f"Digits or signs, which a voice cannot learn to read, are in "
                f"{counted(len(unspelt), 'transcript')}: {abridge(unspelt, 3)}. "
                "Write them in words, or use --text.phonemes."
            )
        return examples

    @classmethod
    def _unnamed(cls, config: FlowTtsConfig, path: Path) -> str:
        """A corpus that names no speakers is one voice, called after its place in the command."""
        for names in (config.train, config.valid):
            for number, name in enumerate(names, 1):
                if len(names) == len(config.train) and os.path.samefile(cls.locate(name), path):
                    return f"corpus{number}"
        return "corpus1"


READING = FlowTtsReading
