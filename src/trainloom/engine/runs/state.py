"""A learner's tensors by name, and their conversion to and from full tensors on the host.

Names are `model/TENSOR`, `average/TENSOR`, `optimizer/WEIGHT/OPTIMIZER.KEY` and `loss/KEY`. They do
not depend on the number of ranks or on sharding, so a checkpoint resumes under any of them.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainloom.engine.learner import Learner
from trainloom.errors import TrainloomError, abridge


class Entry(NamedTuple):
    local: Tensor
    rows: int | None  # of the full tensor, if it is a weight or has a weight's shape

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, *self.local.shape[1:]) if self.rows else tuple(self.local.shape)


def model_entries(learner: Learner) -> dict[str, Entry]:
    return {
        name: Entry(learner.parallel.local(t.detach()), len(t) if _is_weight(t) else None)
        for name, t in learner.model.state_dict(keep_vars=True).items()
    }


def frozen_names(learner: Learner) -> list[str]:
    weights = learner.model.named_parameters(remove_duplicate=False)
    return [f"model/{name}" for name, weight in weights if not weight.requires_grad]


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and tensor.ndim > 0


def entries(learner: Learner) -> dict[str, Entry]:
    model = model_entries(learner)
    by_name = {f"model/{name}": entry for name, entry in model.items()}
    for name, tensor in learner.average.tensors.items() if learner.average else ():
        by_name[f"average/{name}"] = Entry(tensor, model[name].rows)
    for path, tensor in learner.optimizers.state().items():
        rows = model[path.partition("/")[0]].rows if tensor.ndim else None
        by_name[f"optimizer/{path}"] = Entry(tensor, rows)
    if learner.scaled:
        by_name["loss/scale"] = Entry(learner.loss_scale, None)
        by_name["loss/calm_steps"] = Entry(learner.calm_steps, None)
    return by_name


def host_buffers(learner: Learner, selected: Mapping[str, Entry], owners: int) -> dict[str, Tensor]:
    """Host buffers for this rank's full tensors, balanced by size over the first `owners` ranks."""
    loads, buffers = [0] * owners, {}
    for name, entry in selected.items():
        owner, local = loads.index(min(loads)), entry.local
        loads[owner] += math.prod(entry.shape) * local.itemsize
        if owner == learner.world.rank:
            buffers[name] = torch.empty(entry.shape, dtype=local.dtype, pin_memory=local.is_cuda)
    return buffers


@torch.no_grad()
def copy_into(
    learner: Learner, selected: Mapping[str, Entry], buffers: Mapping[str, Tensor]
) -> None:
    """Gather the full tensors, and copy this rank's into `buffers`. All ranks must call it."""
    for name, entry in selected.items():
        full = learner.parallel.gather(entry.local, entry.rows) if entry.rows else entry.local
        if name in buffers:
            buffers[name].copy_(full, non_blocking=full.is_cuda)
    learner.hardware.wait()


def copy_out(learner: Learner, selected: Mapping[str, Entry], owners: int) -> dict[str, Tensor]:
    copy_into(learner, selected, buffers := host_buffers(learner, selected, owners))
    return buffers


@torch.no_grad()
def restore(learner: Learner, stored: Mapping[str, Tensor]) -> list[str]:
    """Load a checkpoint. Returns its unused names, as after a fork with another optimizer."""
    stored = {_current_key(key, learner): tensor for key, tensor in stored.items()}
    model = model_entries(learner)
    shapes = {f"model/{name}": entry.shape for name, entry in model.items()}
    stored_shapes = {
        name: tuple(t.shape) for name, t in stored.items() if name.startswith("model/")
    }
    if mismatched := sorted({name for name, _ in shapes.items() ^ stored_shapes.items()}):
        raise TrainloomError(
            f"The checkpoint does not fit this model: {abridge(mismatched)}. "
            "Keep the model's settings, or use --init to load the tensors that fit."
        )

    def local_shard(name: str, rows: int | None) -> Tensor:
        return learner.parallel.shard(stored[name]) if rows and stored[name].ndim else stored[name]

    used = set()
    for name, entry in entries(learner).items():
        # An average that a fork has just switched on starts from the weights.
        source = name if name in stored else name.replace("average/", "model/", 1)
        if source in stored:
            entry.local.copy_(local_shard(source, entry.rows))
            used.add(source)
    return [name for name in stored if name not in used and not name.startswith("loss/")]


def _current_key(key: str, learner: Learner) -> str:
    kind, name, *rest = key.split("/")
    name = name if kind == "loss" else learner.objective.recipe.current_name(name)
    return "/".join([kind, name, *rest])
