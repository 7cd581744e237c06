"""What every recogniser returns."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from trainloom.ops.packing import Packing


class Output(NamedTuple):
    logits: Tensor  # packed (output frames, classes)
    packing: Packing
    draft: Tensor | None = None  # intermediate logits, which get a CTC loss too

    def probabilities(self) -> list[np.ndarray]:
        """Each clip's (frames, classes), on the host."""
        packed = self.logits.float().softmax(-1).cpu().numpy()
        return np.split(packed, self.packing.offsets[1:-1])
