"""The representations of a whole global batch, on every rank, and the way back for gradients."""

import itertools
from collections.abc import Mapping, Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from trainloom.engine.distributed.world import World


class GatheredRows:
    def __init__(
        self, outputs: Sequence[Mapping[str, Tensor]], weights: Sequence[int], world: World
    ) -> None:
        """`outputs` are this rank's, by micro-batch. A filler, of weight 0, adds no rows."""
        pairs = zip(outputs, weights, strict=True)
        sizes = [weight * len(next(iter(output.values()))) for output, weight in pairs]
        rank_sizes = world.sum([sum(sizes) * (rank == world.rank) for rank in range(world.size)])
        bounds = itertools.accumulate(sizes, initial=int(sum(rank_sizes[: world.rank])))
        self._spans = list(itertools.pairwise(bounds))
        self.tensors: dict[str, Tensor] = {}
        for name, sample in outputs[0].items():
            dtype = torch.float32 if sample.is_floating_point() else sample.dtype
            rows = sample.new_zeros(int(sum(rank_sizes)), *sample.shape[1:], dtype=dtype)
            for output, (start, end) in zip(outputs, self._spans, strict=True):
                rows[start:end] = output[name].detach()[: end - start]
            if world.size > 1:  # unlike all_gather, this takes shares of unequal size
                dist.all_reduce(rows)
            self.tensors[name] = rows.requires_grad_(sample.is_floating_point())

    def surrogate_loss(self, output: Mapping[str, Tensor], index: int) -> Tensor:
        """A number whose gradient for micro-batch `index` is the one that `tensors` have got."""
        start, end = self._spans[index]
        products = [
            (output[name][: end - start] * rows.grad[start:end]).sum()
            for name, rows in self.tensors.items()
            if rows.grad is not None
        ]
        return torch.stack(products).sum()
