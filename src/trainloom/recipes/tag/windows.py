"""A text of any length as overlapping windows, with the token that stands for each word."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from trainloom.recipes.shared.encoders.items import BATCH_ROWS, Item, with_special_tokens
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.text.tokenizer import Subwords

OVERLAP = 0.25  # of a window


def windowed_items(
    rows: Sequence[Row], subwords: Subwords, max_tokens: int, training: bool
) -> Iterator[Item]:
    """In training each window is an item. Otherwise an item is a whole text."""
    for start in range(0, len(rows), BATCH_ROWS):
        batch = rows[start : start + BATCH_ROWS]
        encodings = subwords.tokenizer.encode_batch([row.texts[0] for row in batch], False, False)
        for row, encoding in zip(batch, encodings, strict=True):
            windows = _windows(row, encoding.ids, encoding.offsets, subwords, max_tokens - 2)
            if training:
                yield from windows
                continue
            starts = np.cumsum([0, *(len(window.sequences[0]) for window in windows)])
            word_tokens = [
                np.where(window.word_tokens < 0, -1, window.word_tokens + offset)
                for window, offset in zip(windows, starts, strict=False)
            ]
            sequences = [window.sequences[0] for window in windows]
            yield Item(row, sequences, word_tokens=np.concatenate(word_tokens))


def _windows(
    row: Row, ids: list[int], offsets: list[tuple[int, int]], subwords: Subwords, size: int
) -> list[Item]:
    """Each word belongs to the window in which it has the most context."""
    token_spans, words = np.reshape(offsets, (-1, 2)), np.reshape(row.words, (-1, 2))
    first_tokens = np.maximum.accumulate(token_spans[:, 1]).searchsorted(words[:, 0], side="right")
    is_own = np.append(token_spans[:, 0], len(row.texts[0]))[first_tokens] < words[:, 1]
    owners = np.flatnonzero(is_own)
    is_own[owners[1:]] = np.diff(first_tokens[owners]) > 0

    last_start = max(len(ids) - size, 0)
    starts = [*range(0, last_start, size - int(OVERLAP * size)), last_start]
    middles = [(a + size + b) // 2 for a, b in itertools.pairwise(starts)]
    bounds = itertools.pairwise([0, *first_tokens.searchsorted(middles), len(words)])
    return [
        Item(
            row._replace(labels=row.labels[a:b], words=row.words[a:b]),
            [with_special_tokens(ids[start : start + size], subwords)],
            word_tokens=np.where(is_own[a:b], first_tokens[a:b] - start + 1, -1),
        )
        for start, (a, b) in zip(starts, bounds, strict=True)
    ]
