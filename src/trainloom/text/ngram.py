"""Back-off n-gram models as flat arrays, and their estimation by modified Kneser-Ney."""

import array
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SPECIALS = ("<unk>", "<s>", "</s>")
UNKNOWN, START, END = range(3)
_DEFAULT_DISCOUNTS = np.array([0, 0.5, 1, 1.5])  # when there are too few counts to estimate them


class Level(NamedTuple):
    """The n-grams of one order, sorted by context and word. Probabilities are natural logs."""

    context: np.ndarray  # the node of all but the last word
    word: np.ndarray
    probability: np.ndarray  # NaN for one that is only there as a context
    backoff: np.ndarray


class Tree(NamedTuple):
    """Node 0 is the empty context, and node 1 + w the unigram of word w."""

    children: np.ndarray  # those of node n are children[n] up to children[n + 1]
    word: np.ndarray
    probability: np.ndarray
    backoff: np.ndarray
    suffix: np.ndarray  # the longest n-gram that is this one without some first words


@dataclass(frozen=True)
class NGrams:
    words: list[str]  # `SPECIALS` first
    levels: list[Level]

    def tree(self) -> Tree:
        root = Level(np.array([-1]), np.array([0]), np.zeros(1), np.zeros(1))
        context, word, probability, backoff = map(
            np.concatenate, zip(root, *self.levels, strict=True)
        )
        keys = context * len(self.words) + word
        suffix = np.zeros(len(word), np.int32)
        ends = np.cumsum([1, *(len(level.word) for level in self.levels)])
        for first, end in itertools.pairwise(ends[1:]):
            nodes = np.arange(first, end)
            shorter, backoff_sum = suffix[context[nodes]], backoff[context[nodes]]
            while len(nodes):  # at the latest, the unigram is found
                query = shorter.astype(np.int64) * len(self.words) + word[nodes]
                indices = keys.searchsorted(query)
                matched = keys[indices] == query
                suffix[nodes[matched]] = indices[matched]
                context_only = matched & np.isnan(probability[nodes])
                probability[nodes[context_only]] = (
                    backoff_sum[context_only] + probability[indices[context_only]]
                )
                nodes, backoff_sum = nodes[~matched], (backoff_sum + backoff[shorter])[~matched]
                shorter = suffix[shorter[~matched]]
        children = context.searchsorted(np.arange(len(word) + 1)).astype(np.int32)
        arrays_32bit = (
            word.astype(np.int32),
            probability.astype(np.float32),
            backoff.astype(np.float32),
        )
        return Tree(children, *arrays_32bit, suffix)


def estimate(sentences: Iterable[Sequence[str]], order: int) -> NGrams:
    """Interpolated modified Kneser-Ney (Chen and Goodman, 1998), of at least one sentence.

    The mass that unigram discounting frees goes to <unk>, which stands for all unseen words.
    """
    ids = {word: index for index, word in enumerate(SPECIALS)}
    stream = array.array("q")
    for sentence in sentences:
        stream.extend(
            [START, *(ids.setdefault(w, len(ids)) for w in sentence if w not in SPECIALS)]
        )
        stream.append(END)
    counted = _count(np.array(stream), len(ids), order)

    levels: list[Level] = []
    first = 0  # the number of the previous order's first node
    for n, grams in enumerate(counted):
        counts = grams.count
        if n + 1 < len(counted):  # continuation counts, except where no word can precede
            continuations = np.bincount(counted[n + 1].suffix, minlength=len(counts))
            counts = np.where(continuations > 0, continuations, counts)
        if n == 0:
            counts[START] = 0
        contexts = len(counted[n - 1].word) if n else 1
        discounts = _discounts(counts)[np.minimum(counts, 3)]
        totals = np.bincount(grams.context, counts, contexts)
        freed = np.bincount(grams.context, discounts, contexts) / np.maximum(totals, 1)
        probs = (counts - discounts) / totals[grams.context]
        if n == 0:
            probs[UNKNOWN], probs[START] = freed[0], 1e-99
        else:
            probs += freed[grams.context] * np.exp(levels[-1].probability[grams.suffix])
            levels[-1].backoff[:] = np.log(np.where(totals > 0, freed, 1))
        levels.append(Level(first + grams.context, grams.word, np.log(probs), np.zeros(len(probs))))
        first += contexts
    return NGrams(list(ids), levels)


class _Counted(NamedTuple):
    context: np.ndarray  # this and `suffix` are indices into the n-grams of one order less
    suffix: np.ndarray
    word: np.ndarray
    count: np.ndarray  # type: ignore[assignment]


def _count(stream: np.ndarray, vocab_size: int, order: int) -> list[_Counted]:
    zeros = np.zeros(vocab_size, np.int64)
    counted = [
        _Counted(zeros, zeros, np.arange(vocab_size), np.bincount(stream, minlength=vocab_size))
    ]
    ending_at = stream  # the n-gram that ends at each position, or -1 too near a sentence's start
    for _ in range(1, order):
        positions = 1 + np.flatnonzero((ending_at[:-1] >= 0) & (stream[1:] != START))
        if not len(positions):
            break
        keys = ending_at[positions - 1] * vocab_size + stream[positions]
        keys, first_index, inverse, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        counted.append(
            _Counted(
                keys // vocab_size, ending_at[positions[first_index]], keys % vocab_size, counts
            )
        )
        ending_at = np.full(len(stream), -1)
        ending_at[positions] = inverse
    return counted


def _discounts(counts: np.ndarray) -> np.ndarray:
    """The discounts for counts of 0, 1, 2, and 3 or more."""
    n = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    k = np.arange(1, 4)
    if not n.all():
        return _DEFAULT_DISCOUNTS
    discounts = k - (k + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:3]
    return np.append(0, discounts) if (discounts > 0).all() else _DEFAULT_DISCOUNTS
