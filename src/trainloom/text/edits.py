"""Word and character errors. Spaces count as characters."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

UNITS: dict[str, Callable[[str], Sequence[str]]] = {"wer": str.split, "cer": str}


def edits_and_lengths(pairs: Iterable[Sequence[str]], metric: str) -> np.ndarray:
    """(2, pairs), for pairs of a reference and a prediction."""
    split = (tuple(map(UNITS[metric], pair)) for pair in pairs)
    return np.array([(Levenshtein.distance(said, heard), len(said)) for said, heard in split]).T
