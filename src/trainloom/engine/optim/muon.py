"""Muon: momentum whose update to each weight matrix is made orthogonal."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainloom.engine.optim.base import Optimizer

# The quintic of Jordan et al. (2024). Five iterations bring singular values to about 0.7 to 1.2.
A, B, C, ITERATIONS = 3.4445, -4.7750, 2.0315, 5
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
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x


def _iterate_gram(x: Tensor) -> Tensor:
    gram, product = x @ x.mT, None
    for iteration in range(ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=B, alpha=C)
        factor.diagonal(dim1=1, dim2=2).add_(A)
        product = factor if product is None else factor @ product
        if iteration < ITERATIONS - 1:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ x


class Muon(Optimizer):
    """Its matrices have one shape, so they are batched. Updates are scaled to match AdamW's."""

    def initial_state(self) -> dict[str, Sequence[Tensor]]:
        first = self.weights[0]
        self._momenta = first.new_zeros(len(self.weights), *first.shape)
        return {"momentum": self._momenta.unbind()}

    def step(self, grads: list[Tensor], lr: float, skip: Tensor) -> None:
        parallel, momentum, enabled = self.parallel, self.config.momentum, 1 - skip
        rows, effective_lr = parallel.num_rows(self.weights[0]), lr * enabled
        count = max(1, STACK_ELEMENTS // (rows * self.weights[0].shape[1:].numel()))
        for first in range(0, len(grads), count):
            chunk = slice(first, first + count)
            direction = torch.stack(grads[chunk]).nan_to_num_()
            self._momenta[chunk].lerp_(direction, (1 - momentum) * enabled)
            direction.lerp_(self._momenta[chunk], momentum)  # Nesterov
            full = parallel.gather(direction, rows, dim=1).flatten(2)
            update = orthogonalize(full, self.precision == "bf16")
            update = parallel.shard(
                update.mul_(-0.2 * max(update.shape[1:]) ** 0.5 * effective_lr), dim=1
            )
            torch._foreach_mul_(self.weights[chunk], 1 - self.decay * effective_lr)
            torch._foreach_add_(self.weights[chunk], update.reshape(direction.shape).unbind())
