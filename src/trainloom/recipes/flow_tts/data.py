"""Reads a corpus into examples: mels, transcript symbols and speaker."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainloom.audio.corpus import Clip, Part
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.recordings import Recordings, check_max_seconds
from trainloom.audio.store import ClipStore
from trainloom.audio.tts_reader import TtsReader, transcript_symbols
from trainloom.audio.voice_features import Frames
from trainloom.engine.config.schema import Purpose
from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.flow_tts.config import FlowTtsConfig
from trainloom.recipes.flow_tts.sound_checks import check_sound
from trainloom.storage.cache import digest


class Utterance(NamedTuple):
    frames: Frames  # float16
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

        self._unnamed, self._embeddings, encoder = unnamed, None, None
        if config.speaker_encoder and purpose != "test":
            from trainloom.models.speaker_encoder import SpeakerEncoder

            encoder = SpeakerEncoder.open(config.speaker_encoder, reporter)
        self._encoder_name = repr(encoder)
        self._features = features = config.features
        super().__init__(part, features, label, config, reporter, unnamed, self._encoder_name)
        if encoder:
            self._embeddings = ClipStore(self.usable_part(), encoder, reporter)

    def example(self, index: int, audio: np.ndarray) -> Utterance:
        clip = self.clips[index]
        embedding = self._embeddings[index][0] if self._embeddings else None
        frames = self._features.split(audio)
        return Utterance(frames, self.texts[index], clip.speaker or self._unnamed, embedding, clip)

    def _digest(self, audio_digest: int, text: str, clip: Clip) -> int:
        speaker = clip.speaker or self._unnamed
        return digest(super()._digest(audio_digest, text, clip), speaker, self._encoder_name)


class FlowTtsReader(TtsReader[FlowTtsConfig]):
    @classmethod
    def utterances(
        cls, config: FlowTtsConfig, part: Part, unnamed: str, purpose: Purpose, reporter: Reporter
    ) -> Utterances:
        return Utterances(config, part, unnamed, purpose, reporter)

    @classmethod
    def check_examples(
        cls,
        config: FlowTtsConfig,
        datasets: Sequence[Recordings],
        findings: Findings,
        reporter: Reporter,
    ) -> None:
        check_sound(datasets, config.mels, findings, reporter)
