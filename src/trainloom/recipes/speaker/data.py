"""A corpus as examples: filter banks, with speakers' names. Transcripts are not needed."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus import Clip, Part
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.fbank import Fbank
from trainloom.audio.recordings import Recordings, check_max_seconds
from trainloom.audio.speech_reader import SpeechReader
from trainloom.engine.config.schema import Purpose
from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.speaker.config import SpeakerConfig


class SpeakerClips(Recordings):
    def example(self, index: int, audio: np.ndarray) -> tuple[np.ndarray, str]:
        return audio, self.texts[index]


class SpeakerReader(SpeechReader[SpeakerConfig]):
    @classmethod
    def corpus_config(cls, config: SpeakerConfig) -> CorpusConfig:
        return replace(config.corpus, text_column=NO_TEXT)

    @classmethod
    def recordings(
        cls, config: SpeakerConfig, path: Path, part: Part, purpose: Purpose, reporter: Reporter
    ) -> SpeakerClips:
        def label(clip: Clip, frames: int, seconds: float) -> str:
            if not clip.speaker:
                raise BadRow("it has no speaker. Add a speaker column, or a folder for each one.")
            check_max_seconds(seconds, config.corpus.max_seconds)
            return clip.speaker

        return SpeakerClips(part, Fbank(), label, config, reporter)


def check(config: SpeakerConfig, reporter: Reporter) -> Findings:
    return SpeakerReader.check_data(config, reporter, transcribed=False)
