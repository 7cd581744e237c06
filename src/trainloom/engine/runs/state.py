"""A learner's tensors by name, and their conversion to and from whole tensors on the host.

Names are `model/TENSOR`, `average/TENSOR`, `optimizer/WEIGHT/KIND.KEY` and `loss/KEY`. Nothing in
them depends on the number of ranks or the layout, so any checkpoint resumes in any other.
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
    rows: int | None  # of the whole tensor, if it is a weight or has a weight's shape

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, *self.local.shape[1:]) if self.rows else tuple(self.local.shape)


def model_entries(learner: Learner) -> dict[str, Entry]:
    return {
        name: Entry(learner.layout.local(t.detach()), len(t) if _is_weight(t) else None)
        for name, t in learner.model.state_dict(keep_vars=True).items()
    }


def frozen_names(learner: Learner) -> list[str]:
    weights = learner.model.named_parameters(remove_duplicate=False)
    return [f"model/{name}" for name, weight in weights if not weight.requires_grad]


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and tensor.ndim > 0


def entries(learner: Learner) -> dict[str, Entry]:
    model = model_entries(learner)
    found = {f"model/{name}": entry for name, entry in model.items()}
    for name, tensor in learner.average.tensors.items() if learner.average else ():
        found[f"average/{name}"] = Entry(tensor, model[name].rows)
    for path, tensor in learner.optimizers.state().items():
        rows = model[path.partition("/")[0]].rows if tensor.ndim else None
        found[f"optimizer/{path}"] = Entry(tensor, rows)
    if learner.scaled:
        found["loss/scale"] = Entry(learner.loss_scale, None)
        found["loss/calm_steps"] = Entry(learner.calm_steps, None)
    return found


def host_buffers(learner: Learner, wanted: Mapping[str, Entry], owners: int) -> dict[str, Tensor]:
    """Room for this rank's whole tensors, as shared out by size among the first `owners` ranks."""
    loads, mine = [0] * owners, {}
    for name, entry in wanted.items():
        owner, local = loads.index(min(loads)), entry.local
        loads[owner] += math.prod(entry.shape) * local.itemsize
        if owner == learner.world.rank:
            mine[name] = torch.empty(entry.shape, dtype=local.dtype, pin_memory=local.is_cuda)
    return mine


@torch.no_grad()
def copy_into(learner: Learner, wanted: Mapping[str, Entry], buffers: Mapping[str, Tensor]) -> None:
    """All ranks must call."""
    for name, entry in wanted.items():
        whole = learner.layout.whole(entry.local, entry.rows) if entry.rows else entry.local
        if name in buffers:
            buffers[name].copy_(whole, non_blocking=whole.is_cuda)
    learner.hardware.wait()


def copy_out(learner: Learner, wanted: Mapping[str, Entry], owners: int) -> dict[str, Tensor]:
    copy_into(learner, wanted, buffers := host_buffers(learner, wanted, owners))
    return buffers


@torch.no_grad()
def restore(learner: Learner, stored: Mapping[str, Tensor]) -> list[str]:
    """Returns the stored names that have no place, as after a fork with another optimizer."""
    model = model_entries(learner)
    shapes = {f"model/{name}": entry.shape for name, entry in model.items()}
    theirs = {name: tuple(t.shape) for name, t in stored.items() if name.startswith("model/")}
    if misfits := sorted({name for name, _ in shapes.items() ^ theirs.items()}):
        raise TrainloomError(
            f"The checkpoint does not fit this model: {abridge(misfits)}. "
            "Keep the model's settings, or use --init to load the tensors that fit."
        )

    def own_part(name: str, rows: int | None) -> Tensor:
        return learner.layout.part(stored[name]) if rows and stored[name].ndim else stored[name]

    used = set()
    for name, entry in entries(learner).items():
        # An average that a fork has just switched on starts from the weights.
        source = name if name in stored else name.replace("average/", "model/", 1)
        if source in stored:
            entry.local.copy_(own_part(source, entry.rows))
            used.add(source)
    return [name for name in stored if name not in used and not name.startswith("loss/")]
