"""Turning the plan into collated micro-batches, in this process or in workers."""

import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, Dataset

from trainloom.engine.data import Split
from trainloom.engine.hardware import Hardware
from trainloom.engine.plan import Plan
from trainloom.engine.randomness import Stream, generator
from trainloom.engine.recipe import Batch, Recipe


class Work(NamedTuple):
    """One rank's part of one update."""

    step: int  # counting from 0
    batches: list[Batch]
    places: list[int]  # each micro-batch's first position in the global batch, to seed dropout
    counts: dict[str, float]


@dataclass
class Steps(Dataset[Work]):
    """All the work of a run, indexed by step."""

    recipe: Recipe[Any]
    split: Split
    plan: Plan
    rank: int = 0
    ranks: int = 1

    def __getitem__(self, step: int) -> Work:
        indices = self.plan.batch(step)
        micro_batches = self.plan.deal(indices, self.ranks)[self.rank]
        batches, counts = [], Counter[str]()
        for positions in micro_batches:
            items = [self._load(int(indices[p]), step, p) for p in positions.tolist()]
            batches.append(self.recipe.collate(items))
            counts.update(self.recipe.counts(batches[-1]))
        return Work(step, batches, [int(positions[0]) for positions in micro_batches], dict(counts))

    def _load(self, index: int, step: int, position: int) -> Any:
        rng = generator(self.plan.seed, Stream.EXAMPLE, step, position)
        return self.recipe.load(self.split, index, rng, training=True)

    def stream(self, steps: Sequence[int], hardware: Hardware) -> Iterator[Work]:
        """The work of `steps` in order, loaded ahead if there are workers."""
        if not hardware.workers:
            return (self[step] for step in steps)
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            collate_fn=_unchanged,
            num_workers=hardware.workers,
            multiprocessing_context="spawn",
            worker_init_fn=_start_worker,
            pin_memory=hardware.device.type == "cuda",
        )
        return iter(loader)


def _unchanged(work: Any) -> Any:
    """Stands in for the default, which would turn NumPy arrays into tensors."""
    return work


def _start_worker(_worker: int) -> None:
    # Ctrl-C reaches the whole process group, and it is the trainer that decides when to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
