"""A corpus as examples: cached log-mels with normalised transcripts."""

import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio.corpus import Clip, read_corpus
from trainloom.audio.features import LogMel
from trainloom.audio.store import ClipStore
from trainloom.engine.cache import digest
from trainloom.engine.data import Examples, Skipped
from trainloom.engine.reporter import Reporter
from trainloom.ops.ctc import frames_needed
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.model import output_length
from trainloom.text.normalize import normalize


class Utterance(NamedTuple):
    log_mels: np.ndarray  # (frames, mels)
    text: str


class Utterances(Examples):
    def __init__(self, config: AsrConfig, path: Path, training: bool, reporter: Reporter) -> None:
        clips, skipped = read_corpus(path, config.corpus)
        self._store = store = ClipStore(clips, log_mel(config), reporter)
        self._kept: list[tuple[int, Clip, str]] = []
        for row, clip in enumerate(clips):
            text = normalize(clip.text, config.text.lowercase, config.text.keep)
            why = store.faults.get(row)
            if not why and not text:
                why = "the transcript has no words. Write what is said, or remove the row."
            if not why and training:
                why = _unfit(config, text, int(store.rows[row]), float(store.seconds[row]))
            if why:
                skipped.append(Skipped(clip.where, why))
            else:
                self._kept.append((row, clip, text))

        rows = [row for row, _, _ in self._kept]
        self.skipped, self.lengths, self.groups = skipped, store.seconds[rows], store.digests[rows]
        pairs = [digest(int(store.digests[row]), text) for row, _, text in self._kept]
        self.digests = np.array(pairs, np.uint64)
        if training and (removed := self._removed_punctuation()):
            reporter.note(f"Punctuation left out of transcripts (see --text.keep): {removed}")

    def __getitem__(self, index: int) -> Utterance:
        row, _, text = self._kept[index]
        return Utterance(self._store[row], text)

    def name(self, index: int) -> str:
        return self._kept[index][1].where

    def _removed_punctuation(self) -> str:
        written = {char for _, clip, _ in self._kept for char in clip.text}
        removed = written.difference(*(text for _, _, text in self._kept))
        return " ".join(sorted(char for char in removed if unicodedata.category(char)[0] == "P"))


def log_mel(config: AsrConfig) -> LogMel:
    return LogMel(config.features.mels, config.features.log_guard)


def _unfit(config: AsrConfig, text: str, frames: int, seconds: float) -> str | None:
    """Why a clip cannot be trained on. It could still be scored."""
    if seconds > np.float32(config.corpus.max_seconds):
        return (
            f"{seconds:.1f} s is longer than --corpus.max-seconds {config.corpus.max_seconds:g}. "
            "Cut it up, or raise that."
        )
    if frames_needed(np.array(list(text))) > output_length(config, frames):
        return (
            f"{len(text)} characters cannot be said in {seconds:.2f} s. "
            "Check that the transcript belongs to this clip."
        )
    return None
