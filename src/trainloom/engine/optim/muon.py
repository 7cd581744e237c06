"""Muon: momentum whose update to each weight matrix is made orthogonal."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from trainloom.engine.ranks.parallel import Layout

# The quintic of Jordan et al. (2024). Five rounds bring singular values to about 0.7 to 1.2.
A, B, C, ROUNDS = 3.4445, -4.7750, 2.0315, 5
STACK_ELEMENTS = 2**25  # bounds the memory that one batched product takes


def orthogonalize(x: Tensor, bf16: bool = False) -> Tensor:
    """Newton-Schulz iteration on a stack of matrices, (count, rows, columns)."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT, bf16).mT
    x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp_min(1e-7)
    if bf16:
        return _iterate(x.contiguous().bfloat16()).float()
    # Iterating on the Gram matrix saves work on wide matrices, but needs all of fp32's digits.
    return _iterate_gram(x) if x.shape[2] > 1.5 * x.shape[1] and not x.is_cuda else _iterate(x)


def _iterate(x: Tensor) -> Tensor:
    for _ in range(ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x


def _iterate_gram(x: Tensor) -> Tensor:
    gram, product = x @ x.mT, None
    for turn in range(ROUNDS):
        factor = torch.baddbmm(gram, gram, gram, beta=B, alpha=C)
        factor.diagonal(dim1=1, dim2=2).add_(A)
        product = factor if product is None else factor @ product
        if turn < ROUNDS - 1:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ x


class Muon(torch.optim.Optimizer):
    """Matrices of one shape share each product, and updates are scaled to the size of AdamW's.

    Like PyTorch's fused optimizers, it changes nothing while `found_inf` holds 1.
    """

    found_inf = torch.zeros(())

    def __init__(
        self, groups: list[dict[str, Any]], momentum: float, layout: Layout, bf16: bool
    ) -> None:
        super().__init__(groups, {"momentum": momentum})
        self.layout, self.bf16 = layout, bf16

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                by_shape[self.layout.rows(weight), *weight.shape[1:]].append(weight)
            for shape, weights in by_shape.items():
                count = max(1, STACK_ELEMENTS // math.prod(shape))
                for first in range(0, len(weights), count):
                    self._update(weights[first : first + count], shape[0], group)

    def _update(self, weights: list[Any], rows: int, group: dict[str, Any]) -> None:
        live = 1 - self.found_inf
        lr, momentum, share = group["lr"] * live, group["momentum"], (1 - group["momentum"]) * live
        direction = torch.stack([weight.grad for weight in weights]).nan_to_num_()
        for weight, grad in zip(weights, direction, strict=True):
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            state["momentum"].lerp_(grad, share)
            grad.lerp_(state["momentum"], momentum)  # Nesterov
        update = orthogonalize(self.layout.whole(direction, rows, dim=1).flatten(2), self.bf16)
        update = self.layout.part(update.mul_(-0.2 * max(update.shape[1:]) ** 0.5 * lr), dim=1)
        torch._foreach_mul_(weights, 1 - group["weight_decay"] * lr)
        torch._foreach_add_(weights, update.reshape(direction.shape).unbind())
