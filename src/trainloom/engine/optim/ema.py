"""An exponential moving average of the weights and batch statistics."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor


class Ema:
    def __init__(self, live: Mapping[str, Tensor], decay: float) -> None:
        self.live, self.decay = list(live.values()), decay
        self.tensors = {name: tensor.detach().clone() for name, tensor in live.items()}

    @torch.no_grad()
    def update(self, step: int) -> None:
        """The decay warms up, so that the random starting weights are soon forgotten."""
        decay = min(self.decay, (1 + step) / (10 + step))
        torch._foreach_lerp_(list(self.tensors.values()), self.live, 1 - decay)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Temporarily load the averaged values into the model."""
        trained = [tensor.detach().clone() for tensor in self.live]
        self._assign(list(self.tensors.values()))
        try:
            yield
        finally:
            self._assign(trained)

    @torch.no_grad()
    def _assign(self, values: list[Tensor]) -> None:
        torch._foreach_copy_(self.live, values)
