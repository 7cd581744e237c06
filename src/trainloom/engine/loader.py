"""Turning the plan into collated micro-batches, in this process or in workers."""

import contextlib
import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, Dataset

from trainloom.engine.data.examples import Split
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.randomness import Stream, generator
from trainloom.engine.distributed.processes import SentByMemory, block_signals, die_with_parent
from trainloom.engine.hardware import Hardware
from trainloom.engine.recipe import Batch, Recipe
from trainloom.errors import ProcessFailure


class MicroBatch(NamedTuple):
    batch: Batch
    position: int  # of its first example in the global batch, to seed dropout
    weight: int  # 0 for a filler, which only keeps a rank in step with the others


class RankBatch(NamedTuple):
    """One rank's part of one update."""

    step: int  # counting from 0
    micro_batches: list[MicroBatch]
    counts: dict[str, float]


@dataclass
class BatchLoader(Dataset[RankBatch]):
    """One rank's batches, indexed by step."""

    recipe: Recipe[Any]
    split: Split
    plan: Plan
    rank: int = 0
    ranks: int = 1
    lockstep: bool = False  # whether all ranks must get equally many micro-batches

    def __getitem__(self, step: int) -> RankBatch:
        indices = self.plan.batch(step)
        assigned = self.plan.assign_to_ranks(indices, self.ranks)

        def micro_batch(positions: list[int], weight: int) -> MicroBatch:
            batch = self._collate(step, positions, indices[positions].tolist())
            return MicroBatch(batch, positions[0], weight)

        micro_batches = [micro_batch(positions.tolist(), 1) for positions in assigned[self.rank]]
        if missing := max(
            0, (max(map(len, assigned)) if self.lockstep else 1) - len(micro_batches)
        ):
            shortest = int(self.plan.lengths[indices].argmin())
            micro_batches += [micro_batch([shortest], 0) for _ in range(missing)]
        return self._with_counts(step, micro_batches)

    def repeated(self, index: int, count: int) -> RankBatch:
        """One micro-batch of `count` copies of an example, for probing memory."""
        return self._with_counts(
            0, [MicroBatch(self._collate(0, range(count), [index] * count), 0, 1)]
        )

    def _collate(self, step: int, positions: Iterable[int], indices: list[int]) -> Batch:
        rngs = [generator(self.plan.seed, Stream.EXAMPLE, step, position) for position in positions]
        self.split.prefetch(indices)
        items = [
            self.recipe.load(self.split, i, rng, True) for i, rng in zip(indices, rngs, strict=True)
        ]
        return self.recipe.collate(items) | {"step": step}

    def _with_counts(self, step: int, micro_batches: list[MicroBatch]) -> RankBatch:
        counts: dict[str, float] = {}
        for batch, _, weight in micro_batches:
            for name, count in self.recipe.counts(batch).items():
                counts[name] = counts.get(name, 0) + weight * count
        return RankBatch(step, micro_batches, counts)

    @contextlib.contextmanager
    def stream(self, steps: Sequence[int], hardware: Hardware) -> Iterator[Iterator[RankBatch]]:
        """The batches of `steps` in order, prefetched if there are workers."""
        if not hardware.workers or not steps:
            yield (self[step] for step in steps)
            return
        timeout = self.recipe.config.hardware.timeout_seconds
        dataset: Any = SentByMemory(self)
        loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=steps,
            collate_fn=_unchanged,
            num_workers=hardware.workers,
            multiprocessing_context="spawn",
            worker_init_fn=_start_worker,
            pin_memory=hardware.device.type == "cuda",
            timeout=min(timeout, 2e6),  # poll() counts milliseconds in 32 bits
        )
        with block_signals():
            iterator: Any = iter(loader)
        workers = list(iterator._workers)
        try:
            if not all(worker.is_alive() for worker in workers):  # before it was being watched
                raise EOFError
            yield iterator
        except Exception as error:
            # The DataLoader reports a dead worker from a signal handler, so at any line.
            if isinstance(error, OSError | EOFError):
                _await_death(workers)
            if dead := [number for number, worker in enumerate(workers) if worker.exitcode]:
                number, problem = dead[0], "died"
            elif "DataLoader timed out" in str(error):
                number = iterator._rcvd_idx % len(workers)
                problem = f"hung for over --hardware.timeout-seconds {timeout:g}"
            else:
                raise
            pid = workers[number].pid
            raise ProcessFailure(
                f"Loader worker {number} of rank {self.rank} (pid {pid}) {problem}. "
                "Run the same command to go on. If memory ran out, lower --hardware.workers."
            ) from None
        finally:
            _end_workers(iterator)


def _unchanged(rank_batch: Any) -> Any:
    """Replaces the default `collate_fn`, which would turn NumPy arrays into tensors."""
    return rank_batch


def _start_worker(_worker: int) -> None:
    # Ctrl-C and Slurm signal every process, and it is the trainer that decides when to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()


def _await_death(workers: Sequence[Any]) -> None:
    """A dying worker's connections break a moment before it has an exit code."""
    with contextlib.suppress(RuntimeError):  # the DataLoader's own report of it
        ended = wait([worker.sentinel for worker in workers], timeout=2)
        for worker in workers:
            worker.join(None if worker.sentinel in ended else 0)


def _end_workers(iterator: Any) -> None:
    """The DataLoader has no public way to close, and its own last resort is a SIGTERM."""
    with contextlib.suppress(RuntimeError):  # a further report of the same dead worker
        iterator._shutdown_workers()
    for worker in iterator._workers:
        worker.kill()
