"""Drawing one training example: 30 seconds of joined clips, and the tokens that they should give.

The tokens follow Whisper's own training, which its runtimes rely on:

    [previous TEXT] start LANGUAGE transcribe no_timestamps TEXT end
    [previous TEXT] start LANGUAGE transcribe TIME TEXT TIME TIME TEXT TIME [TIME] end

A last time alone is the start of a clip that the window cuts off. A runtime goes on from there.
A clip's start is the last one's end, or 0. With a gap there, transformers' pipeline loses count of
starts and ends where two windows meet, and gives each text the times of the next pause.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import soxr

from trainloom.audio.features import FULL_SCALE, RATE
from trainloom.audio.noise import looped, room_tones
from trainloom.ops.cross_entropy import IGNORE_INDEX
from trainloom.recipes.whisper.config import MAX_TOKENS, WINDOW_SECONDS, WindowConfig
from trainloom.recipes.whisper.examples import Windows
from trainloom.recipes.whisper.vocabulary import Vocabulary

WINDOW = WINDOW_SECONDS * RATE
MAX_PREVIOUS = MAX_TOKENS // 2 - 1  # as many tokens as runtimes keep
MAX_MISFITS = 4  # clips that are too long for what is left, before a window counts as full
MEAN_PAUSE, LONG_PAUSE, LONG_PAUSE_PROBABILITY = 0.2, 2.5, 0.1
SNR_DB = (20, 60)
Rng = np.random.Generator


class Window(NamedTuple):
    samples: np.ndarray
    inputs: list[int]  # of the decoder
    targets: list[int]  # one for each input, or IGNORE_INDEX


class WindowMaker(NamedTuple):
    vocabulary: Vocabulary
    language: int
    config: WindowConfig

    def draw(self, windows: Windows, group: np.ndarray, rng: Rng) -> Window:
        config, vocabulary = self.config, self.vocabulary
        timed = bool(rng.random() < config.timestamps_probability)
        prompt = vocabulary.prompt(self.language, timed)
        is_silent = rng.random() < config.silence_probability
        if is_silent:
            samples, text = _noise(rng.integers(RATE, WINDOW), rng), [vocabulary.time(0)] * timed
        else:
            room = MAX_TOKENS - len(prompt) - 1
            samples, text = self._speech(windows, group, timed, room, rng)
        # Only the language is predicted. The rest of the prompt is always given.
        first = self.language if vocabulary.is_multilingual else IGNORE_INDEX
        given = [vocabulary.no_speech if is_silent else first, *[IGNORE_INDEX] * len(prompt)]
        inputs, targets = [*prompt, *text], [*given[: len(prompt) - 1], *text, vocabulary.end]
        if rng.random() < config.previous_probability:
            previous = self._previous(windows, timed, MAX_TOKENS - len(inputs) - 1, rng)
            inputs, targets = previous + inputs, [IGNORE_INDEX] * len(previous) + targets
        return Window(samples, inputs, targets)

    def _speech(
        self, windows: Windows, group: np.ndarray, timed: bool, room: int, rng: Rng
    ) -> tuple[np.ndarray, list[int]]:
        places: Iterable[int] = rng.permutation(group)
        if is_short := rng.random() < self.config.short_probability:
            places = itertools.islice(places, rng.geometric(0.6))
        else:
            others = (int(rng.integers(len(windows.rows))) for _ in itertools.count())
            places = itertools.chain(places, others)
        samples, tokens, time = np.zeros(WINDOW, np.float32), list[int](), self.vocabulary.time
        position, misfits = 0, 0
        for place in places:
            stretch = rng.uniform(1 - self.config.stretch, 1 + self.config.stretch)
            start = position + (0 if is_short and not position else _pause(rng))
            size = int(windows.seconds[place] * RATE * stretch)
            if not position and start + size > WINDOW:
                start, size = 0, min(size, WINDOW)
            row = int(windows.rows[place])
            text = self.vocabulary.encode(windows.clips.texts[row])
            start_time = tokens[-1] if timed and tokens else time(0)
            has_room = len(tokens) + len(text) + 2 * timed <= room
            if start + size <= WINDOW and has_room:
                samples[start : start + size] = _stretched(windows.clips[row].audio, size)
                end_time = max(time((position := start + size) / RATE), start_time + 1)
                end_time = min(end_time, time(WINDOW_SECONDS))
                tokens += [start_time, *text, end_time] if timed else text
            elif timed and has_room and start < WINDOW:
                samples[start:] = _stretched(windows.clips[row].audio, size)[: WINDOW - start]
                tokens, position = [*tokens, start_time], WINDOW
                break
            elif (misfits := misfits + 1) > MAX_MISFITS:
                break
        samples = samples[:position] if is_short else samples
        if rng.random() < self.config.noise_probability:
            noise = _noise(len(samples), rng)
            gain = samples.std() / (noise.std() or 1) * 10 ** (-rng.uniform(*SNR_DB) / 20)
            samples += np.float32(gain) * noise
        return samples, tokens

    def _previous(self, windows: Windows, timed: bool, room: int, rng: Rng) -> list[int]:
        """Text of unrelated clips, so that the model learns not to copy it."""
        count, tokens, seconds = min(int(rng.integers(MAX_PREVIOUS)) + 1, room), list[int](), 0.0
        while len(tokens) < count:
            place = rng.integers(len(windows.rows))
            text = self.vocabulary.encode(windows.clips.texts[int(windows.rows[place])])
            length = float(windows.seconds[place])
            start = seconds if seconds + length <= WINDOW_SECONDS else 0
            times = list(map(self.vocabulary.time, (start, seconds := start + length)))
            tokens += [times[0], *text, times[1]] if timed else text
        return [self.vocabulary.previous, *tokens[-count:]] if count > 0 else []


def as_samples(pcm: np.ndarray) -> np.ndarray:
    return pcm[:, 0] / np.float32(FULL_SCALE)


def padded(rows: Sequence[Sequence[int]], multiple: int, value: int) -> np.ndarray:
    length = -(-max(map(len, rows)) // multiple) * multiple
    return np.array([[*row, *[value] * (length - len(row))] for row in rows], np.int64)


def _stretched(pcm: np.ndarray, size: int) -> np.ndarray:
    samples = soxr.resample(as_samples(pcm), len(pcm), size, "LQ")[:size]
    return np.pad(samples, (0, size - len(samples)))


def _pause(rng: Rng) -> int:
    is_long = rng.random() < LONG_PAUSE_PROBABILITY
    return int(RATE * (rng.uniform(0, LONG_PAUSE) if is_long else rng.exponential(MEAN_PAUSE)))


def _noise(size: int | np.integer, rng: Rng) -> np.ndarray:
    return looped(room_tones()[rng.integers(len(room_tones()))], int(size), rng)
