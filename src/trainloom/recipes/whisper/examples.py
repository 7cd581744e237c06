"""Whisper's examples: groups of clips to join in training, and else single clips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainloom.audio.recordings import Recordings
from trainloom.engine.data.examples import Examples

GROUP_SECONDS = 24  # of clips that a window starts from. Pauses and further clips fill the rest.


class Utterance(NamedTuple):
    audio: np.ndarray  # int16 (samples, 1)
    text: str


class Utterances(Recordings):
    def example(self, index: int, audio: np.ndarray) -> Utterance:
        return Utterance(audio, self.texts[index])


class Windows(Examples):
    """Each example is a group of clips. An epoch's groups hold every clip once."""

    def __init__(self, clips: Recordings, rows: np.ndarray, seed: int) -> None:
        self.clips, self.rows = clips, np.random.default_rng(seed).permutation(rows)
        self.seconds = clips.lengths[self.rows]
        numbers = (self.seconds.cumsum(dtype=float) - self.seconds / 2) // GROUP_SECONDS
        self._bounds = np.append(np.unique(numbers, return_index=True)[1], len(rows))
        self.lengths = np.ones(len(self._bounds) - 1, np.float32)
        self.digests = self.groups = clips.digests[self.rows[self._bounds[:-1]]]

    def __getitem__(self, index: int) -> tuple["Windows", np.ndarray]:
        """With the group's places in `rows`."""
        return self, np.arange(*self._bounds[index : index + 2])

    def name(self, index: int) -> str:
        return f"{self.clips.name(int(self.rows[self._bounds[index]]))} and its window"

    def prefetch(self, indices: Sequence[int]) -> None:
        self.clips.prefetch([row for index in indices for row in self.rows[self[index][1]]])


class SingleClips(Examples):
    """Clips to score, each of which costs a whole window."""

    def __init__(self, examples: Recordings) -> None:
        self._examples, self.clips = examples, examples.clips
        self.lengths = np.ones(len(examples), np.float32)
        self.digests, self.groups = examples.digests, examples.groups

    def __getitem__(self, index: int) -> Utterance:
        return self._examples[index]

    def name(self, index: int) -> str:
        return self._examples.name(index)

    def prefetch(self, indices: Sequence[int]) -> None:
        self._examples.prefetch(indices)
