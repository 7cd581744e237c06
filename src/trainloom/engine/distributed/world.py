"""The ranks of a run, and their host-side collectives. A single process is a world of size 1."""

import contextlib
import datetime
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from trainloom.engine.distributed.interface import choose_interface
from trainloom.engine.distributed.ranks import RankInfo
from trainloom.engine.distributed.rendezvous import rendezvous
from trainloom.engine.distributed.watchdog import Watchdog
from trainloom.engine.reporter import Reporter
from trainloom.errors import ProcessFailure, Stopped, TrainloomError

T = TypeVar("T")
_NEVER = datetime.timedelta(days=20)  # the watchdog times collectives out instead


@dataclass
class World:
    rank: int = 0
    size: int = 1
    # Both use gloo on the host, so they neither wait for a GPU nor disturb the training group.
    _control: Any = None
    _background: Any = None
    _watchdog: Watchdog | None = None
    _num_collectives: int = 0
    _no_timeout: bool = True

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, values: Sequence[float]) -> list[float]:
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64)
        with self._collective():
            dist.all_reduce(total, group=self._control)
        return total.tolist()

    def any(self, *flags: bool) -> list[bool]:
        return [total > 0 for total in self.sum(flags)]

    def gather(self, value: T, background: bool = False) -> list[T]:
        """Every rank's value, on every rank. Only the checkpoint writer is in the `background`."""
        values = [value] * self.size
        if self.size > 1:
            with contextlib.nullcontext() if background else self._collective():
                group = self._background if background else self._control
                dist.all_gather_object(values, value, group)
        return values

    def run_on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0, and broadcast its result."""
        result: list[Any] = [action() if self.is_main else None]
        if self.size > 1:
            with self._collective():
                dist.broadcast_object_list(result, 0, self._control)
        return result[0]

    def report_progress(self, activity: str, no_timeout: bool = False, order: int = 0) -> None:
        """Tell the watchdog what this rank is doing.

        Between two collectives, the rank with the lowest `order` is the one that holds up the rest.
        """
        self._no_timeout = no_timeout
        if self._watchdog:
            self._watchdog.report_progress([self._num_collectives, order], activity, no_timeout)

    @contextlib.contextmanager
    def _collective(self) -> Iterator[None]:
        """Ranks that wait here are ahead of any that has not arrived."""
        assert self._watchdog
        self._watchdog.report_progress(
            [self._num_collectives, sys.maxsize], "waiting for the other ranks", self._no_timeout
        )
        yield
        self._num_collectives += 1
        self.report_progress("working", self._no_timeout)


@contextlib.contextmanager
def process_group(
    rank_info: RankInfo, device: torch.device, timeout: float, reporter: Reporter
) -> Iterator[World]:
    """Within this, one rank's failure ends all the others, and each reports the cause."""
    if rank_info.size == 1:
        yield World()
        return
    if device.type == "mps":
        raise TrainloomError(
            "MPS takes one process. Drop --processes, or use --hardware.device cpu."
        )
    store = rendezvous(rank_info, timeout)
    # A connection of its own, since a blocking call holds up every other on the same one.
    watchdog_store = store.clone()  # type: ignore[attr-defined]
    watchdog = Watchdog(watchdog_store, rank_info.rank, rank_info.size, timeout, reporter.ending)
    try:
        choose_interface(store, rank_info)
        backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
        dist.init_process_group(
            backend, store=store, rank=rank_info.rank, world_size=rank_info.size, timeout=_NEVER
        )
        groups = [dist.new_group(backend="gloo", timeout=_NEVER) for _ in range(2)]
        world = World(rank_info.rank, rank_info.size, groups[0], groups[1], watchdog)
        world.report_progress("starting", no_timeout=True)
        yield world
        world.any(True)  # no rank leaves while another may need it
    except (TrainloomError, Stopped) as reason:
        watchdog.announce(reason)
        raise
    except Exception as error:
        if isinstance(error, RuntimeError) and (cause := watchdog.explain()):
            watchdog.announce(cause)
            raise cause from None
        watchdog.announce(
            ProcessFailure(f"Rank {rank_info.rank} failed with {error!r}. See its traceback.")
        )
        raise
    finally:
        watchdog.close()
    dist.destroy_process_group()
