"""A CTC model as a transcriber, with word times from forced alignment."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from trainloom.audio.features import RATE
from trainloom.recipes.asr.decode import align
from trainloom.recipes.asr.frames import output_times
from trainloom.recipes.asr.frozen import FrozenEncoder
from trainloom.recipes.asr.recipe import AsrRecipe
from trainloom.tasks.transcriber import Transcriber, Word, join_words


class CtcTranscriber(Transcriber[AsrRecipe, nn.Module]):
    rate = RATE
    skips_noise = True

    def setup(self) -> None:
        self.clip_seconds = self.recipe.typical_seconds
        self.corpus_config = self.recipe.config.corpus

    def normalize(self, text: str) -> str:
        return self.recipe.config.text.normalize(text)

    def recognize(self, clips: Sequence[np.ndarray]) -> list[list[Word]]:
        recipe = self.recipe
        encoder = recipe.encoder
        encoded = (
            encoder.together(clips) if isinstance(encoder, FrozenEncoder) else map(encoder, clips)
        )
        features = list(map(recipe.views.features, encoded))
        packed = torch.from_numpy(np.concatenate(features)).to(self.device)
        output = self.model(packed, np.array(list(map(len, features))))
        return [
            self._timed_words(probabilities, labels, len(clip) / RATE)
            for clip, (probabilities, labels) in zip(clips, recipe.decode(output), strict=True)
        ]

    def _timed_words(
        self, probabilities: np.ndarray, labels: np.ndarray, seconds: float
    ) -> list[Word]:
        first_time, frame_seconds = output_times(self.recipe.config)
        spans = align(probabilities, labels)
        times = first_time + spans * frame_seconds
        starts = times[:, 0].clip(0, max(seconds - frame_seconds, 0))
        ends = times[:, 1].clip(frame_seconds, None).clip(0, seconds)
        texts = [self.recipe.alphabet.symbols[label] for label in labels.tolist()]
        confidences = probabilities[spans[:, 0], labels]
        tokens = map(Word, texts, starts.tolist(), ends.tolist(), confidences.tolist())
        runs = itertools.groupby(tokens, lambda token: token.text == " ")
        return [join_words(list(run), "") for is_space, run in runs if not is_space]
