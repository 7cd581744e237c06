"""The base class of the optimizers.

These are not `torch.optim.Optimizer`s, whose first use imports the compiler and takes seconds.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trainloom.engine.config.schema import OptimConfig
from trainloom.engine.distributed.parallel import DataParallel


@dataclass
class Optimizer(ABC):
    """Updates weights that share a peak learning rate and weight decay. State is made up front."""

    names: list[str]
    weights: list[Tensor]
    lr: float
    decay: float
    config: OptimConfig
    parallel: DataParallel
    precision: str

    def __post_init__(self) -> None:
        self.state = self.initial_state()

    @abstractmethod
    def initial_state(self) -> dict[str, Sequence[Tensor]]:
        """Under each key, a tensor for each weight."""

    @abstractmethod
    def step(self, grads: list[Tensor], lr: float, skip: Tensor) -> None:
        """Changes nothing if `skip` holds 1."""

    def zeros(self) -> list[Tensor]:
        return [torch.zeros_like(weight) for weight in self.weights]

    def scalars(self) -> list[Tensor]:
        return [torch.zeros((), device=weight.device) for weight in self.weights]
