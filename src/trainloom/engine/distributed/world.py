"""The ranks of a run, and what they say to each other. A lone process is a world of one."""

import contextlib
import datetime
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from trainloom.engine.distributed.rendezvous import RankInfo, rendezvous
from trainloom.engine.distributed.watchdog import Watchdog
from trainloom.engine.reporter import Reporter
from trainloom.errors import ProcessFailure, Stopped, TrainloomError

T = TypeVar("T")
_NEVER = datetime.timedelta(days=20)  # collectives wait for ever; the watchdog keeps the time


@dataclass
class World:
    rank: int = 0
    size: int = 1
    # Both use gloo on the host, so they neither wait for a GPU nor disturb the training group.
    _control: Any = None
    _background: Any = None
    _watchdog: Watchdog | None = None
    _meetings: int = 0
    _patient: bool = True

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sum(self, values: Sequence[float]) -> list[float]:
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64)
        with self._meeting():
            dist.all_reduce(total, group=self._control)
        return total.tolist()

    def any(self, *flags: bool) -> list[bool]:
        return [total > 0 for total in self.sum(flags)]

    def gather(self, value: T, background: bool = False) -> list[T]:
        """Every rank's value, on every rank. Only the checkpoint writer is in the `background`."""
        values = [value] * self.size
        if self.size > 1:
            with contextlib.nullcontext() if background else self._meeting():
                group = self._background if background else self._control
                dist.all_gather_object(values, value, group)
        return values

    def lead(self, action: Callable[[], T]) -> T:
        """Rank 0 acts, and every rank gets the result."""
        result: list[Any] = [action() if self.leads else None]
        if self.size > 1:
            with self._meeting():
                dist.broadcast_object_list(result, 0, self._control)
        return result[0]

    def doing(self, what: str, patient: bool = False, order: int = 0) -> None:
        """Tell the watchdog of progress. Work that is `patient` has no time limit.

        Between two meetings, the rank with the lowest `order` is the one that holds up the rest.
        """
        self._patient = patient
        if self._watchdog:
            self._watchdog.at([self._meetings, order], what, patient)

    @contextlib.contextmanager
    def _meeting(self) -> Iterator[None]:
        """Ranks that wait here are ahead of any that has not arrived."""
        assert self._watchdog
        self._watchdog.at(
            [self._meetings, sys.maxsize], "waiting for the other ranks", self._patient
        )
        yield
        self._meetings += 1
        self.doing("working", self._patient)


@contextlib.contextmanager
def process_group(
    place: RankInfo, device: torch.device, timeout: float, reporter: Reporter
) -> Iterator[World]:
    """Within this, a rank that fails takes all the others with it, and each can say why."""
    if place.size == 1:
        yield World()
        return
    if device.type == "mps":
        raise TrainloomError(
            "MPS takes one process. Drop --processes, or use --hardware.device cpu."
        )
    store = rendezvous(place, timeout)
    # A connection of its own, since a blocking call holds up every other on the same one.
    own_store = store.clone()  # type: ignore[attr-defined]
    watchdog = Watchdog(own_store, place.rank, place.size, timeout, reporter.ending)
    try:
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(
            backend, store=store, rank=place.rank, world_size=place.size, timeout=_NEVER
        )
        groups = [dist.new_group(backend="gloo", timeout=_NEVER) for _ in range(2)]
        world = World(place.rank, place.size, groups[0], groups[1], watchdog)
        world.doing("starting", patient=True)
        yield world
        world.any(True)  # no rank leaves while another may need it
    except (TrainloomError, Stopped) as ending:
        watchdog.announce(ending)
        raise
    except Exception as error:
        if isinstance(error, RuntimeError) and (cause := watchdog.explain()):
            watchdog.announce(cause)
            raise cause from None
        watchdog.announce(
            ProcessFailure(f"Rank {place.rank} failed with {error!r}. See its traceback.")
        )
        raise
    finally:
        watchdog.close()
    dist.destroy_process_group()
