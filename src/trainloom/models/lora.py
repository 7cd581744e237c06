"""Linear layers with optional LoRA adapters. Weights may have lower precision than the input."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` in the weight's dtype, unless autocast is on."""
    if x.dtype != weight.dtype and not torch.is_autocast_enabled(x.device.type):
        x = x.to(weight.dtype)
    return F.linear(x, weight, bias)


class Lora(nn.Module):
    """The low-rank update `up @ down`. It is unscaled, which equals alpha = rank."""

    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(rank, in_features))
        self.up = nn.Parameter(torch.empty(out_features, rank))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.down, std=self.down.shape[1] ** -0.5)
        nn.init.zeros_(self.up)

    def forward(self, x: Tensor) -> Tensor:
        return linear(linear(x, self.down), self.up)


class Linear(nn.Linear):
    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, rank: int = 0
    ) -> None:
        super().__init__(in_features, out_features, bias)
        self.lora = Lora(in_features, out_features, rank) if rank else None

    def forward(self, x: Tensor) -> Tensor:
        y = linear(x, self.weight, self.bias)
        return y if self.lora is None else y + self.lora(x)


def merge_adapters(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Merge the adapters into their weights, in fp32: bf16 would round most of the update away."""
    base = {name: weight for name, weight in weights.items() if ".lora." not in name}
    for name in weights:
        if (prefix := name.removesuffix("lora.up")) != name:
            delta = weights[name].float() @ weights[prefix + "lora.down"].float()
            base[prefix + "weight"] = delta.add_(base[prefix + "weight"])
    return base
