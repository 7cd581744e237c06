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

KINDS: dict[str, type[Optimizer]] = {
    kind.__name__.lower(): kind for kind in (Adam, AdamW, Muon, NovoGrad, SGD)
}


class Optimizers:
    """All the optimizers of one model, stepped as one."""

    def __init__(
        self,
        model: nn.Module,
        weights: dict[str, Tensor],
        config: OptimConfig,
        outer: Sequence[str],
        layout: DataParallel,
        precision: str = "fp32",
        group_of: Callable[[str, Tensor], tuple[float, bool]] = lambda _, w: (1, w.ndim > 1),
    ) -> None:
        """`weights` are this rank's parts of the model's trainable ones."""
        self.weights = weights
        every = dict(model.named_parameters())  # a preset may name what the user then freezes
        require_paths(config.lr_by_module, every, "--optim.lr-by-module")
        require_paths(config.weight_decay_by_module, every, "--optim.weight-decay-by-module")

        grouped: dict[tuple[str, float, float, object], list[str]] = defaultdict(list)
        for name, weight in self.weights.items():
            kind: str = config.name
            if kind == "muon" and (
                longest_prefix(name, outer) or not _is_hidden_matrix(model, name)
            ):
                kind = "adamw"
            factor, decays = group_of(name, weight)
            lr = factor * _by_module(name, config.lr_by_module, config.lr)
            usual_decay = config.weight_decay if decays else 0.0
            decay = _by_module(name, config.weight_decay_by_module, usual_decay)
            shape = (layout.rows(weight), *weight.shape[1:]) if kind == "muon" else None
            grouped[kind, lr, decay, shape].append(name)
        self.parts = [
            KINDS[kind](names, [weights[n] for n in names], lr, decay, config, layout, precision)
            for (kind, lr, decay, _), names in grouped.items()
        ]

    @torch.no_grad()
    def step(self, grads: Sequence[Tensor], lr_factor: float, skip: Tensor) -> None:
        """Update the weights, unless `skip` holds 1. The device decides, so nothing waits."""
        named = dict(zip(self.weights, grads, strict=True))
        for part in self.parts:
            part.step([named[name] for name in part.names], part.lr * lr_factor, skip)

    def state(self) -> dict[str, Tensor]:
        """Keys are `WEIGHT/KIND.KEY`, so they do not depend on how weights are grouped."""
        return {
            f"{name}/{type(part).__name__.lower()}.{key}": tensor
            for part in self.parts
            for key, tensors in part.state.items()
            for name, tensor in zip(part.names, tensors, strict=True)
        }


def _by_module(name: str, choices: Mapping[str, float], usual: float) -> float:
    path = longest_prefix(name, choices)
    return usual if path is None else choices[path]


def _is_hidden_matrix(model: nn.Module, name: str) -> bool:
    module = model.get_submodule(name.rpartition(".")[0])
    mixes_channels = isinstance(module, nn.Linear | nn.RNNBase | nn.Conv1d | nn.Conv2d)
    return (
        mixes_channels and getattr(module, "groups", 1) == 1 and model.get_parameter(name).ndim > 1
    )
