"""Ranking every candidate of a split for each anchor, by embeddings or by BM25."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from trainloom.recipes.shared.encoders.rows import Row
from trainloom.text.words import word_spans

BLOCK_ROWS = 256
K1, B = 1.2, 0.75  # BM25's constants, as in Lucene


class Ranking(NamedTuple):
    ranks: np.ndarray  # of each row's positive, from 1
    best: list[str]  # the candidate that comes first

    def metrics(self) -> dict[str, float]:
        recalls = {f"recall_at_{k}": float(np.mean(self.ranks <= k)) for k in (1, 10)}
        return recalls | {"mrr": float(np.mean(1 / self.ranks))}


def candidates_of(rows: Sequence[Row]) -> list[str]:
    """The distinct positives and hard negatives."""
    return list(dict.fromkeys(text for row in rows for text in row.texts[1:]))


def by_embeddings(rows: Sequence[Row], embeddings: Sequence[np.ndarray]) -> Ranking:
    """`embeddings` has one for each text of each row."""
    vectors = {
        text: vector
        for row, own in zip(rows, embeddings, strict=True)
        for text, vector in zip(row.texts[1:], own[1:], strict=True)
    }
    anchors, candidates = np.array([x[0] for x in embeddings]), np.array(list(vectors.values()))
    return _rank(rows, lambda block: anchors[block] @ candidates.T)


def by_bm25(rows: Sequence[Row]) -> Ranking:
    vectorizer = CountVectorizer(analyzer=_terms, dtype=np.float32)
    weights = vectorizer.fit_transform(candidates_of(rows))
    lengths, frequencies = np.ravel(weights.sum(1)), np.bincount(weights.indices)
    idf = np.log1p((len(lengths) - frequencies + 0.5) / (frequencies + 0.5))
    norms = np.repeat(K1 * (1 - B + B * lengths / lengths.mean()), np.diff(weights.indptr))
    weights.data *= idf[weights.indices] * (K1 + 1) / (weights.data + norms)
    anchors = vectorizer.transform(row.texts[0] for row in rows)
    return _rank(rows, lambda block: (anchors[block] @ weights.T).toarray())


def _terms(text: str) -> list[str]:
    words = [text[start:end].casefold() for start, end in word_spans(text)]
    return [word for word in words if word[0].isalnum()] or [text]


def _rank(rows: Sequence[Row], scores_of: Callable[[slice], np.ndarray]) -> Ranking:
    """An anchor's other positives do not count against a row. Ties do."""
    candidates = candidates_of(rows)
    numbers, matches = {text: number for number, text in enumerate(candidates)}, defaultdict(list)
    for row in rows:
        matches[row.texts[0]].append(numbers[row.texts[1]])
    ranks, best = [], []
    for start in range(0, len(rows), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        for row, scores in zip(rows[block], scores_of(block), strict=True):
            rivals = np.delete(scores, matches[row.texts[0]])
            ranks.append(1 + np.count_nonzero(~(rivals < scores[numbers[row.texts[1]]])))
            best.append(candidates[scores.argmax()])
    return Ranking(np.array(ranks), best)
