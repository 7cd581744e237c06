"""Turning a passage into an example: sentence pairing, special tokens and masking."""

import bisect
from typing import NamedTuple

import numpy as np

from trainloom.engine.data.examples import Split
from trainloom.recipes.bert.config import ObjectiveConfig
from trainloom.recipes.bert.passages import Passage
from trainloom.text.tokenizer import Subwords

CONTINUES, UNRELATED, UNPAIRED = 0, 1, -100  # next-sentence labels
_EMPTY = np.zeros(0, np.int64)


class TokenSequence(NamedTuple):
    tokens: np.ndarray
    second_start: int  # where the second segment begins
    label: int = UNPAIRED
    masked_positions: np.ndarray = _EMPTY  # the positions to predict
    targets: np.ndarray = _EMPTY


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
    max_tokens: int,
    rng: np.random.Generator,
    label: int | None = None,
) -> TokenSequence:
    """Segment A, then with equal probability its continuation or a span of another document.

    One rule makes B in both cases, so that lengths and truncation do not leak the label.
    """
    passage: Passage = split[index]
    if (boundary := _random_boundary(passage, rng)) is None:
        return single_sequence(subwords, passage)
    # A document's last sentence can be a passage by itself. Then A is the sentence before it.
    start = passage.start if boundary > passage.start else _boundary_before(passage, boundary - 1)
    a = passage.tokens[start:boundary]
    source = passage
    label = int(rng.integers(2)) if label is None else label
    if label == UNRELATED and (other := _unrelated_passage(split, passage, rng)):
        source, boundary = other, _random_boundary(other, rng) or other.start
    end = _boundary_before(source, min(boundary + max(max_tokens - len(a), 0), source.document_end))
    if end <= boundary:
        end = int(source.sentences[bisect.bisect_right(source.sentences, boundary)])
    b = source.tokens[boundary:end]
    # Truncate the longer segment, at the end that is far from the boundary.
    kept = min(len(a), max(max_tokens - len(b), (max_tokens + 1) // 2))
    label = CONTINUES if source is passage else UNRELATED
    return add_special_tokens(subwords, a[len(a) - kept :], b[: max_tokens - kept], label=label)


def _boundary_before(passage: Passage, offset: int) -> int:
    """The last sentence boundary at or before `offset`."""
    return int(passage.sentences[bisect.bisect_right(passage.sentences, offset) - 1])


def _random_boundary(passage: Passage, rng: np.random.Generator) -> int | None:
    """A random offset where B can begin. None if the passage is a document of one sentence."""
    first = bisect.bisect_right(passage.sentences, passage.start)
    choices = passage.sentences[first : bisect.bisect_left(passage.sentences, passage.end)].tolist()
    if passage.end < passage.document_end:
        choices.append(passage.end)
    if choices:
        return choices[rng.integers(len(choices))]
    return passage.start if passage.start > passage.document_start else None


def _unrelated_passage(split: Split, passage: Passage, rng: np.random.Generator) -> Passage | None:
    """A passage of another document, or None if the split has only one.

    Eight random tries are followed by the split's two ends, which differ if any documents do.
    """
    candidates = (split[index] for index in (*rng.integers(len(split), size=8), 0, len(split) - 1))
    return next(
        (candidate for candidate in candidates if candidate.document != passage.document), None
    )


def mask_tokens(
    subwords: Subwords, sequence: TokenSequence, config: ObjectiveConfig, rng: np.random.Generator
) -> TokenSequence:
    """At least one token is chosen, unless all are special."""
    maskable = np.flatnonzero(~subwords.special[sequence.tokens])
    count = max(1, round(config.mask_rate * len(maskable)))
    if config.whole_words and len(maskable):
        begins = subwords.begins_word[sequence.tokens[maskable]] | (
            np.diff(maskable, prepend=-2) > 1
        )
        words = np.cumsum(begins) - 1
        order = rng.permutation(words[-1] + 1)
        sizes = np.bincount(words)[order]
        masked_words = order[: max(1, np.count_nonzero(sizes.cumsum() - sizes / 2 <= count))]
        positions = maskable[np.isin(words, masked_words)]
    else:
        positions = np.sort(rng.permutation(maskable)[:count])
    tokens = sequence.tokens.copy()
    draws = rng.random(len(positions))
    tokens[positions[draws < config.hidden]] = subwords.ids["mask"]
    randomized = positions[draws > 1 - config.replaced]
    tokens[randomized] = subwords.ordinary[
        rng.integers(len(subwords.ordinary), size=len(randomized))
    ]
    return sequence._replace(
        tokens=tokens, masked_positions=positions, targets=sequence.tokens[positions]
    )
