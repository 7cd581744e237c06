"""Whisper as a transcriber. Its time tokens place each segment, and the words share its time."""

import itertools
from collections.abc import Sequence
from statistics import mean

import numpy as np

from trainloom.audio.features import RATE
from trainloom.audio.pauses import split_at_pauses
from trainloom.recipes.whisper.decode import Decoded, decode, languages_of
from trainloom.recipes.whisper.model import Whisper, log_mels
from trainloom.recipes.whisper.recipe import WhisperRecipe
from trainloom.tasks.transcriber import Transcriber, Word, shifted, spread_over

UNTIMED_SECONDS = 12  # a clip up to this long is one segment, decoded as in `eval`
MIN_REST_SECONDS = 1
MIN_HALVED_SECONDS = 9  # less speech always fits in the decoder


class WhisperTranscriber(Transcriber[WhisperRecipe, Whisper]):
    rate = RATE
    clip_seconds = 25  # a window costs the same however little is in it
    skips_noise = True
    times_words = False

    def setup(self) -> None:
        self.corpus_config = self.recipe.config.corpus

    def recognize(self, clips: Sequence[np.ndarray]) -> list[list[Word]]:
        words: dict[int, list[Word]] = {}
        size = self.recipe.config.validation.batch_size
        for timed in (False, True):
            indices = [i for i, x in enumerate(clips) if timed == (len(x) > UNTIMED_SECONDS * RATE)]
            for batch in (indices[first : first + size] for first in range(0, len(indices), size)):
                for index, result in zip(
                    batch, self._decode([clips[i] for i in batch], timed), strict=True
                ):
                    words[index] = self._words(clips[index], result)
        return [words[index] for index in range(len(clips))]

    def _decode(self, clips: Sequence[np.ndarray], timed: bool) -> list[Decoded]:
        model, vocabulary, details = self.model, self.recipe.vocabulary, self.recipe.details
        features = log_mels(clips, self.recipe.config.model.mels).to(self.device)
        encoded = model.model.encoder(features).last_hidden_state
        languages = languages_of(model, encoded, vocabulary, details)
        prompts = [vocabulary.prompt(language, timed) for language in languages]
        return decode(model, encoded, prompts, [len(x) / RATE for x in clips], vocabulary, details)

    def _words(self, clip: np.ndarray, result: Decoded) -> list[Word]:
        vocabulary, seconds = self.recipe.vocabulary, len(clip) / RATE
        if result.is_cut_short and seconds > MIN_HALVED_SECONDS:  # as in scripts of many tokens
            halves = list(split_at_pauses([clip], RATE, seconds / 2, 0.75 * seconds))
            heard = zip(halves, self.recognize([half for _, half in halves]), strict=True)
            return [shifted(word, start) for (start, _), words in heard for word in words]
        pairs = zip(result.tokens, result.probabilities, strict=True)
        runs = [
            [*zip(*run, strict=True)]
            for _, run in itertools.groupby(pairs, lambda x: x[0] > vocabulary.end)
        ]
        words, start = list[Word](), 0.0
        for (tokens, probabilities), following in itertools.zip_longest(runs, runs[1:]):
            if tokens[0] > vocabulary.end:
                start = min(vocabulary.seconds(tokens[-1]), seconds)
                continue
            end = min(vocabulary.seconds(following[0][0]), seconds) if following else seconds
            words += spread_over(vocabulary.decode(tokens), start, end, mean(probabilities))
        # Two times at the end mean that the model stopped before a segment, to go on from there.
        ending = result.tokens[-2:]
        if words and len(ending) == 2 and min(ending) > vocabulary.end:
            done = vocabulary.seconds(ending[0])
            if MIN_REST_SECONDS <= done <= seconds - MIN_REST_SECONDS:
                (rest,) = self.recognize([clip[round(done * RATE) :]])
                words += [shifted(word, done) for word in rest]
        return words
