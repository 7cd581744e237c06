"""A corpus as examples: filter banks, with speakers' names. Transcripts are not needed."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from trainloom.audio.config import NO_TEXT
from trainloom.audio.corpus import Clip, Corpus, Part
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.fbank import Fbank
from trainloom.audio.recordings import Recordings, SpeechReader, check_max_seconds
from trainloom.engine.config.schema import Purpose
from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.speaker.config import SpeakerConfig


class SpeakerClips(Recordings):
    def __getitem__(self, index: int) -> tuple[np.ndarray, str]:
        return super().__getitem__(index), self.texts[index]


class SpeakerReader(SpeechReader[SpeakerConfig]):
    @classmethod
    def corpus(cls, config: SpeakerConfig, path: Path, reporter: Reporter) -> Corpus:
        return Corpus(path, replace(config.corpus, text_column=NO_TEXT), reporter)

    @classmethod
    def recordings(
        cls, config: SpeakerConfig, path: Path, part: Part, purpose: Purpose, reporter: Reporter
    ) -> SpeakerClips:
        def label(clip: Clip, frames: int, seconds: float) -> str:
            if not clip.speaker:
                raise BadRow("it has no speaker. Add a speaker column, or a folder for each one.")
            check_max_seconds(seconds, config.corpus.max_seconds)
            return clip.speaker

        return SpeakerClips(part, Fbank(), label, reporter)


def check(config: SpeakerConfig, reporter: Reporter) -> Findings:
    return SpeakerReader.check_data(config, reporter, transcribed=False)
