"""What every recogniser returns."""

from typing import NamedTuple

from torch import Tensor

from trainloom.ops.packing import Packing


class Output(NamedTuple):
    logits: Tensor  # packed (output frames, classes)
    packing: Packing
    draft: Tensor | None = None  # intermediate logits, which get a CTC loss too
