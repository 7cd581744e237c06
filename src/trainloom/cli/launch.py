"""`--processes N`: start this machine's ranks, forward signals, and leave no orphans."""

import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from trainloom.cores import usable_cores
from trainloom.engine.distributed.processes import block_signals, die_with_parent
from trainloom.engine.distributed.stop import Stop
from trainloom.errors import ExitReason, ProcessFailure

GRACE_SECONDS = 3.0  # for the other ranks to exit on their own, once one has failed

# Runs a command, passes any exit reason to the callback, and returns the exit status.
Command = Callable[[Sequence[str], Callable[[ExitReason], None]], int]


def launch(command: Command, argv: Sequence[str], processes: int, stop: Stop) -> None:
    """Raises the first exit reason that any rank reports, so that it is printed once."""
    context = multiprocessing.get_context("spawn")
    exit_reasons, report = context.Pipe(duplex=False)
    with socket.create_server(("127.0.0.1", 0)) as listener, stop.deferred():
        environment = _environment(processes, listener.getsockname()[1])
        inherited = None if sys.platform == "win32" else listener
        if not inherited:  # there a socket is no file descriptor, so rank 0 binds the port itself
            listener.close()
        ranks: list[BaseProcess] = [
            context.Process(
                target=_run_rank,
                args=(command, argv, environment, rank, inherited if rank == 0 else None, report),
            )
            for rank in range(processes)
        ]
        try:
            with block_signals():
                for process in ranks:
                    process.start()
            killed = _supervise(ranks, stop)
        finally:
            for process in ranks:
                if process.pid is not None:
                    process.kill()
                    process.join()
    if killed:
        raise ProcessFailure(f"{killed} Run the same command to go on from the last checkpoint.")
    if exit_reasons.poll():
        raise exit_reasons.recv()
    if any(process.exitcode for process in ranks):
        raise ProcessFailure("A rank failed. Its own output is above.")


def _environment(processes: int, port: int) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": str(max(1, usable_cores() // processes))}
    if loopback := {"linux": "lo", "darwin": "lo0"}.get(sys.platform):
        defaults["GLOO_SOCKET_IFNAME"] = loopback  # nothing outside this machine need reach them
    return {
        **{name: os.environ.get(name, value) for name, value in defaults.items()},
        "WORLD_SIZE": str(processes),
        "LOCAL_WORLD_SIZE": str(processes),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }


def _run_rank(
    command: Command,
    argv: Sequence[str],
    environment: dict[str, str],
    rank: int,
    listener: socket.socket | None,
    report: Connection,
) -> None:
    die_with_parent()
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank))
    if listener:
        os.environ["TRAINLOOM_STORE_FD"] = str(listener.detach())
    sys.exit(command(argv, report.send))


def _supervise(ranks: list[BaseProcess], stop: Stop) -> str | None:
    """Wait for the ranks. Returns a message if one was killed, since it could not report that."""
    stop_sent, deadline = False, None
    while True:
        statuses = [process.exitcode for process in ranks]
        for rank, status in enumerate(statuses):
            if status is not None and status < 0 and deadline is None:
                name = signal.strsignal(-status)
                return f"Rank {rank} (pid {ranks[rank].pid}) died of signal {-status} ({name})."
        if any(statuses):
            deadline = deadline or time.monotonic() + GRACE_SECONDS
        if None not in statuses or (deadline and time.monotonic() > deadline):
            return None
        alive = [p for p, status in zip(ranks, statuses, strict=True) if status is None]
        if stop.requested and not stop_sent and sys.platform != "win32":  # there Ctrl-C reaches all
            stop_sent = True
            for process in alive:
                process.terminate()
        wait([process.sentinel for process in alive], timeout=0.1)
