"""Rows as tokens."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trainloom.engine.data.examples import Examples
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.text.tokenizer import Subwords

MAX_CHARACTERS_PER_TOKEN = 100  # what lies further into a text is not tokenized
BATCH_ROWS = 1000


class Item(NamedTuple):
    row: Row
    sequences: list[np.ndarray]  # one for each text, or for each window of a long one
    truncated: bool = False
    # For each word, its first token among the sequences end to end, or -1 if it has none.
    word_tokens: np.ndarray = np.zeros(0, np.int64)


class Items(Examples):
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.lengths = np.array([sum(map(len, item.sequences)) for item in items], np.float32)
        self.digests = self.groups = np.zeros(len(items), np.uint64)  # only rows are compared

    def __getitem__(self, index: int) -> Item:
        return self.items[index]

    def name(self, index: int) -> str:
        return self.items[index].row.where


def with_special_tokens(ids: Sequence[int], subwords: Subwords) -> np.ndarray:
    return np.array([subwords.ids["cls"], *ids, subwords.ids["sep"]], np.int32)


def truncated_items(rows: Sequence[Row], subwords: Subwords, max_tokens: int) -> Iterator[Item]:
    room, max_characters = max_tokens - 2, MAX_CHARACTERS_PER_TOKEN * max_tokens
    for start in range(0, len(rows), BATCH_ROWS):
        batch = rows[start : start + BATCH_ROWS]
        encoded = iter(subwords.encode([x[:max_characters] for row in batch for x in row.texts]))
        for row in batch:
            id_lists = [next(encoded) for _ in row.texts]
            truncated = max(map(len, id_lists)) > room or max(map(len, row.texts)) > max_characters
            sequences = [with_special_tokens(ids[:room], subwords) for ids in id_lists]
            yield Item(row, sequences, truncated)
