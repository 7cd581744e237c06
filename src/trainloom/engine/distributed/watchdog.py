"""Noticing that another rank has failed, died or hung, and saying which.

A collective that waits for a lost rank cannot name it. So every rank posts a heartbeat and its
position to the rendezvous store, from a thread. A second thread judges what it hears, because the
first blocks when the store's own host is the one that is lost.
"""

import contextlib
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import torch.distributed as dist

from trainloom.errors import ExitReason, ProcessFailure, Stopped, TrainloomError, abridge

TICK_SECONDS = 0.25
GRACE_SECONDS = 3.0  # for the main thread to meet the same error and leave in good order
WORKER_SECONDS = 8.0  # for a loader to time out first, end its hung worker and name it
_KINDS = {kind.__name__: kind for kind in (ProcessFailure, Stopped, TrainloomError)}


class _Post(NamedTuple):
    beat: int
    position: list[int]  # every rank passes the same positions, in rising order
    doing: str
    host: str


class Watchdog:
    def __init__(
        self,
        store: dist.Store,
        rank: int,
        size: int,
        timeout: float,
        say: Callable[[ExitReason], None],
    ) -> None:
        self._store, self._rank, self._size = store, rank, size
        self._timeout, self._say = timeout, say
        self._at: tuple[list[int], str, bool] = ([0], "starting", False)
        self._posts = [_Post(-1, [0], "starting", "its machine")] * size
        self._announced: ExitReason | None = None
        self._to_announce: str | None = None
        # Time is counted in the judge's ticks, so a job that is suspended as a whole is not blamed.
        self._silent, self._store_silent, self._stalled = [0.0] * size, 0.0, 0.0
        self._done = threading.Event()
        self._threads = [threading.Thread(target=f, daemon=True) for f in (self._post, self._judge)]
        for thread in self._threads:
            thread.start()

    def at(self, position: list[int], doing: str, patient: bool = False) -> None:
        """Report progress. Work that is `patient` may take any time, while every rank lives."""
        self._at, self._stalled = (position, doing, patient), 0.0

    def announce(self, ending: ExitReason) -> None:
        """Tell the other ranks why this one is leaving."""
        kind = next(name for name, kind in _KINDS.items() if isinstance(ending, kind))
        self._to_announce = json.dumps([kind, str(ending)])
        deadline = time.monotonic() + GRACE_SECONDS
        while not self._announced and time.monotonic() < deadline:
            time.sleep(0.02)
        time.sleep(2 * TICK_SECONDS)  # the store may end with this process

    def explain(self) -> ExitReason | None:
        """After a collective has failed: the other rank's fault behind it, if there is one."""
        deadline = time.monotonic() + GRACE_SECONDS
        while not self._announced and time.monotonic() < deadline:
            time.sleep(0.02)
        return self._announced or self._lost(GRACE_SECONDS - 1)

    def close(self) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join(1)

    def _post(self) -> None:
        host, beat = socket.gethostname(), 0
        keys = [f"post/{rank}" for rank in range(self._size)]
        with contextlib.suppress(RuntimeError):  # the store is gone, which the judge will notice
            while True:
                beat += 1
                self._store.set(keys[self._rank], json.dumps([beat, *self._at[:2], host]))
                if self._to_announce:
                    self._store.compare_set("ending", "", self._to_announce)
                if self._store.check(["ending"]):
                    kind, message = json.loads(self._store.get("ending"))
                    self._announced = _KINDS[kind](message)
                for rank, raw in enumerate(self._store.multi_get(keys)):
                    if (post := _Post(*json.loads(raw))).beat != self._posts[rank].beat:
                        self._posts[rank], self._silent[rank] = post, 0.0
                self._store_silent = 0.0
                if self._done.wait(TICK_SECONDS):
                    return

    def _judge(self) -> None:
        while not self._done.wait(TICK_SECONDS):
            self._store_silent += TICK_SECONDS
            self._stalled += TICK_SECONDS
            for rank in range(self._size):
                self._silent[rank] += TICK_SECONDS
            if ending := self._announced or self._lost(self._timeout) or self._hung():
                self.announce(ending)
                if not self._done.wait(GRACE_SECONDS):
                    self._say(self._announced or ending)
                    os._exit(ending.status)  # the main thread is stuck in a collective

    def _lost(self, seconds: float) -> ProcessFailure | None:
        if self._store_silent > seconds:
            return _fault("Rank 0, or the launcher on its machine, died or stopped answering.")
        # The store answered a moment ago, so silence beyond that is the rank's own.
        silent = [r for r in range(self._size) if self._silent[r] - self._store_silent > seconds]
        return _fault(f"{self._name(silent)} died or stopped answering.") if silent else None

    def _hung(self) -> ProcessFailure | None:
        if self._at[2] or self._stalled < self._timeout + WORKER_SECONDS:
            return None
        last = min(post.position for post in self._posts)
        ranks = [rank for rank, post in enumerate(self._posts) if post.position == last]
        return _fault(
            f"{self._name(ranks)} hung while {self._posts[ranks[0]].doing}, for over "
            f"--hardware.timeout-seconds {self._timeout:g}."
        )

    def _name(self, ranks: list[int]) -> str:
        return "Rank " + abridge(f"{rank} on {self._posts[rank].host}" for rank in ranks)


def _fault(cause: str) -> ProcessFailure:
    return ProcessFailure(f"{cause} Run the same command to go on from the last checkpoint.")
