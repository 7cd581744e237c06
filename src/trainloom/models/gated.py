"""The gated convolution block, on packed (frames, channels) sequences."""

import torch
from torch import Tensor, nn

from trainloom.models.linear import NormedLinear
from trainloom.ops.dropout import add_with_dropout
from trainloom.ops.gate import conv_gate
from trainloom.ops.packing import Packing


class GatedBlock(nn.Module):
    def __init__(self, width: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self.dropout = float(dropout)
        self.up = NormedLinear(width, 2 * width, bias=False)
        self.taps = nn.Parameter(torch.randn(width, 1, kernel_size) * 0.5 / kernel_size**0.5)
        self.bias = nn.Parameter(torch.zeros(2 * width))
        self.down = nn.Linear(width, width, bias=False)
        # The block starts as the identity, and its kernels with extra weight on the centre tap.
        nn.init.zeros_(self.down.weight)
        self.taps.data[..., kernel_size // 2] += 0.5

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        gated = conv_gate(self.up(x), self.taps, self.bias.view(2, -1), packing)
        return add_with_dropout(x, self.down(gated), self.dropout if self.training else 0)


class Stack(nn.Module):
    """Gated blocks, then a head that starts at zero."""

    def __init__(
        self, width: int, depth: int, kernel_size: int, dropout: float, outputs: int
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(GatedBlock(width, kernel_size, dropout) for _ in range(depth))
        self.head = NormedLinear(width, outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """The last hidden state, and the head's output."""
        x, rounded = packing.rounded_up(inputs.float())
        for block in self.blocks:
            x = block(x, rounded)
        return x[: inputs.shape[0]], self.head(x)[: inputs.shape[0]].float()
