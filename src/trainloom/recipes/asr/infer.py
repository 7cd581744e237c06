"""Using a trained recogniser, on recordings of any length."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from trainloom.audio.decode import Audio, BadAudio, header_seconds, stream_audio, wav_bytes
from trainloom.audio.features import RATE, standardize
from trainloom.audio.pauses import split_at_pauses
from trainloom.engine.hardware import Hardware
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, out_of_memory
from trainloom.recipes.asr.decode import align
from trainloom.recipes.asr.frames import output_times
from trainloom.recipes.asr.recipe import Asr

LONGEST_PHRASE_SECONDS = 30.0
WHOLE_RATIO = 3  # a file of up to so many usual clips is heard in one piece
BATCH_SECONDS = 60


class Timed(NamedTuple):
    """A label or a word."""

    text: str
    start: float  # seconds
    end: float
    confidence: float


class Phrase(NamedTuple):
    start: float
    end: float
    labels: list[Timed]

    @property
    def words(self) -> list[Timed]:
        runs = itertools.groupby(self.labels, lambda label: label.text == " ")
        return [joined(list(run), "") for is_space, run in runs if not is_space]


def joined(parts: Sequence[Timed], between: str = " ") -> Timed:
    confidence = round(mean(part.confidence for part in parts), 3)
    return Timed(
        between.join(part.text for part in parts), parts[0].start, parts[-1].end, confidence
    )


@dataclass(frozen=True)
class CtcTranscriber:
    recipe: Asr
    model: nn.Module
    hardware: Hardware
    reporter: Reporter

    def transcribe(self, path: Path) -> list[Timed]:
        return [word for phrase in self.listen(path) for word in phrase.words]

    def text(self, path: Path) -> str:
        return " ".join(word.text for word in self.transcribe(path))

    def texts(self, sounds: Sequence[Audio]) -> list[str]:
        """As the judge of a voice."""
        found = []
        with tempfile.TemporaryDirectory() as folder:
            for sound in sounds:
                (path := Path(folder, "a.wav")).write_bytes(wav_bytes(sound.samples, sound.rate))
                found.append(self.text(path))
        return found

    def listen(self, path: Path, limit: float = LONGEST_PHRASE_SECONDS) -> Iterator[Phrase]:
        """A long recording is cut at its pauses, into pieces like those that the model knows."""
        total = round(header_seconds(path))
        reporter = self.reporter if total > BATCH_SECONDS else Reporter()
        try:
            with reporter.task("Seconds heard", total) as advance:
                for batch in _batches(self._pieces(path, limit)):
                    yield from self._recognise(batch)
                    advance(min(int(batch[-1][0]) + 1, total), "")
        except BadAudio as fault:
            raise TrainloomError(f"{path}: {fault}") from None

    def _pieces(self, path: Path, limit: float) -> Iterator[tuple[float, np.ndarray]]:
        aim = min(self.recipe.usual_seconds, limit)
        blocks, opening = (sound.samples for sound in stream_audio(path, RATE)), []
        for block in blocks:
            opening.append(block)
            if sum(map(len, opening)) > min(WHOLE_RATIO * aim, limit) * RATE:
                return split_at_pauses(itertools.chain(opening, blocks), RATE, aim, limit)
        return iter([(0.0, np.concatenate(opening))])

    @torch.no_grad()
    def _recognise(self, pieces: Sequence[tuple[float, np.ndarray]]) -> list[Phrase]:
        recipe, (first, step) = self.recipe, output_times(self.recipe.config)
        clips = [
            standardize(recipe.encoder(samples), recipe.config.features) for _, samples in pieces
        ]
        features = torch.from_numpy(np.concatenate(clips)).to(self.hardware.device)
        with out_of_memory("Use --hardware.device cpu."):
            output = self.model(features, np.array([len(clip) for clip in clips]))
        found = []
        for (start, samples), (chances, labels) in zip(pieces, recipe.decode(output), strict=True):
            spans, seconds = align(chances, labels), len(samples) / RATE
            times = first + spans * step
            times[:, 0] = times[:, 0].clip(0, max(seconds - step, 0))
            times[:, 1] = times[:, 1].clip(step, None).clip(0, seconds)
            texts = [recipe.alphabet.symbols[label] for label in labels.tolist()]
            columns = *(start + times).round(3).T.tolist(), chances[spans[:, 0], labels].tolist()
            found.append(Phrase(start, start + seconds, list(map(Timed, texts, *columns))))
        return found


def _batches(
    pieces: Iterable[tuple[float, np.ndarray]],
) -> Iterator[list[tuple[float, np.ndarray]]]:
    batch, samples = [], 0
    for piece in pieces:
        batch.append(piece)
        if (samples := samples + len(piece[1])) >= BATCH_SECONDS * RATE:
            yield batch
            batch, samples = [], 0
    if batch:
        yield batch


INFERENCE = CtcTranscriber
