"""Speech synthesis of texts of any length."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch

from trainloom.audio.decode import Audio
from trainloom.engine.reporter import Findings
from trainloom.errors import TrainloomError, abridge, suggest
from trainloom.tasks.base import M, R, Task
from trainloom.text.sentences import sentences
from trainloom.text.spoken import has_words, split_to_length

GAP_SECONDS = 0.15  # between sentences, besides the silence that the model has learnt
MAX_WAV_BYTES = 2**32 - 2**26
NO_WORDS = "The text has no words. Give something to say."


class Resynthesis(NamedTuple):
    """A test example's text as the model says it, with what a judge compares it to."""

    text: str
    synthesized: Audio
    recording: Audio | None = None
    codec: Audio | None = None  # the recording after a round trip through the model's codec


class Synthesizer(Task[R, M], ABC):
    """Set `rate` and implement `synthesize`. Splitting into sentences and writing are given."""

    rate: int  # of the samples that `synthesize` gives
    speakers: Sequence[str] = ()
    language = "en"  # whose abbreviations do not end a sentence
    max_characters = 300  # longer sentences are split

    @abstractmethod
    def synthesize(self, texts: Sequence[str], voice: Any, seed: int) -> Iterable[np.ndarray]:
        """The mono samples of each text in turn, from -1 to 1."""

    def speaker_voice(self, name: str) -> Any:
        """The `voice` that `synthesize` gets for one of `speakers`."""
        return name

    def clone_voice(self, recording: Path, transcript: str | None) -> Any:
        """The `voice` that `synthesize` gets for a reference recording."""
        raise TrainloomError("This model cannot take a voice from a recording. Drop --voice.")

    def set_speed(self, speed: float) -> None:
        """From now on, speak this many times as fast as the settings say."""
        if speed != 1:
            raise TrainloomError("This model speaks at only one speed. Leave that at 1.")

    def text_of(self, example: Any) -> str:
        """For `eval --judge`: the text of one of the recipe's examples."""
        raise TrainloomError(f"--judge needs {type(self).__name__} to implement `text_of`.")

    def resynthesize(self, examples: Sequence[Any], seed: int) -> list[Resynthesis]:
        """For `eval --judge`: each example's text, by default in the first speaker's voice."""
        voice, texts = self.voice(), map(self.text_of, examples)
        return [
            Resynthesis(text, Audio(self.speak([text], voice, seed + index), self.rate, 1))
            for index, text in enumerate(texts)
        ]

    def add_findings(self, findings: Findings) -> None:
        """Add to the judge's report."""

    def split(self, lines: Sequence[str]) -> list[str]:
        """The texts that `synthesize` gets: each sentence, or each part of a long one."""
        parts = [
            part
            for _, sentence in sentences(lines, self.language)
            for part in split_to_length(sentence, self.max_characters)
        ]
        if not any(map(has_words, parts)):
            raise TrainloomError(NO_WORDS)
        return parts

    def voice(
        self,
        speaker: str | None = None,
        recording: Path | None = None,
        transcript: str | None = None,
    ) -> Any:
        """Of a speaker, of a recording, or else of the first speaker. None if there are none."""
        if recording and speaker is not None:
            raise TrainloomError("Give --speaker or --voice, not both.")
        if recording:
            return self.clone_voice(recording, transcript)
        known = self.speakers
        if speaker is None and len(known) > 1:
            self.reporter.note(f"Speaking as {known[0]}. --speaker takes: {abridge(known, 12)}.")
        if speaker is not None and speaker not in known:
            advice = suggest(speaker, known) if known else "Drop --speaker."
            raise TrainloomError(f"The model has no speaker {speaker}. {advice}")
        return self.speaker_voice(known[0] if speaker is None else speaker) if known else None

    def speak(self, lines: Sequence[str], voice: Any, seed: int) -> np.ndarray:
        return np.concatenate(list(self.stream(lines, voice, seed)))

    def stream(self, lines: Sequence[str], voice: Any, seed: int) -> Iterator[np.ndarray]:
        """Each sentence as soon as it is ready. The whole text is checked first."""
        return self._with_gaps(self.split(lines), voice, seed)

    def write(self, lines: Sequence[str], voice: Any, seed: int, out: Path) -> float:
        """Stream into a WAV or FLAC file. Returns its seconds."""
        texts, file_format = self.split(lines), out.suffix[1:].upper()
        with (
            out.open("wb") as raw,
            soundfile.SoundFile(raw, "w", self.rate, 1, "PCM_16", format=file_format) as file,
            self.reporter.task("Speaking", len(texts)) as advance,
        ):
            for done, samples in enumerate(self._with_gaps(texts, voice, seed), 1):
                if file_format == "WAV" and 2 * file.frames > MAX_WAV_BYTES:
                    raise TrainloomError(f"{out} would be over WAV's 4 GB. Make it a .flac.")
                file.write(samples)
                advance(done, "")
            return float(file.frames / self.rate)

    @torch.no_grad()
    def _with_gaps(self, texts: Sequence[str], voice: Any, seed: int) -> Iterator[np.ndarray]:
        for index, samples in enumerate(self.synthesize(texts, voice, seed)):
            if np.ndim(samples) != 1:
                raise TrainloomError(
                    f"{type(self).__name__}.synthesize must give a 1-D array for each text."
                )
            self.hardware.bound_caches()
            gap = round(GAP_SECONDS * self.rate) if index else 0
            yield np.pad(np.asarray(samples, np.float32), (gap, 0))
