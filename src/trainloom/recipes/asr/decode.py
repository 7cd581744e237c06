"""From a recogniser's outputs to text."""

import numpy as np
from torch import Tensor

from trainloom.ops.packing import Packing
from trainloom.text.alphabet import Alphabet


def greedy_decode(logits: Tensor, packing: Packing, alphabet: Alphabet) -> list[str]:
    """The likeliest class of each frame, with repeats merged and then blanks removed."""
    texts = []
    for best in np.split(logits.argmax(-1).cpu().numpy(), packing.offsets[1:-1]):
        merged = best[np.diff(best, prepend=0) != 0]
        texts.append(" ".join(alphabet.decode(merged.tolist()).split()))
    return texts
