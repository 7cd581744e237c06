"""Clips without speech: coloured noise, and segments of a user's background recordings."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from trainloom.audio.corpus import Clip, Part
from trainloom.audio.decode import audio_files, header_seconds
from trainloom.audio.features import RATE, Waveform
from trainloom.audio.noise import coloured_noise
from trainloom.audio.store import ClipStore
from trainloom.engine.data.examples import Examples, Skipped
from trainloom.engine.reporter import Reporter
from trainloom.storage.cache import digest

NOISE_SECONDS, BACKGROUND_SECONDS = (2, 5), 10


class NonSpeech(Examples):
    """Each example is int16 (samples, 1). The synthetic noise clips come first."""

    def __init__(self, noises: int, folder: str | None, max_clips: int, reporter: Reporter) -> None:
        self._noises = noises
        self._clips = _background_segments(Path(folder), max_clips) if folder else []
        self._store = store = ClipStore(Part(self._clips), Waveform(), reporter)
        records, errors = store.measurements(reporter)
        self._rows = [row for row in range(len(self._clips)) if row not in errors]
        self.skipped = [Skipped(self._clips[row].audio, why) for row, why in errors.items()]
        seconds = np.random.default_rng(0).uniform(*NOISE_SECONDS, noises)
        self.lengths = np.append(seconds, records["seconds"][self._rows]).astype(np.float32)
        noise_digests = np.array([digest("noise", index) for index in range(noises)], np.uint64)
        self.digests = self.groups = np.append(noise_digests, store.digests[self._rows])

    def __getitem__(self, index: int) -> Any:
        if index >= self._noises:
            return self._store[self._rows[index - self._noises]]
        samples = round(float(self.lengths[index]) * RATE)
        return Waveform()(coloured_noise(samples, np.random.default_rng(index)))

    def name(self, index: int) -> str:
        if index < self._noises:
            return f"noise clip {index}"
        clip = self._clips[self._rows[index - self._noises]]
        return f"{clip.audio} from {clip.start:g} s"


def _background_segments(folder: Path, max_clips: int) -> list[Clip]:
    """Every file's first segment, then every file's second one, and so on."""
    segments = []
    for path in audio_files(folder):
        duration = header_seconds(path) or BACKGROUND_SECONDS
        count = max(math.ceil((duration - 1) / BACKGROUND_SECONDS), 1)  # drops a tail of up to 1 s
        for start in range(0, min(count, max_clips) * BACKGROUND_SECONDS, BACKGROUND_SECONDS):
            segments.append(
                Clip(str(path), "", "", start, min(BACKGROUND_SECONDS, duration - start))
            )
    return sorted(segments, key=lambda clip: clip.start)[:max_clips]
