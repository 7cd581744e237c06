"""Building the optimizers from settings, and their state as named tensors."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from trainloom.engine.config.schema import OptimConfig
from trainloom.engine.distributed.parallel import DataParallel
from trainloom.engine.optim.base import Optimizer
from trainloom.engine.optim.fused import SGD, Adam, AdamW
from trainloom.engine.optim.module_paths import longest_prefix, require_paths
from trainloom.engine.optim.muon import Muon
from trainloom.engine.optim.novograd import NovoGrad

OPTIMIZERS: dict[str, type[Optimizer]] = {
    cls.__name__.lower(): cls for cls in (Adam, AdamW, Muon, NovoGrad, SGD)
}


class Optimizers:
    """All the optimizers of one model, stepped as one."""

    def __init__(
        self,
        model: nn.Module,
        weights: dict[str, Tensor],
        config: OptimConfig,
        outer: Sequence[str],
        parallel: DataParallel,
        precision: str = "fp32",
        group_of: Callable[[str, Tensor], tuple[float, bool]] = lambda _, w: (1, w.ndim > 1),
    ) -> None:
        """`weights` are this rank's shards of the model's trainable parameters."""
        self.weights = weights
        parameters = dict(model.named_parameters())  # a preset may name what the user then freezes
        require_paths(config.lr_by_module, parameters, "--optim.lr-by-module")
        require_paths(config.weight_decay_by_module, parameters, "--optim.weight-decay-by-module")

        grouped: dict[tuple[str, float, float, object], list[str]] = defaultdict(list)
        for name, weight in self.weights.items():
            algorithm: str = config.name
            if algorithm == "muon" and (
                longest_prefix(name, outer) or not _is_hidden_matrix(model, name)
            ):
                algorithm = "adamw"
            factor, decays = group_of(name, weight)
            lr = factor * _by_module(name, config.lr_by_module, config.lr)
            default_decay = config.weight_decay if decays else 0.0
            decay = _by_module(name, config.weight_decay_by_module, default_decay)
            shape = (parallel.num_rows(weight), *weight.shape[1:]) if algorithm == "muon" else None
            grouped[algorithm, lr, decay, shape].append(name)
        self.parts = [
            OPTIMIZERS[algorithm](
                names, [weights[n] for n in names], lr, decay, config, parallel, precision
            )
            for (algorithm, lr, decay, _), names in grouped.items()
        ]

    @torch.no_grad()
    def step(self, grads: Sequence[Tensor], lr_factor: float, skip: Tensor) -> None:
        """Update the weights, unless `skip` holds 1. Needs no host synchronization."""
        named = dict(zip(self.weights, grads, strict=True))
        for part in self.parts:
            part.step([named[name] for name in part.names], part.lr * lr_factor, skip)

    def state(self) -> dict[str, Tensor]:
        """Keys are `WEIGHT/OPTIMIZER.KEY`, so they do not depend on how weights are grouped."""
        return {
            f"{name}/{type(part).__name__.lower()}.{key}": tensor
            for part in self.parts
            for key, tensors in part.state.items()
            for name, tensor in zip(part.names, tensors, strict=True)
        }


def _by_module(name: str, choices: Mapping[str, float], default: float) -> float:
    path = longest_prefix(name, choices)
    return default if path is None else choices[path]


def _is_hidden_matrix(model: nn.Module, name: str) -> bool:
    module = model.get_submodule(name.rpartition(".")[0])
    mixes_channels = isinstance(module, nn.Linear | nn.RNNBase | nn.Conv1d | nn.Conv2d)
    return (
        mixes_channels and getattr(module, "groups", 1) == 1 and model.get_parameter(name).ndim > 1
    )
