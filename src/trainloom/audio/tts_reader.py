"""Reading corpora for TTS: speaker selection, and transcripts that a model cannot learn."""

import os
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trainloom.audio.corpus import Part
from trainloom.audio.corpus.clip import BadRow, Clips
from trainloom.audio.recordings import Recordings
from trainloom.audio.speech_reader import SpeechReader
from trainloom.audio.symbols import TextConfig, symbols_of
from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import C
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge, pluralize, suggest
from trainloom.text.character_checks import DIGITS_OR_SIGNS
from trainloom.text.spoken import has_words

NUM_VALID_SAMPLES = 3  # clips synthesised at each validation


class TtsReader(SpeechReader[C]):
    """A subclass's settings have `speakers` and a `text` section."""

    @classmethod
    @abstractmethod
    def utterances(
        cls, config: C, part: Part, unnamed: str, purpose: Purpose, reporter: Reporter
    ) -> Recordings:
        """`unnamed` is the speaker of the clips that name none."""

    @classmethod
    def recordings(
        cls, config: Any, path: Path, part: Part, purpose: Purpose, reporter: Reporter
    ) -> Recordings:
        unnamed = cls.default_speaker(config, path)
        if config.speakers and part.clips:
            names = sorted({clip.speaker or unnamed for clip in part.clips})
            chosen = Clips(c for c in part.clips if (c.speaker or unnamed) in config.speakers)
            missing = [name for name in config.speakers if name not in names]
            if missing and (not chosen or (purpose == "train" and len(config.train) == 1)):
                message = f"{path} has no speaker {missing[0]}. {suggest(missing[0], names)}"
                if len(config.train + config.valid) > 1:
                    message += " Or leave that corpus out."
                raise TrainloomError(message)
            part = replace(part, clips=chosen, name=f"{part.name} {config.speakers} {unnamed}")
        examples = cls.utterances(config, part, unnamed, purpose, reporter)
        unspelt = []
        if purpose == "train" and DIGITS_OR_SIGNS.search(" ".join(examples.written_characters())):
            unspelt = [clip.where for clip in examples.clips if DIGITS_OR_SIGNS.search(clip.text)]
        if unspelt and not config.text.phonemes:
            reporter.warn(
                f"Digits or signs, which a TTS model cannot learn to read, are in "
                f"{pluralize(len(unspelt), 'transcript')}: {abridge(unspelt, 3)}. "
                "Write them in words, or use --text.phonemes."
            )
        return examples

    @classmethod
    def default_speaker(cls, config: Any, path: Path) -> str:
        """The speaker name for a corpus that gives none, from its position in the command."""
        for names in (config.train, config.valid):
            for number, name in enumerate(names, 1):
                if len(names) == len(config.train) > 1 and os.path.samefile(cls.locate(name), path):
                    return f"corpus{number}"
        return config.speakers[0] if config.speakers and not config.train else "corpus1"


def transcript_symbols(text: str, config: TextConfig) -> str:
    if not has_words(symbols := symbols_of(text, config)):
        raise BadRow("the transcript has no words. Write what is said, or remove the row.")
    return symbols


def sample_indices(split: Split) -> list[int]:
    """The examples that validation synthesises: a short, a median and a long one."""
    ranks = (np.arange(NUM_VALID_SAMPLES) + 0.5) * len(split) / NUM_VALID_SAMPLES
    return np.argsort(split.lengths, kind="stable")[np.unique(ranks.astype(int))].tolist()
