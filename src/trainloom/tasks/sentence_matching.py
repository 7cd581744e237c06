"""Locating each sentence of a text in a recogniser's output, by approximate string matching.

Each sentence is searched for separately, and the best chain of matches that keeps their order wins.
So a passage that only the text has, or only the recording, disturbs nothing around it.
"""

from collections.abc import Sequence

import numpy as np

from trainloom.ops.jit import compiled

MAX_MATCHES = 200  # for one sentence
OVERLAP = 3  # letters that two neighbours may both claim


def locate_sentences(sentences: Sequence[str], recognized: str) -> dict[int, tuple[int, int]]:
    """For the sentences that are found: index -> (start, end) in `recognized`."""
    letters = _code_points(recognized)
    # The best chain that ends at or before each position: its score, and its last link.
    best_score = np.zeros(len(recognized) + 1, np.int64)
    last_link = np.full(len(recognized) + 1, -1)
    links: list[tuple[int, int, int, int]] = []  # sentence, start, end, the link before
    for index, sentence in enumerate(sentences):
        matches = _find_matches(_code_points(sentence), letters)
        matches = matches[np.argsort(-matches[:, 2], kind="stable")[:MAX_MATCHES]].tolist()
        slack = min(OVERLAP, len(sentence) // 4)
        chains = [
            (int(best_score[start + slack]) + gain, start, end, int(last_link[start + slack]))
            for start, end, gain in matches
        ]
        for total, start, end, before in chains:
            if total > best_score[end]:
                beaten = slice(end, int(best_score.searchsorted(total)))
                best_score[beaten], last_link[beaten] = total, len(links)
                links.append((index, start, end, before))
    spans, link = {}, int(last_link[-1])
    while link >= 0:
        index, start, end, link = links[link]
        spans[index] = start, end
    return dict(reversed(spans.items()))


def _code_points(text: str) -> np.ndarray:
    return np.array(list(map(ord, text)), np.int32)


@compiled
def _find_matches(sentence: np.ndarray, recognized: np.ndarray) -> np.ndarray:
    """(matches, 3): start, end and gain, where the edit distance is under half the sentence."""
    # A cell holds the edit distance in its upper 32 bits, and the match's start in the lower.
    edit_cost = np.int64(1) << 32
    cells, previous = np.arange(len(recognized) + 1), np.empty(len(recognized) + 1, np.int64)
    for letter in sentence:
        cells, previous = previous, cells
        cells[0] = previous[0] + edit_cost
        for i in range(len(recognized)):
            cells[i + 1] = min(
                previous[i] + edit_cost * (recognized[i] != letter), previous[i + 1] + edit_cost
            )
        for i in range(len(recognized)):
            cells[i + 1] = min(cells[i + 1], cells[i] + edit_cost)
    matches, count = np.empty((len(recognized), 3), np.int64), 0
    for end in range(1, len(cells)):
        edits, start = cells[end] >> 32, cells[end] & (edit_cost - 1)
        is_minimum = edits <= cells[end - 1] >> 32 and (
            end == len(recognized) or edits < cells[end + 1] >> 32
        )
        if is_minimum and 2 * edits < len(sentence):
            matches[count, 0], matches[count, 1] = start, end
            matches[count, 2] = len(sentence) - 2 * edits
            count += 1
    return matches[:count]
