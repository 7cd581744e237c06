"""The summed cross-entropy of a linear output layer. Rows with a negative target are ignored.

`l2_wrap` weights a penalty that pulls each row's largest logit towards zero, as RWKV's L2Wrap does.
It adds the gradient of half that logit's square, and leaves the loss value unchanged.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from trainloom.ops.jit import autocast_dtype, flat, kernel, supports_simd
from trainloom.ops.simd import (
    LANES,
    exp_nonpositive,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)

Array = np.ndarray
IGNORE_INDEX = -100


def linear_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, l2_wrap: float = 0.0
) -> Tensor:
    """The scalar loss of (rows, width) hidden states against (rows,) targets."""
    if supports_simd(x, LANES) and len(weight) >= LANES:
        dtype = autocast_dtype(x)
        bias = torch.zeros(len(weight)) if bias is None else bias.float()
        return _CpuLoss.apply(x.to(dtype), weight.to(dtype), bias, targets, float(l2_wrap))
    return linear_cross_entropy_reference(x, weight, bias, targets, l2_wrap)


def linear_cross_entropy_reference(
    x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, l2_wrap: float = 0.0
) -> Tensor:
    logits = F.linear(x, weight, bias)
    loss = F.cross_entropy(logits, targets, ignore_index=IGNORE_INDEX, reduction="sum")
    if not l2_wrap:
        return loss
    max_logits = logits.gather(1, logits.detach().argmax(1, keepdim=True))[:, 0].to(loss.dtype)
    penalty = l2_wrap / 2 * (max_logits.square() * (targets >= 0)).sum()
    return loss + (penalty - penalty.detach())


class _CpuLoss(torch.autograd.Function):
    """The logits are overwritten with their gradient while they are still in the CPU cache."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        x, weight, bias, targets, l2_wrap = args
        logits, losses = x @ weight.T, torch.empty(len(x))
        _loss_and_gradient(
            flat(logits), flat(bias.clone()), targets.numpy(), l2_wrap, losses.numpy()
        )
        ctx.save_for_backward(x, weight, logits)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, grad = ctx.saved_tensors
        dweight = grad.T @ (x * dy) if ctx.needs_input_grad[1] else None
        dbias = grad.sum(0).float() * dy if ctx.needs_input_grad[2] else None
        return (grad @ weight) * dy, dweight, dbias, None, None


@kernel
def _loss_and_gradient(
    logits: Array, bias: Array, targets: Array, l2_wrap: float, losses: Array
) -> None:
    """A row's last vector overlaps the one before it, so any number of classes fits."""
    classes = len(bias)
    for task in prange(len(targets)):
        row, target = np.int64(task) * classes, targets[task]
        buffer, maxima = np.empty(classes + LANES, np.float32), splat(-np.inf)
        store(buffer, classes, maxima)
        for first in range(0, classes, LANES):
            i = min(first, classes - LANES)
            value = load(logits, row + i) + load(bias, i)
            store(buffer, i, value)
            maxima = maximum(maxima, value)
        max_logit, sums = reduce_max(maxima), splat(0.0)
        gap, argmax = max_logit - buffer[max(target, 0)], 0
        while l2_wrap and reduce_max(load(buffer, argmax)) < max_logit:
            argmax += LANES
        while l2_wrap and buffer[argmax] < max_logit:
            argmax += 1
        for i in range(0, classes, LANES):
            value = exp_nonpositive(load(buffer, i) - splat(max_logit))
            store(buffer, i, value)
            sums = sums + value
        normaliser = reduce_sum(sums)
        buffer[max(target, 0)] -= normaliser
        buffer[argmax] += l2_wrap * max_logit * normaliser
        losses[task] = np.log(normaliser) + gap if target >= 0 else 0.0
        scale = splat(1 / normaliser if target >= 0 else 0.0)
        for first in range(0, classes, LANES):
            i = min(first, classes - LANES)
            store(logits, row + i, load(buffer, i) * scale)
