"""Back-off n-gram models as flat arrays, and their estimation by modified Kneser-Ney."""

import array
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SPECIALS = ("<unk>", "<s>", "</s>")
UNKNOWN, START, END = range(3)
_USUAL_DISCOUNTS = np.array([0, 0.5, 1, 1.5])  # for when the counts are too few to tell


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
        keys, suffix = context * len(self.words) + word, np.zeros(len(word), np.int32)
        ends = np.cumsum([1, *(len(level.word) for level in self.levels)])
        for first, end in itertools.pairwise(ends[1:]):
            nodes = np.arange(first, end)
            shorter, paid = suffix[context[nodes]], backoff[context[nodes]]
            while len(nodes):  # at the latest, the unigram is found
                wanted = shorter.astype(np.int64) * len(self.words) + word[nodes]
                places = keys.searchsorted(wanted)
                found = keys[places] == wanted
                suffix[nodes[found]] = places[found]
                absent = found & np.isnan(probability[nodes])
                probability[nodes[absent]] = paid[absent] + probability[places[absent]]
                nodes, paid = nodes[~found], (paid + backoff[shorter])[~found]
                shorter = suffix[shorter[~found]]
        children = context.searchsorted(np.arange(len(word) + 1)).astype(np.int32)
        narrow = word.astype(np.int32), probability.astype(np.float32), backoff.astype(np.float32)
        return Tree(children, *narrow, suffix)


def estimate(sentences: Iterable[Sequence[str]], order: int) -> NGrams:
    """Interpolated modified Kneser-Ney (Chen and Goodman, 1998), of at least one sentence.

    All that the unigrams' discounts free goes to <unk>, which so stands for every new word at once.
    """
    ids, stream = {word: at for at, word in enumerate(SPECIALS)}, array.array("q")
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
        if n + 1 < len(counted):  # how many words precede it, where any can
            preceded = np.bincount(counted[n + 1].suffix, minlength=len(counts))
            counts = np.where(preceded > 0, preceded, counts)
        if n == 0:
            counts[START] = 0
        contexts = len(counted[n - 1].word) if n else 1
        taken = _discounts(counts)[np.minimum(counts, 3)]
        totals = np.bincount(grams.context, counts, contexts)
        freed = np.bincount(grams.context, taken, contexts) / np.maximum(totals, 1)
        share = (counts - taken) / totals[grams.context]
        if n == 0:
            share[UNKNOWN], share[START] = freed[0], 1e-99
        else:
            share += freed[grams.context] * np.exp(levels[-1].probability[grams.suffix])
            levels[-1].backoff[:] = np.log(np.where(totals > 0, freed, 1))
        levels.append(Level(first + grams.context, grams.word, np.log(share), np.zeros(len(share))))
        first += contexts
    return NGrams(list(ids), levels)


class _Counted(NamedTuple):
    context: np.ndarray  # these two are places among the n-grams of one order less
    suffix: np.ndarray
    word: np.ndarray
    count: np.ndarray  # type: ignore[assignment]


def _count(stream: np.ndarray, words: int, order: int) -> list[_Counted]:
    nothing = np.zeros(words, np.int64)
    counted = [_Counted(nothing, nothing, np.arange(words), np.bincount(stream, minlength=words))]
    ending_at = stream  # the n-gram that ends at each place, or -1 too near a sentence's start
    for _ in range(1, order):
        places = 1 + np.flatnonzero((ending_at[:-1] >= 0) & (stream[1:] != START))
        if not len(places):
            break
        keys = ending_at[places - 1] * words + stream[places]
        keys, one, which, counts = np.unique(keys, True, True, True)
        counted.append(_Counted(keys // words, ending_at[places[one]], keys % words, counts))
        ending_at = np.full(len(stream), -1)
        ending_at[places] = which
    return counted


def _discounts(counts: np.ndarray) -> np.ndarray:
    """What is taken from a count of 0, 1, 2, and 3 or more."""
    n, k = np.bincount(np.minimum(counts, 5), minlength=6)[1:5], np.arange(1, 4)
    if not n.all():
        return _USUAL_DISCOUNTS
    discounts = k - (k + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:3]
    return np.append(0, discounts) if (discounts > 0).all() else _USUAL_DISCOUNTS
