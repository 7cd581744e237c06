"""Reads a corpus into examples: mels, transcript symbols and speaker."""

from typing import NamedTuple

import numpy as np

from trainloom.audio.corpus import Clip, Part
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.recordings import Recordings, check_max_seconds
from trainloom.audio.store import ClipStore
from trainloom.audio.tts_reader import TtsReader, transcript_symbols
from trainloom.engine.config.schema import Purpose
from trainloom.engine.reporter import Reporter
from trainloom.recipes.flow_tts.config import FlowTtsConfig
from trainloom.storage.cache import digest


class Utterance(NamedTuple):
    mels: np.ndarray  # float16 (frames, bins)
    symbols: str
    speaker: str
    embedding: np.ndarray | None  # None without an encoder, and in a test split
    clip: Clip


def token_count(symbols: str) -> int:
    """Length with a blank around each symbol. Blanks model the transitions between sounds."""
    return 2 * len(symbols) + 1


class Utterances(Recordings):
    def __init__(
        self, config: FlowTtsConfig, part: Part, unnamed: str, purpose: Purpose, reporter: Reporter
    ) -> None:
        def label(clip: Clip, frames: int, seconds: float) -> str:
            symbols = transcript_symbols(clip.text, config.text)
            check_max_seconds(seconds, config.corpus.max_seconds)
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
            from trainloom.models.speaker_encoder import SpeakerEncoder

            encoder = SpeakerEncoder.open(config.speaker_encoder, reporter)
            self._embeddings = ClipStore(self.clips, encoder, reporter)
        pairs = zip(self.digests.tolist(), self.speakers, strict=True)
        self.digests = np.array([digest(*pair, repr(encoder)) for pair in pairs], np.uint64)

    def __getitem__(self, index: int) -> Utterance:
        embedding = self._embeddings[index][0] if self._embeddings else None
        mels = super().__getitem__(index)
        return Utterance(
            mels, self.texts[index], self.speakers[index], embedding, self.clips[index]
        )


class FlowTtsReader(TtsReader[FlowTtsConfig]):
    @classmethod
    def utterances(
        cls, config: FlowTtsConfig, part: Part, unnamed: str, purpose: Purpose, reporter: Reporter
    ) -> Utterances:
        return Utterances(config, part, unnamed, purpose, reporter)
