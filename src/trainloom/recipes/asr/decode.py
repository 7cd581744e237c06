"""Greedy and beam search decoding of CTC outputs, and forced alignment."""

import numpy as np

from trainloom.engine.reporter import Reporter
from trainloom.ops.jit import compiled
from trainloom.recipes.asr import beam
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.language_model import load_scorer, make_scorer
from trainloom.text.alphabet import BLANK, Alphabet
from trainloom.text.ngram import SPECIALS, estimate

DEFAULT_BEAM_WIDTH = 100
MAX_LABELS = 40  # tried at one frame
LABEL_FLOOR, PREFIX_FLOOR = np.exp(-7), np.exp(-10)  # as fractions of the best


class Decoder:
    def __init__(self, config: AsrConfig, alphabet: Alphabet, reporter: Reporter) -> None:
        options = config.decode
        self._scorer = load_scorer(config, alphabet, reporter)
        self._beam_width = options.beam or DEFAULT_BEAM_WIDTH
        self._weights = beam.Weights(
            options.lm_weight, options.lm_weight * options.prior_share, options.word_bonus
        )
        self._scales = np.ones(len(alphabet), np.float32)
        self._scales[BLANK] = np.exp(-options.blank_penalty) if self._scorer else 1
        if self._scorer is None and options.beam:  # a dummy language model, at zero weight
            self._scorer = make_scorer(estimate([["a"]], 1), {"a": len(SPECIALS)}, alphabet)
            self._weights = beam.Weights(0.0, 0.0, 0.0)

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """The labels for one clip's (frames, classes) probabilities."""
        if self._scorer is None or not np.isfinite(probabilities).all():
            return greedy(probabilities)
        limits = self._beam_width, MAX_LABELS, LABEL_FLOOR, PREFIX_FLOOR
        return beam.search(probabilities * self._scales, self._scorer, self._weights, *limits)


def greedy(probabilities: np.ndarray) -> np.ndarray:
    """The likeliest class of each frame, with repeats merged and then blanks removed."""
    best = probabilities.argmax(-1)
    return best[(np.diff(best, prepend=BLANK) != 0) & (best != BLANK)]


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
