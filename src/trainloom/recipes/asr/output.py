"""What every recogniser returns."""

from typing import NamedTuple

from torch import Tensor

from trainloom.ops.packing import Packing


class Output(NamedTuple):
    logits: Tensor  # packed (outputs, classes)
    packing: Packing
    draft: Tensor | None = None  # logits from an inner layer, which training scores too
