"""NovoGrad (Ginsburg et al., 2019): one second moment for each whole tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainloom.engine.optim.base import Optimizer


class NovoGrad(Optimizer):
    def initial_state(self) -> dict[str, Sequence[Tensor]]:
        return {"momentum": self.zeros(), "square": self.scalars()}

    def step(self, grads: list[Tensor], lr: float, skip: Tensor) -> None:
        (beta1, beta2), skipped = self.config.betas or (0.95, 0.5), skip.bool()
        effective_lr = lr * (1 - skip)
        new = self.parallel.sum_over_shards(torch.stack([grad.square().sum() for grad in grads]))
        old = torch.stack(squares := list(self.state["square"]))
        new = torch.where(old == 0, new, beta2 * old + (1 - beta2) * new)
        torch._foreach_copy_(squares, torch.where(skipped, old, new).unbind())
        norms = new.sqrt() + self.config.eps
        per_weight = zip(self.weights, grads, norms, self.state["momentum"], strict=True)
        for weight, grad, norm, momentum in per_weight:
            new_momentum = (grad / norm).add_(weight, alpha=self.decay).add_(momentum, alpha=beta1)
            weight.sub_(torch.where(skipped, momentum, new_momentum, out=momentum) * effective_lr)
