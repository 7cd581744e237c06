"""Convolutions over packed (frames, channels) sequences, and over clips of any length."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.ops.depthwise import depthwise_conv
from trainloom.ops.packing import Packing, padding_rows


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


def round_conv_lengths(module: nn.Module) -> None:
    """Make its convolutions meet few shapes, since cuDNN and oneDNN plan anew for each."""
    for conv in module.modules():
        if not isinstance(conv, nn.Conv1d | nn.Conv2d):
            continue
        if conv.padding_mode == "zeros" and not isinstance(conv.padding, str):
            conv.forward = functools.partial(_on_rounded_length, conv)  # type: ignore[method-assign]


def _on_rounded_length(conv: nn.Conv1d | nn.Conv2d, x: Tensor) -> Tensor:
    """Zeros after the end are what the convolution would pad with, or reach no output kept."""
    forward = functools.partial(type(conv).forward, conv)  # type: ignore[arg-type]
    if torch.jit.is_tracing() or torch.compiler.is_compiling():  # type: ignore[attr-defined]
        return forward(x)
    span = conv.dilation[-1] * (conv.kernel_size[-1] - 1) + 1
    length = (x.shape[-1] + 2 * int(conv.padding[-1]) - span) // conv.stride[-1] + 1
    return forward(F.pad(x, (0, padding_rows(x.shape[-1]))))[..., : max(length, 0)]
