"""Finding where each sentence of a text is, in the letters that a recogniser has heard.

Each sentence is sought on its own, and the best chain of finds that keeps their order wins. So a
passage that only the text has, or only the recording, disturbs nothing around it.
"""

from collections.abc import Sequence

import numpy as np

from trainloom.ops.jit import compiled

MOST_FINDS = 200  # for one sentence
OVERLAP = 3  # letters that two neighbours may both claim


def locate(sentences: Sequence[str], heard: str) -> dict[int, tuple[int, int]]:
    """For the sentences that are found: their index, and their start and end in `heard`."""
    letters = _codes(heard)
    # The best chain that ends by each place: its worth, and its last link.
    worth, last = np.zeros(len(heard) + 1, np.int64), np.full(len(heard) + 1, -1)
    links: list[tuple[int, int, int, int]] = []  # sentence, start, end, the link before
    for index, sentence in enumerate(sentences):
        finds = _finds(_codes(sentence), letters)
        finds = finds[np.argsort(-finds[:, 2], kind="stable")[:MOST_FINDS]].tolist()
        slack = min(OVERLAP, len(sentence) // 4)
        chains = [
            (int(worth[s + slack]) + gain, s, e, int(last[s + slack])) for s, e, gain in finds
        ]
        for total, start, end, before in chains:
            if total > worth[end]:
                beaten = slice(end, int(worth.searchsorted(total)))
                worth[beaten], last[beaten] = total, len(links)
                links.append((index, start, end, before))
    found, link = {}, int(last[-1])
    while link >= 0:
        index, start, end, link = links[link]
        found[index] = start, end
    return dict(reversed(found.items()))


def _codes(text: str) -> np.ndarray:
    return np.array(list(map(ord, text)), np.int32)


@compiled
def _finds(sentence: np.ndarray, heard: np.ndarray) -> np.ndarray:
    """Rows of start, end and gain, wherever under half of the sentence needs editing."""
    # A cell holds the edits in its upper half, and where the match starts in its lower one.
    one = np.int64(1) << 32
    cells, above = np.arange(len(heard) + 1), np.empty(len(heard) + 1, np.int64)
    for letter in sentence:
        cells, above = above, cells
        cells[0] = above[0] + one
        for at in range(len(heard)):
            cells[at + 1] = min(above[at] + one * (heard[at] != letter), above[at + 1] + one)
        for at in range(len(heard)):
            cells[at + 1] = min(cells[at + 1], cells[at] + one)
    finds, count = np.empty((len(heard), 3), np.int64), 0
    for end in range(1, len(cells)):
        edits, start = cells[end] >> 32, cells[end] & (one - 1)
        lowest = edits <= cells[end - 1] >> 32 and (
            end == len(heard) or edits < cells[end + 1] >> 32
        )
        if lowest and 2 * edits < len(sentence):
            finds[count, 0], finds[count, 1], finds[count, 2] = (
                start,
                end,
                len(sentence) - 2 * edits,
            )
            count += 1
    return finds[:count]
