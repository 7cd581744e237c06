"""How text and audio share one sequence. Both layouts are cues of text, each followed by audio.

The model predicts the audio after a cue, then the end token, which asks for the next cue.
`prefix` has one cue: the whole text. `aligned` has one for each symbol, as in ELLA-V (Song et al.,
2024), and the cue shows the symbols ahead of it, so the model need not recall a distant text.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainloom.ops.cross_entropy import IGNORE_INDEX
from trainloom.recipes.rwkv_tts.config import LOOKAHEAD
from trainloom.recipes.rwkv_tts.vocabulary import BEGIN, END, Vocabulary, ahead, speaker_symbol


class Item(NamedTuple):
    ids: np.ndarray
    targets: np.ndarray  # one for each id, or IGNORE_INDEX


class TextIds:
    """Unknown symbols and speakers are dropped."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._rows = {symbol: row for row, symbol in enumerate(vocabulary.symbols)}
        self._first_id = vocabulary.codebook + 1

    def states(self, symbols: str) -> np.ndarray:
        """The aligner's symbols. The two marks stand for the silence at the ends."""
        return np.array([self._rows[symbol] for symbol in self._marked(symbols)])

    def prefix(self, symbols: str, speaker: str | None) -> list[np.ndarray]:
        return [self._ids([speaker_symbol(speaker or ""), *self._marked(symbols)])]

    def aligned(self, symbols: str, speaker: str | None) -> list[np.ndarray]:
        marked = self._marked(symbols)
        padded = marked + [END] * max(LOOKAHEAD)
        cues = [[ahead(padded[i + n], n) for n in LOOKAHEAD] for i in range(len(marked))]
        cues[0].insert(0, speaker_symbol(speaker or ""))
        return list(map(self._ids, cues))

    def _marked(self, symbols: str) -> list[str]:
        return [BEGIN, *(symbol for symbol in symbols if symbol in self._rows), END]

    def _ids(self, symbols: Sequence[str]) -> np.ndarray:
        return np.array([self._rows[x] + self._first_id for x in symbols if x in self._rows])


def interleave(cues: Sequence[np.ndarray], spans: Sequence[np.ndarray], end: int) -> Item:
    """`spans` holds each cue's audio tokens."""
    ids = np.concatenate([part for pair in zip(cues, spans, strict=True) for part in pair])
    targets = np.append(ids[1:], end)
    targets[targets > end] = IGNORE_INDEX
    sizes = [len(cue) + len(span) for cue, span in zip(cues, spans, strict=True)]
    targets[np.cumsum(sizes) - 1] = end
    return Item(ids, targets)
