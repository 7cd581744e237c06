"""Turning a passage into an example: pairing it, framing it and masking it."""

import bisect
from typing import NamedTuple

import numpy as np

from trainloom.engine.data.examples import Split
from trainloom.recipes.bert.config import ObjectiveConfig
from trainloom.recipes.bert.passages import Passage
from trainloom.text.tokenizer import Subwords

CONTINUES, UNRELATED, UNPAIRED = 0, 1, -100  # next-sentence labels
_NONE = np.zeros(0, np.int64)


class TokenSequence(NamedTuple):
    tokens: np.ndarray
    second: int  # where the second segment begins
    label: int = UNPAIRED
    places: np.ndarray = _NONE  # to predict
    targets: np.ndarray = _NONE


def add_special_tokens(
    subwords: Subwords, *segments: np.ndarray, label: int = UNPAIRED
) -> TokenSequence:
    """[CLS] A [SEP], or [CLS] A [SEP] B [SEP]."""
    parts = (part for segment in segments for part in (segment, [subwords.ids["sep"]]))
    tokens = np.concatenate([[subwords.ids["cls"]], *parts], dtype=np.int64)
    return TokenSequence(tokens, len(segments[0]) + 2, label)


def single_sequence(subwords: Subwords, passage: Passage) -> TokenSequence:
    return add_special_tokens(subwords, passage.tokens[passage.start : passage.end])


def sentence_pair(
    subwords: Subwords,
    split: Split,
    index: int,
    room: int,
    rng: np.random.Generator,
    label: int | None = None,
) -> TokenSequence:
    """A, then with even odds what follows it or a like stretch of another document.

    Both kinds of B are made by one rule, so that lengths and truncation do not give the label away.
    """
    own: Passage = split[index]
    if (joint := _joint(own, rng)) is None:
        return single_sequence(subwords, own)
    # A document's last sentence can be a passage by itself. Then A is the sentence before it.
    start = own.start if joint > own.start else _before(own, joint - 1)
    a, source = own.tokens[start:joint], own
    label = int(rng.integers(2)) if label is None else label
    if label == UNRELATED and (other := _stranger(split, own, rng)):
        source, joint = other, _joint(other, rng) or other.start
    end = _before(source, min(joint + max(room - len(a), 0), source.document_end))
    if end <= joint:
        end = int(source.sentences[bisect.bisect_right(source.sentences, joint)])
    b = source.tokens[joint:end]
    kept = min(len(a), max(room - len(b), (room + 1) // 2))  # the longer loses, far from the joint
    label = CONTINUES if source is own else UNRELATED
    return add_special_tokens(subwords, a[len(a) - kept :], b[: room - kept], label=label)


def _before(passage: Passage, offset: int) -> int:
    """The last boundary of a sentence up to `offset`."""
    return int(passage.sentences[bisect.bisect_right(passage.sentences, offset) - 1])


def _joint(passage: Passage, rng: np.random.Generator) -> int | None:
    """A place where B can begin. None if the passage is a document of one sentence."""
    first = bisect.bisect_right(passage.sentences, passage.start)
    inside = passage.sentences[first : bisect.bisect_left(passage.sentences, passage.end)].tolist()
    if choices := inside + [passage.end] * (passage.end < passage.document_end):
        return choices[rng.integers(len(choices))]
    return passage.start if passage.start > passage.document_start else None


def _stranger(split: Split, own: Passage, rng: np.random.Generator) -> Passage | None:
    """If there are two documents, then the split's ends are not both in `own`'s."""
    tries = (split[index] for index in (*rng.integers(len(split), size=8), 0, len(split) - 1))
    return next((one for one in tries if one.document != own.document), None)


def mask_tokens(
    subwords: Subwords, row: TokenSequence, config: ObjectiveConfig, rng: np.random.Generator
) -> TokenSequence:
    """At least one token is chosen, unless all are special."""
    free = np.flatnonzero(~subwords.special[row.tokens])
    count = max(1, round(config.mask_rate * len(free)))
    if config.whole_words and len(free):
        begins = subwords.begins_word[row.tokens[free]] | (np.diff(free, prepend=-2) > 1)
        words = np.cumsum(begins) - 1
        order = rng.permutation(words[-1] + 1)
        sizes = np.bincount(words)[order]
        taken = order[: max(1, np.count_nonzero(sizes.cumsum() - sizes / 2 <= count))]
        places = free[np.isin(words, taken)]
    else:
        places = np.sort(rng.permutation(free)[:count])
    tokens, draws = row.tokens.copy(), rng.random(len(places))
    tokens[places[draws < config.hidden]] = subwords.ids["mask"]
    swapped = places[draws > 1 - config.replaced]
    tokens[swapped] = subwords.ordinary[rng.integers(len(subwords.ordinary), size=len(swapped))]
    return row._replace(tokens=tokens, places=places, targets=row.tokens[places])
