"""Adam, AdamW and SGD, as PyTorch's fused kernels."""

from collections.abc import Sequence

from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from trainloom.engine.optim.base import Optimizer


def _found_inf(skip: Tensor) -> Tensor | None:
    """MPS kernels do not take `found_inf` in every release, so there the host checks `skip`."""
    return None if skip.is_mps else skip


class Adam(Optimizer):
    decoupled = False

    def initial_state(self) -> dict[str, Sequence[Tensor]]:
        return {"exp_avg": self.zeros(), "exp_avg_sq": self.zeros(), "step": self.scalars()}

    def step(self, grads: list[Tensor], lr: float, skip: Tensor) -> None:
        if skip.is_mps and skip:
            return
        means, squares, steps = map(list, self.state.values())
        beta1, beta2 = self.config.betas or (0.9, 0.999)
        adam(
            *(self.weights, grads, means, squares, [], steps),
            fused=True,
            found_inf=_found_inf(skip),
            decoupled_weight_decay=self.decoupled,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=lr,
            weight_decay=self.decay,
            eps=self.config.eps,
            maximize=False,
        )


class AdamW(Adam):
    decoupled = True


class SGD(Optimizer):
    def initial_state(self) -> dict[str, Sequence[Tensor]]:
        return {"momentum_buffer": self.zeros()} if self.config.momentum else {}

    def step(self, grads: list[Tensor], lr: float, skip: Tensor) -> None:
        if skip.is_mps and skip:
            return
        sgd(
            self.weights,
            grads,
            list(self.state.get("momentum_buffer", [None] * len(grads))),
            fused=True,
            found_inf=_found_inf(skip),
            weight_decay=self.decay,
            momentum=self.config.momentum,
            lr=lr,
            dampening=0,
            nesterov=False,
            maximize=False,
        )
