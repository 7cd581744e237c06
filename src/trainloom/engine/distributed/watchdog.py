"""Detecting that another rank has failed, died or hung, and naming it.

A collective that waits for a lost rank cannot name it. So every rank posts a heartbeat and its
position to the rendezvous store, from a thread. A second thread monitors the heartbeats, because
the first blocks when the store's own host is the one that is lost.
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
GRACE_SECONDS = 3.0  # for the main thread to hit the same error and exit cleanly
WORKER_SECONDS = 8.0  # for a loader to time out first, end its hung worker and name it
_EXIT_TYPES = {cls.__name__: cls for cls in (ProcessFailure, Stopped, TrainloomError)}


class _Heartbeat(NamedTuple):
    beat: int
    position: list[int]  # every rank passes the same positions, in rising order
    activity: str
    host: str


class Watchdog:
    def __init__(
        self,
        store: dist.Store,
        rank: int,
        size: int,
        timeout: float,
        report_exit: Callable[[ExitReason], None],
    ) -> None:
        self._store, self._rank, self._size = store, rank, size
        self._timeout, self._report_exit = timeout, report_exit
        self._progress: tuple[list[int], str, bool] = ([0], "starting", False)
        self._heartbeats = [_Heartbeat(-1, [0], "starting", "its machine")] * size
        self._announced: ExitReason | None = None
        self._to_announce: str | None = None
        # Time is counted in the monitor's ticks, so suspending the whole job causes no timeout.
        self._silent_seconds = [0.0] * size
        self._store_silent_seconds = 0.0
        self._stalled_seconds = 0.0
        self._done = threading.Event()
        self._threads = [
            threading.Thread(target=f, daemon=True) for f in (self._send_heartbeats, self._monitor)
        ]
        for thread in self._threads:
            thread.start()

    def report_progress(self, position: list[int], activity: str, no_timeout: bool = False) -> None:
        """With `no_timeout`, the activity may take any time while every rank is alive."""
        self._progress = (position, activity, no_timeout)
        self._stalled_seconds = 0.0

    def announce(self, reason: ExitReason) -> None:
        """Tell the other ranks why this one is exiting."""
        type_name = next(name for name, cls in _EXIT_TYPES.items() if isinstance(reason, cls))
        self._to_announce = json.dumps([type_name, str(reason)])
        deadline = time.monotonic() + GRACE_SECONDS
        while not self._announced and time.monotonic() < deadline:
            time.sleep(0.02)
        time.sleep(2 * TICK_SECONDS)  # the store may end with this process

    def explain(self) -> ExitReason | None:
        """After a collective has failed: the other rank's failure that caused it, if any."""
        deadline = time.monotonic() + GRACE_SECONDS
        while not self._announced and time.monotonic() < deadline:
            time.sleep(0.02)
        return self._announced or self._check_lost(GRACE_SECONDS - 1)

    def close(self) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join(1)

    def _send_heartbeats(self) -> None:
        host, beat = socket.gethostname(), 0
        keys = [f"post/{rank}" for rank in range(self._size)]
        with contextlib.suppress(RuntimeError):  # the store is gone, which the monitor will notice
            while True:
                beat += 1
                self._store.set(keys[self._rank], json.dumps([beat, *self._progress[:2], host]))
                if self._to_announce:
                    self._store.compare_set("ending", "", self._to_announce)
                if self._store.check(["ending"]):
                    type_name, message = json.loads(self._store.get("ending"))
                    self._announced = _EXIT_TYPES[type_name](message)
                for rank, raw in enumerate(self._store.multi_get(keys)):
                    heartbeat = _Heartbeat(*json.loads(raw))
                    if heartbeat.beat != self._heartbeats[rank].beat:
                        self._heartbeats[rank], self._silent_seconds[rank] = heartbeat, 0.0
                self._store_silent_seconds = 0.0
                if self._done.wait(TICK_SECONDS):
                    return

    def _monitor(self) -> None:
        while not self._done.wait(TICK_SECONDS):
            self._store_silent_seconds += TICK_SECONDS
            self._stalled_seconds += TICK_SECONDS
            for rank in range(self._size):
                self._silent_seconds[rank] += TICK_SECONDS
            if reason := self._announced or self._check_lost(self._timeout) or self._check_hung():
                self.announce(reason)
                if not self._done.wait(GRACE_SECONDS):
                    self._report_exit(self._announced or reason)
                    os._exit(reason.status)  # the main thread is stuck in a collective

    def _check_lost(self, seconds: float) -> ProcessFailure | None:
        if self._store_silent_seconds > seconds:
            return _failure("Rank 0, or the launcher on its machine, died or stopped answering.")
        # The store answered a moment ago, so silence beyond that is the rank's own.
        silences = [total - self._store_silent_seconds for total in self._silent_seconds]
        if lost := [rank for rank, silence in enumerate(silences) if silence > seconds]:
            return _failure(f"{self._name_ranks(lost)} died or stopped answering.")
        return None

    def _check_hung(self) -> ProcessFailure | None:
        if self._progress[2] or self._stalled_seconds < self._timeout + WORKER_SECONDS:
            return None
        positions = [heartbeat.position for heartbeat in self._heartbeats]
        last = min(positions)
        ranks = [rank for rank, position in enumerate(positions) if position == last]
        return _failure(
            f"{self._name_ranks(ranks)} hung while {self._heartbeats[ranks[0]].activity}, for over "
            f"--hardware.timeout-seconds {self._timeout:g}."
        )

    def _name_ranks(self, ranks: list[int]) -> str:
        return "Rank " + abridge(f"{rank} on {self._heartbeats[rank].host}" for rank in ranks)


def _failure(cause: str) -> ProcessFailure:
    return ProcessFailure(f"{cause} Run the same command to go on from the last checkpoint.")
