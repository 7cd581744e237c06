"""Building the optimizers from settings, and their state as named tensors."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainloom.engine.config import OptimConfig
from trainloom.engine.modules import deepest, require_paths
from trainloom.engine.optim.muon import Muon
from trainloom.engine.optim.novograd import NovoGrad
from trainloom.engine.ranks.parallel import Layout


class Optimizers:
    """All the optimizers of one model, stepped as one."""

    def __init__(
        self,
        model: nn.Module,
        weights: dict[str, Tensor],
        config: OptimConfig,
        outer: Sequence[str],
        layout: Layout,
        precision: str = "fp32",
        group_of: Callable[[str, Tensor], tuple[float, bool]] = lambda _, w: (1, w.ndim > 1),
    ) -> None:
        """`weights` are this rank's parts of the model's trainable ones."""
        self.weights = weights
        every = dict(model.named_parameters())  # a preset may name what the user then freezes
        require_paths(config.lr_by_module, every, "--optim.lr-by-module")
        require_paths(config.weight_decay_by_module, every, "--optim.weight-decay-by-module")

        grouped: dict[tuple[str, float, float], list[Tensor]] = defaultdict(list)
        for name, weight in self.weights.items():
            kind: str = config.name
            if kind == "muon" and (deepest(name, outer) or not _is_hidden_matrix(model, name)):
                kind = "adamw"
            factor, decays = group_of(name, weight)
            lr = factor * _by_module(name, config.lr_by_module, config.lr)
            usual_decay = config.weight_decay if decays else 0.0
            decay = _by_module(name, config.weight_decay_by_module, usual_decay)
            grouped[kind, lr, decay].append(weight)
        groups = defaultdict(list)
        for (kind, lr, decay), alike in grouped.items():
            groups[kind].append({"params": alike, "lr": lr, "peak_lr": lr, "weight_decay": decay})
        self.parts = [_build(kind, own, config, layout, precision) for kind, own in groups.items()]
        self._owners = {
            w: part for part in self.parts for g in part.param_groups for w in g["params"]
        }

    def step(self, grads: Sequence[Tensor], lr_factor: float, skip: Tensor) -> None:
        """Update the weights, unless `skip` holds 1. The device decides, so nothing waits."""
        for weight, grad in zip(self.weights.values(), grads, strict=True):
            weight.grad = grad
        for optimizer in self.parts:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * lr_factor
            if not skip.is_mps:
                optimizer.found_inf = skip  # type: ignore[attr-defined]
                optimizer.step()
            elif not skip:  # MPS's fused kernels do not take the flag in every release
                optimizer.step()
        for weight in self.weights.values():
            weight.grad = None

    def state(self) -> dict[str, Tensor]:
        """Keys are `WEIGHT/KIND.KEY`, so they do not depend on how weights are grouped."""
        return {
            f"{name}/{_kind(self._owners[weight])}.{key}": value
            for name, weight in self.weights.items()
            for key, value in sorted(self._owners[weight].state.get(weight, {}).items())
        }

    def restore(self, path: str, value: Tensor) -> bool:
        """False if that weight is now frozen, or has another kind of optimizer."""
        name, _, rest = path.partition("/")
        kind, _, key = rest.partition(".")
        weight = self.weights.get(name)
        if weight is None or _kind(self._owners[weight]) != kind:
            return False
        self._owners[weight].state[weight][key] = value.to(weight.device, copy=True)
        return True


def _kind(optimizer: torch.optim.Optimizer) -> str:
    return type(optimizer).__name__.lower()


def _by_module(name: str, choices: Mapping[str, float], usual: float) -> float:
    path = deepest(name, choices)
    return usual if path is None else choices[path]


def _is_hidden_matrix(model: nn.Module, name: str) -> bool:
    module = model.get_submodule(name.rpartition(".")[0])
    mixes_channels = isinstance(module, nn.Linear | nn.RNNBase | nn.Conv1d | nn.Conv2d)
    return (
        mixes_channels and getattr(module, "groups", 1) == 1 and model.get_parameter(name).ndim > 1
    )


def _build(
    kind: str, groups: list[dict[str, Any]], config: OptimConfig, layout: Layout, precision: str
) -> torch.optim.Optimizer:
    if kind == "muon":
        return Muon(groups, config.momentum, layout, bf16=precision == "bf16")
    if kind == "novograd":
        return NovoGrad(groups, config.betas or (0.95, 0.5), config.eps, layout)
    if kind == "sgd":
        sgd = torch.optim.SGD(groups, momentum=config.momentum, fused=True)
        # Left to itself, fused SGD keeps uninitialised momentum if its first update is skipped.
        for group in groups if config.momentum else ():
            for weight in group["params"]:
                sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return sgd
    adam = torch.optim.Adam if kind == "adam" else torch.optim.AdamW
    return adam(groups, betas=config.betas or (0.9, 0.999), eps=config.eps, fused=True)
