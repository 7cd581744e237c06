"""A corpus as examples: cached log-mels or samples, with normalised transcripts."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from trainloom.audio.corpus import Clip, Part
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.features import LogMel, Waveform, encoder_for
from trainloom.audio.nonspeech import NonSpeech
from trainloom.audio.recordings import Recordings, check_max_seconds
from trainloom.audio.speech_reader import SpeechReader
from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Examples, Split
from trainloom.engine.reporter import Reporter
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.frames import frames_needed, output_length
from trainloom.recipes.shared.holdout import held_out_speakers
from trainloom.text.normalize import fold_apostrophes

LARGE_CORPUS, MANY_NOISE_CLIPS, FEW_NOISE_CLIPS = 20_000, 5000, 100
MAX_BACKGROUND_CLIPS = 1000


class Utterance(NamedTuple):
    audio: np.ndarray  # float16 (frames, features), or int16 (samples, 1)
    text: str
    copies: Sequence[Callable[[], np.ndarray]] = ()  # each reads an augmented form of `audio`


class Utterances(Recordings):
    def example(self, index: int, audio: np.ndarray) -> Utterance:
        return Utterance(audio, self.texts[index])

    def removed_punctuation(self) -> str:
        """The marks that some transcript has lost, though others may keep them inside a word."""
        removed = _folded(self.written_characters()) - _folded(self.characters())
        return " ".join(sorted(char for char in removed if unicodedata.category(char)[0] == "P"))


class NonSpeechUtterances(NonSpeech):
    """Non-speech, whose transcript is one space."""

    def __getitem__(self, index: int) -> Utterance:
        return Utterance(super().__getitem__(index), " ")


class AsrReader(SpeechReader[AsrConfig]):
    @classmethod
    def recordings(
        cls, config: AsrConfig, path: Path, part: Part, purpose: Purpose, reporter: Reporter
    ) -> Utterances:
        encoder = encoder_for(config.features)
        training = purpose == "train"
        cache_encoder = Waveform() if training and config.augment.alters_spectrum else encoder

        def label(clip: Clip, rows: int, seconds: float) -> str:
            if not (text := config.text.normalize(clip.text)):
                raise BadRow("the transcript has no words. Write what is said, or remove the row.")
            if training:  # a clip that cannot be trained on can still be scored
                frames = rows
                if isinstance(encoder, LogMel) and cache_encoder != encoder:
                    frames = encoder.frames(rows)
                _require_trainable(config, text, frames, seconds)
            return text

        examples = Utterances(part, cache_encoder, label, config, reporter, training)
        if training and (removed := examples.removed_punctuation()):
            reporter.note(f"Punctuation left out of transcripts (see --text.keep): {removed}")
        return examples

    @classmethod
    def held_out(
        cls, config: AsrConfig, sets: Sequence[Examples], reporter: Reporter
    ) -> np.ndarray:
        recordings, held = cast(Sequence[Recordings], sets), None
        if config.hold_out_speakers:
            held = held_out_speakers(recordings, config.validation, reporter)
        return super().held_out(config, sets, reporter) if held is None else held

    @classmethod
    def extras(
        cls, config: AsrConfig, examples: int, reporter: Reporter
    ) -> NonSpeechUtterances | None:
        augment, num_noise_clips = config.augment, config.augment.noise_clips
        if num_noise_clips is None:
            num_noise_clips = MANY_NOISE_CLIPS if examples >= LARGE_CORPUS else FEW_NOISE_CLIPS
        if not (num_noise_clips or augment.backgrounds):
            return None
        return NonSpeechUtterances(
            num_noise_clips, augment.backgrounds, MAX_BACKGROUND_CLIPS, reporter
        )


def characters_of(split: Split) -> Iterator[str]:
    for examples, chosen in zip(split.sets, split.chosen(), strict=True):
        if isinstance(examples, Utterances):
            yield from examples.characters(chosen)


def _folded(characters: Counter[str]) -> Counter[str]:
    folded = Counter[str]()
    for char, count in characters.items():
        folded[fold_apostrophes(char)] += count
    return folded


def _require_trainable(config: AsrConfig, text: str, frames: int, seconds: float) -> None:
    check_max_seconds(seconds, config.corpus.max_seconds)
    output_frames = output_length(config, frames)
    if 2 * len(text) > output_frames and frames_needed(np.array(list(text))) > output_frames:
        raise BadRow(
            f"{len(text)} characters cannot be spoken in {seconds:.2f} s. "
            "Check that the transcript belongs to this clip."
        )
