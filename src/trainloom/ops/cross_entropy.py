"""The summed cross-entropy of a linear output layer. Rows whose target is negative do not count.

`pull` draws each row's largest logit towards zero, as RWKV's L2Wrap does. It adds the gradient of
half its square, and no value.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import autocast_dtype, flat, kernel, supports_simd
from trainloom.ops.simd import LANES, decay, largest, load, maximum, splat, store, total

Array = np.ndarray
IGNORED = -100


def linear_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, pull: float = 0.0
) -> Tensor:
    """The fastest form for this device."""
    if supports_simd(x, LANES) and len(weight) >= LANES:
        dtype, bias = autocast_dtype(x), torch.zeros(len(weight)) if bias is None else bias.float()
        return _CpuLoss.apply(x.to(dtype), weight.to(dtype), bias, targets, float(pull))
    return linear_cross_entropy_reference(x, weight, bias, targets, pull)


def linear_cross_entropy_reference(
    x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, pull: float = 0.0
) -> Tensor:
    logits = F.linear(x, weight, bias)
    loss = F.cross_entropy(logits, targets, ignore_index=IGNORED, reduction="sum")
    if not pull:
        return loss
    largest = logits.gather(1, logits.detach().argmax(1, keepdim=True))[:, 0].to(loss.dtype)
    penalty = pull / 2 * (largest.square() * (targets >= 0)).sum()
    return loss + (penalty - penalty.detach())


class _CpuLoss(torch.autograd.Function):
    """The logits are turned into their own gradient while they are in the cache."""

    @staticmethod
    def forward(ctx: Any, *given: Any) -> Tensor:
        x, weight, bias, targets, pull = given
        logits, losses = x @ weight.T, torch.empty(len(x))
        _softmax(flat(logits), flat(bias.clone()), targets.numpy(), pull, losses.numpy())
        ctx.save_for_backward(x, weight, logits)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, grad = ctx.saved_tensors
        dweight = grad.T @ (x * dy) if ctx.needs_input_grad[1] else None
        dbias = grad.sum(0).float() * dy if ctx.needs_input_grad[2] else None
        return (grad @ weight) * dy, dweight, dbias, None, None


@kernel
def _softmax(logits: Array, bias: Array, targets: Array, pull: float, losses: Array) -> None:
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
        gap, best = peak - own[max(target, 0)], 0
        while pull and largest(load(own, best)) < peak:
            best += LANES
        while pull and own[best] < peak:
            best += 1
        for at in range(0, classes, LANES):
            value = decay(load(own, at) - splat(peak))
            store(own, at, value)
            sums = sums + value
        whole = total(sums)
        own[max(target, 0)] -= whole
        own[best] += pull * peak * whole
        losses[task] = np.log(whole) + gap if target >= 0 else 0.0
        scale = splat(1 / whole if target >= 0 else 0.0)
        for first in range(0, classes, LANES):
            at = min(first, classes - LANES)
            store(logits, row + at, load(own, at) * scale)
