"""Dropout that is cheap on a CPU, where PyTorch's draws a whole random number for each element."""

import torch
import torch.nn.functional as F
from torch import Tensor


def add_dropped(x: Tensor, update: Tensor, rate: float) -> Tensor:
    """x + dropout(update). On a CPU the rate is rounded to a multiple of 1/256."""
    if not rate:
        return x + update
    if not x.is_cpu or torch.compiler.is_compiling():
        return x + F.dropout(update, rate)
    threshold, count = min(round(rate * 256), 255), update.numel()
    words = torch.empty(-(-count // 8), dtype=torch.int64).random_(-(2**63), None)
    kept = (words.view(torch.uint8)[:count] >= threshold).view(torch.uint8).to(update.dtype)
    return torch.addcmul(x, update, kept.view_as(update).mul_(256 / (256 - threshold)))
