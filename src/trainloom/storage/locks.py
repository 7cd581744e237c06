"""Locks that hold across machines on a shared filesystem, and that a dead process does not keep.

They are leases: a file that its holder keeps touching. One whose holder has died on this machine
is taken at once, and any other once it has gone untouched for `LEASE_SECONDS`.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

import filelock

from trainloom.storage import files

LEASE_SECONDS, RENEW_SECONDS = 15.0, 0.5
_may_wait = ContextVar("may_wait", default=True)


class LockHeld(Exception):
    """A live process has the lock."""


def _lease(path: Path) -> filelock.SoftFileLease:
    return filelock.SoftFileLease(
        path, lease_duration=LEASE_SECONDS, heartbeat_interval=RENEW_SECONDS, thread_local=False
    )


@contextlib.contextmanager
def acquire(path: Path) -> Iterator[None]:
    """Take the lock, however long its holder needs. Within `without_waiting`, raises `LockHeld`."""
    lease = _lease(path)
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lease.acquire(blocking=_may_wait.get())
        except filelock.Timeout:
            raise LockHeld from None
    try:
        yield
    finally:
        lease.release()


@contextlib.contextmanager
def without_waiting() -> Iterator[None]:
    token = _may_wait.set(False)
    try:
        yield
    finally:
        _may_wait.reset(token)


@contextlib.contextmanager
def acquire_or_fail(path: Path) -> Iterator[Callable[[], bool]]:
    """Take the lock or raise `LockHeld`. Yields a test of whether it has since been lost."""
    with _flock(path.parent):
        lease, seen = _lease(path), _renewed_at(path)
        with files.writing(path.parent):
            try:
                lease.acquire(cancel_check=lambda: _renewed_at(path) not in (seen, None))
            except filelock.Timeout:
                raise LockHeld from None
        try:
            yield lambda: bool(lease.compromise and lease.compromise.reason != "refresh-failed")
        finally:
            with contextlib.suppress(OSError):
                lease.release()


def _renewed_at(path: Path) -> int | None:
    try:
        with path.open("rb") as file:  # opening makes NFS refresh the attributes it has cached
            return os.fstat(file.fileno()).st_mtime_ns
    except OSError:
        return None


@contextlib.contextmanager
def _flock(folder: Path) -> Iterator[None]:
    """Where the kernel has locks, they also protect a holder that is suspended and cannot renew."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            try:
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LockHeld from None
            except OSError:
                pass  # this filesystem has none
        yield
