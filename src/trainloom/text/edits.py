"""Word and character errors. Spaces count as characters."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

UNITS: dict[str, Callable[[str], Sequence[str]]] = {"wer": str.split, "cer": str}


def edits_and_lengths(pairs: Iterable[Sequence[str]], metric: str) -> np.ndarray:
    """(2, pairs): edit distances and reference lengths of (reference, prediction) pairs."""
    tokenized = (tuple(map(UNITS[metric], pair)) for pair in pairs)
    return np.array([(Levenshtein.distance(ref, hyp), len(ref)) for ref, hyp in tokenized]).T
