"""From an utterance to what the model gets: its features, and in training their augmented views."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from trainloom.audio.features import FULL_SCALE, LogMel, Waveform, encoder_for, standardize
from trainloom.audio.noise import looped, room_tones
from trainloom.engine.data.assets import Assets
from trainloom.engine.data.examples import Split
from trainloom.recipes.asr import augment, background
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import Utterance
from trainloom.recipes.asr.frames import (
    ENCODER_FRAME_RATE,
    MARGIN,
    encoder_length,
    frames_needed,
    output_length,
    output_times,
)
from trainloom.recipes.asr.frozen import FrozenEncoder
from trainloom.text.alphabet import Alphabet

NON_SPEECH = "non_speech.safetensors"  # an asset: a frozen encoder's features of such sounds
Rng = np.random.Generator


class AsrExample(NamedTuple):
    views: list[np.ndarray]  # each (frames, features)
    labels: np.ndarray
    text: str
    noises: Sequence[np.ndarray] = ()  # for each view: draft noise, or a tuned encoder's keep mask


def non_speech_asset(config: AsrConfig, assets: Assets) -> Assets:
    if not config.has_frozen_encoder:
        return {}
    features = np.stack(list(map(FrozenEncoder.of(config, assets), room_tones())))
    return {NON_SPEECH: safetensors.numpy.save({"features": features})}


class Views:
    def __init__(self, config: AsrConfig, alphabet: Alphabet, assets: Assets) -> None:
        self.config, self._alphabet, self._assets = config, alphabet, assets
        self.encoder: LogMel | Waveform | FrozenEncoder = encoder_for(config.features)
        if config.has_frozen_encoder:
            self.encoder = FrozenEncoder.of(config, assets)

    def features(self, audio: np.ndarray) -> np.ndarray:
        """The model's input, from what `encoder` gives or the cache holds."""
        audio = self._encoded(audio)
        return audio if self.config.has_frozen_encoder else standardize(audio, self.config.features)

    def plain(self, utterance: Utterance) -> AsrExample:
        labels = self._alphabet.encode(utterance.text)
        return AsrExample([self.features(utterance.audio)], labels, utterance.text)

    def augmented(self, utterance: Utterance, split: Split, rng: Rng) -> AsrExample:
        options, (audio, text, copies) = self.config.augment, utterance
        labels = self._alphabet.encode(text)
        if copies and (choice := int(rng.integers(1 + len(copies)))):
            copy = copies[choice - 1]()
            audio = copy if self._output_length(len(copy)) >= frames_needed(labels) else audio
        audio = self._encoded(audio, rng if options.alters_spectrum else None)
        if augment.happens(options.non_speech_probability, rng):
            audio, text = self._non_speech(len(audio), rng), " "
            labels = self._alphabet.encode(text)
        elif augment.happens(options.pause_probability, rng):
            audio = self._with_pauses(audio, rng)
        features, views, noises = self.features(audio), [], []
        for _ in range(self.config.model.members):
            member_views = self._views(features, labels, split, rng)
            views += member_views
            noises += self._noises(member_views, rng)
        return AsrExample(views, labels, text, noises)

    def _encoded(self, audio: np.ndarray, distort_rng: Rng | None = None) -> np.ndarray:
        """Encodes cached samples. Given a generator, their spectrum is distorted first."""
        if audio.dtype != np.int16 or isinstance(self.encoder, Waveform):
            return audio
        samples = audio[:, 0] / np.float32(FULL_SCALE)
        if distort_rng and isinstance(mel := self.encoder, LogMel):
            return mel(samples, augment.spectrum_distortion(self.config.augment, mel, distort_rng))
        return self.encoder(samples)

    def _non_speech(self, length: int, rng: Rng) -> np.ndarray:
        return looped(self._sounds[rng.integers(len(self._sounds))], length, rng)

    @functools.cached_property
    def _sounds(self) -> list[np.ndarray]:
        if self.config.has_frozen_encoder:
            return list(safetensors.numpy.load(self._assets[NON_SPEECH])["features"])
        return list(map(self.encoder, room_tones()))

    def _with_pauses(self, audio: np.ndarray, rng: Rng) -> np.ndarray:
        if isinstance(self.encoder, LogMel):
            return background.under_log_mels(audio, self.encoder, rng)
        if isinstance(self.encoder, Waveform):
            return self.encoder(background.under_samples(audio[:, 0] / np.float32(FULL_SCALE), rng))
        pause = self._non_speech(int(rng.integers(len(self._sounds[0]))), rng)
        return np.concatenate([pause[: len(pause) // 2], audio, pause[len(pause) // 2 :]])

    def _views(
        self, features: np.ndarray, labels: np.ndarray, split: Split, rng: Rng
    ) -> list[np.ndarray]:
        """For one member of the ensemble."""
        options, min_frames = self.config.augment, frames_needed(labels)

        def fits(frames: int) -> bool:
            return self._output_length(frames) >= min_frames

        if self.config.has_frozen_encoder:
            frame_rate = 1 / output_times(self.config)[1]
            return augment.augment_frozen(features, options, rng, fits, frame_rate)
        views = augment.augment(features, options, rng, fits, isinstance(self.encoder, LogMel))
        if augment.happens(options.mix_probability, rng):
            other = self.features(split[int(rng.integers(len(split)))].audio)
            views = augment.mix_in(views, other, options, rng)
        return views

    def _noises(self, views: Sequence[np.ndarray], rng: Rng) -> list[np.ndarray]:
        config, options, length = self.config, self.config.augment, len(views[0])
        if isinstance(self.encoder, Waveform):  # the encoder masks the outputs of its stem
            ones = np.ones((encoder_length(config, length), augment.NOISE_COLUMNS), np.float32)
            return [
                augment.spec_augment(ones.copy(), options, rng, ENCODER_FRAME_RATE) for _ in views
            ]
        if not (config.model.has_draft and options.draft_noise):
            return []
        shape = self._output_length(length), len(self._alphabet)
        return [augment.draft_noise(*shape, options.draft_noise, rng) for _ in views]

    def _output_length(self, frames: int) -> int:
        if self.config.has_frozen_encoder:
            return frames + 2 * MARGIN
        return output_length(self.config, frames)
