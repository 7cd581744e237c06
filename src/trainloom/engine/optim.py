"""Building the optimizers from settings, and their state as named tensors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainloom.engine.config import OptimConfig
from trainloom.engine.modules import deepest, require_paths
from trainloom.engine.muon import Muon
from trainloom.engine.novograd import NovoGrad


class Optimizers:
    """All the optimizers of one model, stepped as one."""

    def __init__(self, model: nn.Module, config: OptimConfig, outer: Sequence[str] = ()) -> None:
        self.weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
        require_paths(config.lr_by_module, self.weights, "--optim.lr-by-module")
        require_paths(config.weight_decay_by_module, self.weights, "--optim.weight-decay-by-module")

        grouped: dict[tuple[str, float, float], list[Tensor]] = defaultdict(list)
        for name, weight in self.weights.items():
            kind: str = config.name
            if kind == "muon" and (deepest(name, outer) or not _is_hidden_matrix(model, name)):
                kind = "adamw"
            lr = _by_module(name, config.lr_by_module, config.lr)
            usual_decay = config.weight_decay if weight.ndim > 1 else 0.0
            decay = _by_module(name, config.weight_decay_by_module, usual_decay)
            grouped[kind, lr, decay].append(weight)
        groups = defaultdict(list)
        for (kind, lr, decay), weights in grouped.items():
            groups[kind].append({"params": weights, "lr": lr, "peak_lr": lr, "weight_decay": decay})
        self.parts = [_build(kind, own, config) for kind, own in groups.items()]

    def step(self, lr_factor: float, skip: Tensor) -> None:
        """Update the weights, unless `skip` holds 1. The device decides, so nothing waits."""
        for optimizer in self.parts:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * lr_factor
            if not skip.is_mps:
                optimizer.found_inf = skip  # type: ignore[attr-defined]
                optimizer.step()
            elif not skip:  # MPS's fused kernels do not take the flag in every release
                optimizer.step()

    def state(self) -> dict[str, Tensor]:
        """Keys are `weight name/state name`, so they do not depend on how weights are grouped."""
        return {
            f"{name}/{key}": value
            for optimizer in self.parts
            for name, weight in self.weights.items()
            for key, value in optimizer.state.get(weight, {}).items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        owners = {
            weight: optimizer
            for optimizer in self.parts
            for group in optimizer.param_groups
            for weight in group["params"]
        }
        for path, value in state.items():
            name, key = path.split("/")
            weight = self.weights[name]
            owners[weight].state[weight][key] = value.to(weight.device, copy=True)


def _by_module(name: str, choices: Mapping[str, float], usual: float) -> float:
    path = deepest(name, choices)
    return usual if path is None else choices[path]


def _is_hidden_matrix(model: nn.Module, name: str) -> bool:
    module = model.get_submodule(name.rpartition(".")[0])
    mixes_channels = isinstance(module, nn.Linear | nn.RNNBase | nn.Conv1d | nn.Conv2d)
    return (
        mixes_channels and getattr(module, "groups", 1) == 1 and model.get_parameter(name).ndim > 1
    )


def _build(kind: str, groups: list[dict[str, Any]], config: OptimConfig) -> torch.optim.Optimizer:
    if kind == "muon":
        return Muon(groups, config.momentum)
    if kind == "novograd":
        return NovoGrad(groups, config.betas or (0.95, 0.5), config.eps)
    if kind == "sgd":
        sgd = torch.optim.SGD(groups, momentum=config.momentum, fused=True)
        # Left to itself, fused SGD keeps uninitialised momentum if its first update is skipped.
        for group in groups if config.momentum else ():
            for weight in group["params"]:
                sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return sgd
    adam = torch.optim.Adam if kind == "adam" else torch.optim.AdamW
    return adam(groups, betas=config.betas or (0.9, 0.999), eps=config.eps, fused=True)
