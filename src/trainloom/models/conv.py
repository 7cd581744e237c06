"""Convolutions over packed (frames, channels) sequences, with `nn.Conv1d`'s weight layout."""

import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.ops.depthwise import depthwise_conv
from trainloom.ops.packing import Packing


class Depthwise(nn.Conv1d):
    def __init__(self, channels: int, kernel_size: int, dilation: int = 1) -> None:
        super().__init__(
            channels, channels, kernel_size, dilation=dilation, groups=channels, bias=False
        )

    def forward(self, x: Tensor, packing: Packing) -> Tensor:  # type: ignore[override]
        return depthwise_conv(x, self.weight, packing, self.dilation[0])


class Pointwise(nn.Conv1d):
    """A 1x1 convolution, which on packed frames is one matrix product."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool = False) -> None:
        super().__init__(in_channels, out_channels, 1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.squeeze(2), self.bias)
