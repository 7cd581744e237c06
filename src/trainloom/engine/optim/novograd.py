"""NovoGrad (Ginsburg et al., 2019): one second moment for each whole tensor."""

from typing import Any

import torch

from trainloom.engine.ranks.parallel import Layout


class NovoGrad(torch.optim.Optimizer):
    """Like PyTorch's fused optimizers, it changes nothing while `found_inf` holds 1."""

    found_inf = torch.zeros(())

    def __init__(
        self, groups: list[dict[str, Any]], betas: tuple[float, float], eps: float, layout: Layout
    ) -> None:
        super().__init__(groups, {"betas": betas, "eps": eps})
        self.layout = layout

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        skip = self.found_inf.bool()
        for group in self.param_groups:
            (beta1, beta2), lr = group["betas"], group["lr"] * (1 - self.found_inf)
            squares = torch.stack([weight.grad.square().sum() for weight in group["params"]])
            for weight, new in zip(group["params"], self.layout.total(squares), strict=True):
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                    state["square"] = torch.zeros((), device=weight.device)
                old = state["square"]
                square = torch.where(old == 0, new, beta2 * old + (1 - beta2) * new)
                momentum = weight.grad / (square.sqrt() + group["eps"])
                momentum.add_(weight, alpha=group["weight_decay"])
                momentum.add_(state["momentum"], alpha=beta1)
                state["square"] = torch.where(skip, old, square)
                state["momentum"] = torch.where(skip, state["momentum"], momentum)
                weight.sub_(state["momentum"] * lr)
