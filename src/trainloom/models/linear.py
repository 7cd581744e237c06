"""Linear layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.ops.norm import rms_norm


class NormedLinear(nn.Linear):
    """RMSNorm, then a linear layer. Folding the gain into the weights saves a pass over `x`."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(in_features, out_features, bias)
        self.gain = nn.Parameter(torch.ones(in_features))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(rms_norm(x), self.weight * self.gain, self.bias)
