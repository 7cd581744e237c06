"""Linear layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.ops.norm import rms_norm


class NormedLinear(nn.Linear):
    """RMS norm, then a linear map. The gain scales the weights, sparing a pass over the frames."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.gain = nn.Parameter(torch.ones(inputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(rms_norm(x), self.weight * self.gain, self.bias)
