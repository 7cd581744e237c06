"""Greedy and beam search decoding of CTC outputs, and forced alignment."""

from collections.abc import Collection
from typing import Annotated

import msgspec
import numpy as np

from trainloom.engine.data.assets import Assets, from_asset
from trainloom.engine.reporter import Reporter
from trainloom.ops.jit import compiled
from trainloom.recipes.asr import beam
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.language_model import load_scorer, make_scorer
from trainloom.recipes.asr.sections import OWN_LM
from trainloom.text.alphabet import BLANK, Alphabet
from trainloom.text.ngram import SPECIALS, estimate

TUNED_WEIGHTS = "decoding.json"  # an asset
DEFAULT_BEAM_WIDTH = 100
MAX_LABELS = 40  # tried at one frame
LABEL_FLOOR, PREFIX_FLOOR = np.exp(-7), np.exp(-10)  # as fractions of the best
_Weight = Annotated[float, msgspec.Meta(ge=-20, le=20)]


class DecodingWeights(msgspec.Struct, frozen=True):
    """The `decode` settings of these names, for a model that has not tuned them."""

    lm_weight: _Weight = 0.75
    prior_share: _Weight = 0.6
    word_bonus: _Weight = 0.0
    blank_penalty: _Weight = 1.0


GREEDY = DecodingWeights(0.0, 0.0, 0.0, 0.0)  # the language model has no say


class Decoder:
    def __init__(
        self, config: AsrConfig, alphabet: Alphabet, assets: Assets, reporter: Reporter
    ) -> None:
        options = config.decode
        self._scorer, words = load_scorer(config, alphabet, assets, reporter)
        self.known_words: Collection[str] = words
        self._beam_width = options.beam or DEFAULT_BEAM_WIDTH
        self._always_searches = bool(options.beam or options.lm_weight is not None)
        weights = DecodingWeights()
        if options.lm == OWN_LM and TUNED_WEIGHTS in assets:
            tuned = from_asset(assets, TUNED_WEIGHTS, DecodingWeights)
            # A language model that did not help may do so with more text, or other weights.
            if tuned != GREEDY or not (options.add_text or options.lm_weight):
                weights = tuned
        given = {name: getattr(options, name) for name in DecodingWeights.__struct_fields__}
        given = {name: value for name, value in given.items() if value is not None}
        self.weights = msgspec.structs.replace(weights, **given) if self._scorer else GREEDY
        if self._scorer is None and options.beam:  # a dummy language model, at zero weight
            self._scorer = make_scorer(estimate([["a"]], 1), {"a": len(SPECIALS)}, alphabet)

    @property
    def is_greedy(self) -> bool:
        return self._scorer is None or (self.weights == GREEDY and not self._always_searches)

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """The labels for one clip's (frames, classes) probabilities."""
        if self.is_greedy or not np.isfinite(probabilities).all():
            return greedy(probabilities)
        tuned, scaled = self.weights, probabilities.copy()
        scaled[:, BLANK] *= np.float32(np.exp(-tuned.blank_penalty))
        weights = beam.Weights(
            tuned.lm_weight, tuned.lm_weight * tuned.prior_share, tuned.word_bonus
        )
        limits = self._beam_width, MAX_LABELS, LABEL_FLOOR, PREFIX_FLOOR
        return beam.search(scaled, self._scorer, weights, *limits)


def greedy(probabilities: np.ndarray) -> np.ndarray:
    """The likeliest class of each frame, with repeats merged and then blanks removed."""
    best = probabilities.argmax(-1)
    return best[(np.diff(best, prepend=BLANK) != 0) & (best != BLANK)]


def confidence(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The mean probability of the labels, each at its first frame. Zero if there are none."""
    if not len(labels):
        return 0.0
    return float(probabilities[align(probabilities, labels)[:, 0], labels].mean())


@compiled
def align(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Viterbi forced alignment. Returns (labels, 2): each label's start and exclusive end frame."""
    states = np.full(2 * len(labels) + 1, BLANK)
    states[1::2] = labels
    scores = np.full(len(states), -np.inf)
    moves = np.zeros((len(probabilities), len(states)), np.int8)
    scores[0] = 0
    for t in range(len(probabilities)):
        for s in range(len(states) - 1, -1, -1):
            max_move = 2 if s > 1 and states[s] != states[s - 2] else 1  # 2 skips a blank
            for move in range(1, min(s, max_move) + 1):
                if scores[s - move] > scores[s - moves[t, s]]:
                    moves[t, s] = move
            scores[s] = scores[s - moves[t, s]] + np.log(probabilities[t, states[s]] + 1e-30)
    spans, s = np.zeros((len(labels), 2), np.int64), len(states) - 1
    if s and scores[s - 1] > scores[s]:
        s -= 1
    for t in range(len(probabilities) - 1, -1, -1):
        if s % 2:
            spans[s // 2, 0], spans[s // 2, 1] = t, max(spans[s // 2, 1], t + 1)
        s -= moves[t, s]
    return spans
