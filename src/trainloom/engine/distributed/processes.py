"""Starting child processes that leave stopping to their parent and never outlive it."""

import contextlib
import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator
from multiprocessing import resource_tracker
from typing import Any

STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, n)]
_PR_SET_PDEATHSIG = 1


@contextlib.contextmanager
def block_signals() -> Iterator[None]:
    """Children started here block stop signals, which would kill them while they import."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it later would undo the mask
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def unblock_signals() -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


class SentByMemory:
    """An argument of a spawned process, which receives `value` itself.

    `spawn` writes its arguments to a pipe. If they overfill it, the parent waits until the child
    has imported everything, and for ever if the child dies first.
    """

    def __init__(self, value: object) -> None:
        pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._memory = multiprocessing.RawArray("B", len(pickled))
        ctypes.memmove(self._memory, pickled, len(pickled))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._memory,)


def die_with_parent() -> None:
    if sys.platform == "linux":  # the kernel's way also ends a child that is frozen
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
