"""The summed cross-entropy of a linear output layer. Rows whose target is negative do not count."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import autocast_dtype, flat, kernel, suits_lanes
from trainloom.ops.lanes import LANES, decay, largest, load, maximum, splat, store, total

Array = np.ndarray
IGNORED = -100


def linear_cross_entropy(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """The fastest form for this device."""
    if suits_lanes(x, LANES) and len(weight) >= LANES:
        dtype = autocast_dtype(x)
        return _CpuLoss.apply(x.to(dtype), weight.to(dtype), bias.float(), targets)
    return linear_cross_entropy_reference(x, weight, bias, targets)


def linear_cross_entropy_reference(
    x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
) -> Tensor:
    logits = F.linear(x, weight, bias)
    return F.cross_entropy(logits, targets, ignore_index=IGNORED, reduction="sum")


class _CpuLoss(torch.autograd.Function):
    """The logits are turned into their own gradient while they are in the cache."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        logits, losses = x @ weight.T, torch.empty(len(x))
        _softmax(flat(logits), flat(bias.clone()), targets.numpy(), losses.numpy())
        ctx.save_for_backward(x, weight, logits)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor | None, Tensor, None]:
        x, weight, grad = ctx.saved_tensors
        dweight = grad.T @ (x * dy) if ctx.needs_input_grad[1] else None
        return (grad @ weight) * dy, dweight, grad.sum(0).float() * dy, None


@kernel
def _softmax(logits: Array, bias: Array, targets: Array, losses: Array) -> None:
    """A row's last vector overlaps the one before it, so any number of classes fits."""
    classes = len(bias)
    for task in prange(len(targets)):
        row, target = np.int64(task) * classes, targets[task]
        own, top = np.empty(classes + LANES, np.float32), splat(-np.inf)
        store(own, classes, top)
        for first in range(0, classes, LANES):
            at = min(first, classes - LANES)
            value = load(logits, row + at) + load(bias, at)
            store(own, at, value)
            top = maximum(top, value)
        peak, sums = largest(top), splat(0.0)
        gap = peak - own[max(target, 0)]
        for at in range(0, classes, LANES):
            value = decay(load(own, at) - splat(peak))
            store(own, at, value)
            sums = sums + value
        whole = total(sums)
        own[max(target, 0)] -= whole
        losses[task] = np.log(whole) + gap if target >= 0 else 0.0
        scale = splat(1 / whole if target >= 0 else 0.0)
        for first in range(0, classes, LANES):
            at = min(first, classes - LANES)
            store(logits, row + at, load(own, at) * scale)
