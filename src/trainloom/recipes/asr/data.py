"""A corpus as examples: cached log-mels or samples, with normalised transcripts."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio.corpus import Clip, Corpus, Part, files_to_download
from trainloom.audio.features import LogMel, Waveform, encoder_for
from trainloom.audio.nonspeech import NonSpeech
from trainloom.audio.store import ClipStore, audio_digests
from trainloom.engine.cache import digest
from trainloom.engine.data import Examples, Purpose, Skipped
from trainloom.engine.prepare import Reading
from trainloom.engine.reporter import Reporter
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.frames import frames_needed, output_length
from trainloom.text.normalize import normalize

LARGE_CORPUS, MANY_NOISE_CLIPS, FEW_NOISE_CLIPS = 20_000, 5000, 100


class Utterance(NamedTuple):
    sound: np.ndarray  # float16 (frames, mels), or int16 (samples, 1)
    text: str


class Utterances(Examples):
    def __init__(self, config: AsrConfig, part: Part, training: bool, reporter: Reporter) -> None:
        heard = encoder_for(config.features)
        stored = Waveform() if training and config.augment.alters_spectrum else heard
        self._store = store = ClipStore(part.clips, stored, reporter)
        self.clips: list[Clip] = []
        self.texts: list[str] = []
        self._rows, self.skipped = [], list(part.skipped)
        sizes = store.facts[["rows", "seconds"]].tolist()
        for row, (clip, (frames, seconds)) in enumerate(zip(part.clips, sizes, strict=True)):
            text = normalize(clip.text, config.text.lowercase, config.text.keep)
            why = store.faults.get(row)
            if not why and not text:
                why = "the transcript has no words. Write what is said, or remove the row."
            if not why and training:
                if isinstance(heard, LogMel) and stored != heard:
                    frames = heard.frames(frames)
                why = _unfit(config, text, frames, seconds)
            if why:
                self.skipped.append(Skipped(clip.where, why))
            else:
                self._rows.append(row)
                self.clips.append(clip)
                self.texts.append(text)
        self.facts, self.groups = store.facts[self._rows], store.digests[self._rows]
        self.lengths = self.facts["seconds"]
        self.digests = np.array(list(map(digest, self.groups.tolist(), self.texts)), np.uint64)

    def __getitem__(self, index: int) -> Utterance:
        return Utterance(self._store[self._rows[index]], self.texts[index])

    def name(self, index: int) -> str:
        return self.clips[index].where

    def removed_punctuation(self) -> str:
        removed = set().union(*(clip.text for clip in self.clips)).difference(*self.texts)
        return " ".join(sorted(char for char in removed if unicodedata.category(char)[0] == "P"))


class Silences(NonSpeech):
    """Non-speech, whose transcript is one space."""

    def __getitem__(self, index: int) -> Utterance:
        return Utterance(super().__getitem__(index), " ")


class AsrReading(Reading[AsrConfig]):
    unit = "seconds"

    @classmethod
    def read(
        cls, config: AsrConfig, path: Path, purpose: Purpose, reporter: Reporter
    ) -> Utterances:
        corpus = Corpus(path, config.corpus, reporter)
        examples = Utterances(config, corpus.part_for(purpose), purpose == "train", reporter)
        if purpose != "train":
            return examples
        examples.reserved = audio_digests(corpus.held_out())
        if removed := examples.removed_punctuation():
            reporter.note(f"Punctuation left out of transcripts (see --text.keep): {removed}")
        if not config.valid and (own := corpus.part("valid")):
            if len(valid := Utterances(config, own, False, reporter)):
                examples.valid = valid
            else:
                examples.skipped = [*examples.skipped, *valid.skipped]
        return examples

    @classmethod
    def extras(cls, config: AsrConfig, examples: int, reporter: Reporter) -> Silences | None:
        augment, noises = config.augment, config.augment.noise_clips
        if noises is None:
            noises = MANY_NOISE_CLIPS if examples >= LARGE_CORPUS else FEW_NOISE_CLIPS
        if not (noises or augment.backgrounds):
            return None
        return Silences(noises, augment.backgrounds, augment.background_clips, reporter)

    @classmethod
    def hub_files(cls, name: str, files: list[str]) -> Sequence[str]:
        return files_to_download(name, files)


def _unfit(config: AsrConfig, text: str, frames: int, seconds: float) -> str | None:
    """Why a clip cannot be trained on. It could still be scored."""
    if seconds > np.float32(config.corpus.max_seconds):
        return (
            f"{seconds:.1f} s is longer than --corpus.max-seconds {config.corpus.max_seconds:g}. "
            "Cut it up with `trainloom segment`, or raise that."
        )
    outputs = output_length(config, frames)
    if 2 * len(text) > outputs and frames_needed(np.array(list(text))) > outputs:
        return (
            f"{len(text)} characters cannot be said in {seconds:.2f} s. "
            "Check that the transcript belongs to this clip."
        )
    return None


READING = AsrReading
