"""Several recognisers that train side by side, and whose probabilities are averaged.

With little data, longer training only teaches one model its words by heart. Members that start
apart and see other augmentations misspell new words differently, and outvote each other.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.recipes.asr.output import Output


class Ensemble(nn.Module):
    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, features: Tensor, lengths: np.ndarray | None) -> Output:
        outputs = [member(features, lengths) for member in self.members]
        each = torch.stack([output.logits.float().log_softmax(-1) for output in outputs])
        return Output(each.logsumexp(0) - math.log(len(outputs)), outputs[0].packing)


def in_members(paths: Iterable[str], members: int) -> list[str]:
    """A lone model's module paths, as those of an ensemble."""
    prefixes = [f"members.{at}." for at in range(members)] if members > 1 else [""]
    return [prefix + path for path in paths for prefix in prefixes]
