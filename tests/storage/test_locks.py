"""Locks on a filesystem without flock, whose holders may be on other machines."""

import errno
import fcntl
import socket
import subprocess
import sys
import time

import pytest

from tests.processes import ROOT
from trainloom.storage import locks

HOLDER = """
import socket, sys, time
from pathlib import Path
socket.gethostname = lambda: sys.argv[2]
from trainloom.storage import locks
locks.LEASE_SECONDS, locks.RENEW_SECONDS = 3.0, 0.1
with locks.acquire(Path(sys.argv[1])):
    print(flush=True)
    time.sleep(60)
"""


@pytest.fixture(autouse=True)
def no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.1)


@pytest.mark.parametrize("host", [socket.gethostname(), "another-machine"], ids=["here", "there"])
def test_a_live_holder_is_respected_and_a_dead_one_is_not(tmp_path, host):
    command = [sys.executable, "-c", HOLDER, tmp_path / ".lock", host]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as holder:
        holder.stdout.readline()
        with pytest.raises(locks.LockHeld), locks.acquire_or_fail(tmp_path / ".lock"):
            pass
        holder.kill()
    with locks.acquire_or_fail(tmp_path / ".lock") as lost:
        assert not lost()
    assert not list(tmp_path.iterdir())


def test_a_holder_learns_that_its_lock_was_taken(tmp_path):
    with locks.acquire_or_fail(tmp_path / ".lock") as lost:
        (tmp_path / ".lock").unlink()
        deadline = time.monotonic() + 30
        while not lost():
            assert time.monotonic() < deadline
            time.sleep(0.05)
