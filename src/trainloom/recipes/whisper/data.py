"""Reading a corpus, with its capitals and punctuation."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from trainloom.audio.corpus import Clip, Part
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.features import Waveform
from trainloom.audio.recordings import Recordings, check_max_seconds
from trainloom.audio.speech_reader import SpeechReader
from trainloom.engine.config.schema import Purpose, ValidationConfig
from trainloom.engine.data.assets import Assets
from trainloom.engine.data.examples import Examples, Skipped, Split
from trainloom.engine.data.prepare import Splits, warn_skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.recipes.shared.holdout import held_out_speakers
from trainloom.recipes.whisper.config import MAX_TOKENS, WINDOW_SECONDS, WhisperConfig
from trainloom.recipes.whisper.examples import SingleClips, Utterances, Windows
from trainloom.recipes.whisper.vocabulary import Vocabulary
from trainloom.text.normalize import normalize

MAX_TEXT_TOKENS = MAX_TOKENS - 6  # the prompt, two times and the end take the rest


class WhisperReader(SpeechReader[WhisperConfig]):
    unit = "windows"

    @classmethod
    def recordings(
        cls, config: WhisperConfig, path: Path, part: Part, purpose: Purpose, reporter: Reporter
    ) -> Recordings:
        def label(clip: Clip, rows: int, seconds: float) -> str:
            if not normalize(clip.text):
                raise BadRow("the transcript has no words. Write what is said, or remove the row.")
            if purpose == "train":  # a longer clip can still be scored
                if seconds > WINDOW_SECONDS:
                    raise BadRow(
                        f"{seconds:.1f} s is longer than Whisper's window of {WINDOW_SECONDS}. "
                        "Cut it up with `trainloom segment`."
                    )
                check_max_seconds(seconds, config.corpus.max_seconds)
            return " ".join(unicodedata.normalize("NFC", clip.text).split())

        return Utterances(part, Waveform(), label, config, reporter, purpose == "train")

    @classmethod
    def held_out(
        cls, config: WhisperConfig, sets: Sequence[Examples], reporter: Reporter
    ) -> np.ndarray:
        recordings, held = cast(Sequence[Recordings], sets), None
        if config.hold_out_speakers:
            # Few clips are decoded, and that limit would leave no speaker small enough.
            most = max(config.validation.max_examples, ValidationConfig().max_examples)
            validation = replace(config.validation, max_examples=most)
            held = held_out_speakers(recordings, validation, reporter)
        return super().held_out(config, sets, reporter) if held is None else held

    @classmethod
    def fit(cls, config: WhisperConfig, train: Split, reporter: Reporter) -> Assets:
        from trainloom.recipes.whisper.choices import fit_assets  # which needs PyTorch

        return fit_assets(config, train, reporter)

    @classmethod
    def encode(
        cls, config: WhisperConfig, assets: Assets, splits: Splits, reporter: Reporter
    ) -> Splits:
        encoded: dict[Purpose, Split] = {}
        for purpose, split in splits.items():
            if purpose == "train":
                encoded[purpose] = _as_windows(split, Vocabulary(assets), config.seed, reporter)
                continue
            sets = [SingleClips(cast(Recordings, examples)) for examples in split.sets]
            encoded[purpose] = clips = Split(sets, np.concatenate(split.chosen()))
            if purpose == "valid":  # decoding is slow
                by_hash = np.argsort(clips.column("groups"), kind="stable")
                encoded[purpose] = clips.subset(by_hash[: config.validation.max_examples])
        return encoded


def _as_windows(split: Split, vocabulary: Vocabulary, seed: int, reporter: Reporter) -> Split:
    sets = []
    for examples, chosen in zip(split.sets, split.chosen(), strict=True):
        clips, overlong = cast(Recordings, examples), []
        for row, text in enumerate(clips.texts):
            may_overflow = chosen[row] and len(text.encode()) >= MAX_TEXT_TOKENS
            if may_overflow and (count := len(vocabulary.encode(text))) > MAX_TEXT_TOKENS:
                why = (
                    f"its transcript is {count:,} tokens, and Whisper has room for "
                    f"{MAX_TEXT_TOKENS}. Cut the clip in two."
                )
                chosen[row] = False
                overlong.append(Skipped(clips.name(row), why))
        if not chosen.any():
            raise TrainloomError(
                f"Nothing of the data set with {clips.name(0)} is left to train on. "
                "Cut up the clips with long transcripts, or give --validation.share 0."
            )
        sets.append(windows := Windows(clips, np.flatnonzero(chosen), seed))
        windows.skipped = overlong
        warn_skipped(windows, reporter)
    return Split(sets)
