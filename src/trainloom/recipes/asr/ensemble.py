"""An ensemble of recognisers that train side by side, and whose probabilities are averaged.

With little data, longer training only makes one model memorise its words. Members with different
initialisations and augmentations misspell new words differently, so averaging corrects them.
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
        log_probs = torch.stack([output.logits.float().log_softmax(-1) for output in outputs])
        return Output(log_probs.logsumexp(0) - math.log(len(outputs)), outputs[0].packing)


def member_paths(paths: Iterable[str], num_members: int) -> list[str]:
    """Maps a single model's module paths to those of every member of an ensemble."""
    prefixes = [f"members.{index}." for index in range(num_members)] if num_members > 1 else [""]
    return [prefix + path for path in paths for prefix in prefixes]
