"""Data parallelism: a replica of the model on each rank (DDP), or a shard on each (FSDP2).

Optimizers and the EMA work on plain local tensors. The classes here convert between those and full
tensors, which are all that a checkpoint ever holds.
"""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import Hardware


def blocks_of(model: nn.Module, block_lists: Sequence[str]) -> list[nn.Module]:
    """The children of every module whose path ends in one of `block_lists`."""
    endings = tuple(f".{name}" for name in block_lists)
    lists = (module for path, module in model.named_modules() if f".{path}".endswith(endings))
    return [block for block_list in lists for block in block_list.children()]


def recompute_blocks(blocks: Sequence[nn.Module]) -> None:
    for block in blocks:
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)


class DataParallel:
    """Every rank holds a full copy of every tensor."""

    sharded = False
    lockstep = False  # whether all ranks must run equally many forward passes

    def __init__(self, world: World, device: torch.device) -> None:
        self.world, self.device = world, device

    def to_device(
        self, objective: nn.Module, blocks: Sequence[nn.Module], hardware: Hardware
    ) -> None:
        """Move the weights to the device. They may be replaced by new tensors."""
        objective.to(self.device)
        has_norms = any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in objective.modules())
        if has_norms and self.world.size > 1 and self.device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(objective)
            self.lockstep = True

    def wrap(self, objective: nn.Module) -> nn.Module:
        """The module to call, after whose backward pass gradients are averaged over ranks."""
        if self.world.size == 1:
            return objective
        ddp = nn.parallel.DistributedDataParallel
        renamed = "forward_sync_buffers" in inspect.signature(ddp).parameters  # in PyTorch 2.13
        no_buffer_sync: Any = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        # Finding unused weights also stops DDP from regrouping its buckets after the first step,
        # which would make a resumed run add in a different order from an uninterrupted one.
        return ddp(
            objective, find_unused_parameters=True, gradient_as_bucket_view=True, **no_buffer_sync
        )

    def accumulating(self, wrapped: nn.Module) -> AbstractContextManager[None]:
        """Skips the gradient all-reduce. For all micro-batches but the last."""
        if isinstance(wrapped, nn.parallel.DistributedDataParallel):
            return wrapped.no_sync()
        return contextlib.nullcontext()

    def local(self, tensor: Tensor) -> Tensor:
        """This rank's rows of one of the model's tensors, sharing their memory."""
        return tensor.detach()

    def num_rows(self, weight: Tensor) -> int:
        """The number of rows in the full tensor behind a `local` weight."""
        return len(weight)

    def gather(self, local: Tensor, rows: int, dim: int = 0) -> Tensor:
        return local

    def shard(self, full: Tensor, dim: int = 0) -> Tensor:
        return full

    def sum_over_shards(self, partial: Tensor) -> Tensor:
        """Complete a sum over this rank's rows to the sum over all rows."""
        return partial


class FullySharded(DataParallel):
    """Each rank holds a shard of the rows of every weight. Buffers are replicated."""

    sharded = lockstep = True

    def __init__(self, world: World, device: torch.device) -> None:
        super().__init__(world, device)
        self._rows: dict[Tensor, int] = {}

    def to_device(
        self, objective: nn.Module, blocks: Sequence[nn.Module], hardware: Hardware
    ) -> None:
        """`objective` is on the meta device. Its shards get uninitialised memory."""
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        if self.device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(objective)
        for module in objective.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN would move weights out of FSDP2's buffers
                module.flatten_parameters = lambda: None  # type: ignore[method-assign]
        mesh = dist.init_device_mesh(self.device.type, (self.world.size,))
        for unit in [*reversed(blocks), objective]:
            policy = MixedPrecisionPolicy()
            if hardware.gathers_bf16 and unit is not objective and _can_gather_bf16(unit):
                policy = MixedPrecisionPolicy(
                    torch.bfloat16, torch.float32, cast_forward_inputs=False
                )
                unit.forward = functools.partial(_in_bf16, hardware, unit.forward)
            sharded = fully_shard(unit, mesh=mesh, reshard_after_forward=True, mp_policy=policy)
            if hasattr(sharded, "set_reduce_scatter_unused_params"):  # new after PyTorch 2.11
                sharded.set_reduce_scatter_unused_params(True)
        objective.to_empty(device=self.device)

    def broadcast_weights(self, model: nn.Module, build: Callable[[], nn.Module]) -> None:
        """Rank 0 alone builds the model, on the host, and broadcasts it a tensor at a time."""
        source = _tensors(build()) if self.world.is_main else {}
        self.world.any(True)  # the long wait belongs on the host's group
        for name, tensor in _tensors(model).items():
            full = torch.empty(tensor.shape, dtype=tensor.dtype, device=self.device)
            if source:
                full.copy_(source[name].detach())
            dist.broadcast(full, 0)
            is_weight = isinstance(tensor, nn.Parameter)
            self.local(tensor).copy_(self.shard(full) if is_weight else full)

    def wrap(self, objective: nn.Module) -> nn.Module:
        return objective

    def local(self, tensor: Tensor) -> Tensor:
        from torch.distributed.tensor import DTensor

        if not isinstance(tensor, DTensor):
            return tensor.detach()
        local = tensor.to_local().detach()
        if isinstance(tensor, nn.Parameter):
            self._rows[local] = len(tensor)
        return local

    def num_rows(self, weight: Tensor) -> int:
        return self._rows[weight]

    def gather(self, local: Tensor, rows: int, dim: int = 0) -> Tensor:
        local = local.movedim(dim, 0)
        rows_per_rank = -(-rows // self.world.size)
        padded = local.new_zeros(rows_per_rank, *local.shape[1:])
        padded[: len(local)] = local
        gathered = local.new_empty(self.world.size, *padded.shape)
        dist.all_gather(list(gathered), padded)
        return gathered.flatten(0, 1)[:rows].movedim(0, dim)

    def shard(self, full: Tensor, dim: int = 0) -> Tensor:
        rows_per_rank = -(-full.shape[dim] // self.world.size)
        start = self.world.rank * rows_per_rank
        return full.movedim(dim, 0)[start : start + rows_per_rank].movedim(0, dim)

    def sum_over_shards(self, partial: Tensor) -> Tensor:
        dist.all_reduce(partial)
        return partial


def _can_gather_bf16(block: nn.Module) -> bool:
    """Batch statistics and cuDNN's RNNs need their weights in fp32."""
    excluded = nn.modules.batchnorm._BatchNorm, nn.RNNBase
    return not any(isinstance(module, excluded) for module in block.modules())


def _in_bf16(hardware: Hardware, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Validation has no autocast, and a block whose weights are gathered in bf16 needs it."""
    if torch.is_autocast_enabled(hardware.device.type):
        return forward(*args, **kwargs)
    with hardware.autocast():
        outputs = forward(*args, **kwargs)
    return tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, outputs)


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(itertools.chain(model.named_parameters(), model.named_buffers()))
