"""Linear layers that can be adapted at low rank, and held in a narrower type than their input."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """In the weight's type, unless autocast chooses one."""
    if x.dtype != weight.dtype and not torch.is_autocast_enabled(x.device.type):
        x = x.to(weight.dtype)
    return F.linear(x, weight, bias)


class Lora(nn.Module):
    """Adds `up @ down` to a matrix, unscaled, as where alpha equals the rank."""

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(rank, inputs))
        self.up = nn.Parameter(torch.empty(outputs, rank))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.down, std=self.down.shape[1] ** -0.5)
        nn.init.zeros_(self.up)

    def forward(self, x: Tensor) -> Tensor:
        return linear(linear(x, self.down), self.up)


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, bias: bool = True, rank: int = 0) -> None:
        super().__init__(inputs, outputs, bias)
        self.lora = Lora(inputs, outputs, rank) if rank else None

    def forward(self, x: Tensor) -> Tensor:
        y = linear(x, self.weight, self.bias)
        return y if self.lora is None else y + self.lora(x)


def merged(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without adapters. Their matrices come back in fp32, as bf16 would round most of it away."""
    plain = {name: weight for name, weight in weights.items() if ".lora." not in name}
    for name in weights:
        if (owner := name.removesuffix("lora.up")) != name:
            change = weights[name].float() @ weights[owner + "lora.down"].float()
            plain[owner + "weight"] = change.add_(plain[owner + "weight"])
    return plain
