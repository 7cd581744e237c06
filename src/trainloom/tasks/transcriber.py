"""Speech recognition on recordings of any length."""

import itertools
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import torch

from trainloom.audio.config import CorpusConfig
from trainloom.audio.decode import Audio, BadAudio, header_seconds, stream_audio, wav_bytes
from trainloom.audio.mixing import CANCELLATION_NOTE
from trainloom.audio.pauses import is_steady, split_at_pauses, split_live
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, out_of_memory
from trainloom.tasks.base import M, R, Task
from trainloom.text.normalize import normalize

MAX_CLIP_SECONDS = 30.0
TYPICAL_CLIP_SECONDS = 15.0
UNCUT_RATIO = 3  # a file of up to this many typical clips is recognised in one piece
BATCH_SECONDS = 60

_Clip = tuple[float, np.ndarray]  # its start in the recording, and its samples


class Word(NamedTuple):
    text: str
    start: float  # seconds
    end: float
    confidence: float | None = None  # from 0 to 1
    tokens: Sequence["Word"] = ()  # its characters or subwords, if the model times them


class Phrase(NamedTuple):
    """A stretch of a recording between two pauses."""

    start: float
    end: float
    words: list[Word]


def join_words(words: Sequence[Word], separator: str = " ") -> Word:
    confidences = [word.confidence for word in words if word.confidence is not None]
    confidence = round(mean(confidences), 3) if confidences else None
    text = separator.join(word.text for word in words)
    return Word(text, words[0].start, words[-1].end, confidence, words)


class Transcriber(Task[R, M], ABC):
    """Implement `recognize`. Decoding, resampling, cutting at pauses and subtitles are given."""

    rate = 16_000  # of the samples that `recognize` gets
    clip_seconds = TYPICAL_CLIP_SECONDS  # long recordings are cut into clips of about this length
    skips_noise = False  # if so, `recognize` gets no clip that is only silence, hiss or hum
    times_words = True  # if not, `segment` gives it short clips, and cuts between those
    corpus_config = CorpusConfig()  # for `segment`: the text's encoding, and the longest clip

    @abstractmethod
    def recognize(self, clips: Sequence[np.ndarray]) -> Sequence[str | Sequence[Word]]:
        """For each clip of mono float32 samples: its text, or its words timed from its start."""

    def normalize(self, text: str) -> str:
        """For `segment`: a text as the model would write it."""
        return normalize(text)

    def words(self, path: Path) -> list[Word]:
        return [word for phrase in self.phrases(path) for word in phrase.words]

    def transcribe(self, path: Path) -> str:
        return " ".join(word.text for word in self.words(path))

    def transcribe_audio(self, audios: Sequence[Audio]) -> list[str]:
        """As if each had been saved to a WAV file."""
        texts = []
        with tempfile.TemporaryDirectory() as folder:
            for audio in audios:
                (path := Path(folder, "a.wav")).write_bytes(wav_bytes(audio.samples, audio.rate))
                texts.append(self.transcribe(path))
        return texts

    def phrases(
        self, path: Path, max_seconds: float = MAX_CLIP_SECONDS, target: float | None = None
    ) -> Iterator[Phrase]:
        """A long recording is cut at its pauses, into clips of about `target` or `clip_seconds`."""
        total = round(header_seconds(path))
        reporter = self.reporter if total > BATCH_SECONDS else Reporter()
        try:
            with reporter.task("Seconds transcribed", total) as advance:
                for batch in self._batches(self.clips(path, max_seconds, target)):
                    yield from self.phrases_of(batch)
                    advance(min(int(batch[-1][0]) + 1, total), "")
        except BadAudio as error:
            raise TrainloomError(f"{path}: {error}") from None

    def clips(
        self, path: Path, max_seconds: float = MAX_CLIP_SECONDS, target: float | None = None
    ) -> Iterator[_Clip]:
        """The first half of `phrases`, which does not run the model."""
        target = min(target or self.clip_seconds, max_seconds)
        return self._with_speech(self._cut(path, target, max_seconds))

    def live_phrases(self, blocks: Iterable[np.ndarray]) -> Iterator[Phrase]:
        """Each phrase of a stream of samples at `rate`, as soon as it has ended."""
        limit = min(UNCUT_RATIO * self.clip_seconds, MAX_CLIP_SECONDS)
        for clip in self._with_speech(split_live(blocks, self.rate, limit)):
            yield from self.phrases_of([clip])

    def _cut(self, path: Path, target: float, max_seconds: float) -> Iterator[_Clip]:
        audios = stream_audio(
            path, self.rate, lambda: self.reporter.warn(f"{path}: {CANCELLATION_NOTE}")
        )
        blocks, head = (audio.samples for audio in audios), []
        for block in blocks:
            head.append(block)
            if sum(map(len, head)) > min(UNCUT_RATIO * target, max_seconds) * self.rate:
                stream = itertools.chain(head, blocks)
                return split_at_pauses(stream, self.rate, target, max_seconds)
        return iter([(0.0, np.concatenate(head))])

    def _with_speech(self, clips: Iterable[_Clip]) -> Iterator[_Clip]:
        return (clip for clip in clips if not (self.skips_noise and is_steady(clip[1], self.rate)))

    def _batches(self, clips: Iterable[_Clip]) -> Iterator[list[_Clip]]:
        batch, num_samples = [], 0
        for clip in clips:
            batch.append(clip)
            if (num_samples := num_samples + len(clip[1])) >= BATCH_SECONDS * self.rate:
                yield batch
                batch, num_samples = [], 0
        if batch:
            yield batch

    def phrases_of(self, batch: Sequence[_Clip]) -> list[Phrase]:
        with torch.no_grad(), out_of_memory("Use --hardware.device cpu."):
            results = self.recognize([samples for _, samples in batch])
        if isinstance(results, str) or len(results) != len(batch):
            raise TrainloomError(
                f"{type(self).__name__}.recognize must return a list with one result for each clip."
            )
        self.hardware.bound_caches()
        phrases = []
        for (start, samples), result in zip(batch, results, strict=True):
            seconds = len(samples) / self.rate
            words = spread_over(result, 0, seconds) if isinstance(result, str) else result
            phrases.append(Phrase(start, start + seconds, [shifted(word, start) for word in words]))
        return phrases


def spread_over(text: str, start: float, end: float, confidence: float | None = None) -> list[Word]:
    """Estimated times for a model that gives none: each word's share of the characters."""
    words = text.split()
    counts = [0, *itertools.accumulate(map(len, words))]
    times = [start + (end - start) * count / (counts[-1] or 1) for count in counts]
    spans = zip(words, itertools.pairwise(times), strict=True)
    return [Word(word, *span, confidence) for word, span in spans]


def shifted(word: Word, seconds: float) -> Word:
    start, end = (round(float(seconds + time), 3) for time in (word.start, word.end))
    confidence = None if word.confidence is None else float(word.confidence)
    tokens = [shifted(token, seconds) for token in word.tokens]
    return Word(word.text, start, end, confidence, tokens)
