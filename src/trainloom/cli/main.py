"""The entry point: signals, errors and exit statuses."""

import contextlib
import importlib
import io
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from types import FrameType

from trainloom.cli.command import Context
from trainloom.cli.launch import launch
from trainloom.cli.parser import COMMANDS, parse
from trainloom.engine.distributed import processes
from trainloom.engine.distributed.stop import Stop
from trainloom.errors import ExitReason, Stopped, TrainloomError, printable
from trainloom.storage import files, holds
from trainloom.terminal import Terminal


def main(argv: Sequence[str] | None = None) -> int:
    return _run(sys.argv[1:] if argv is None else argv, _print_exit_reason)


def _run(argv: Sequence[str], report_exit: Callable[[ExitReason], None]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    stop, is_rank = Stop(), "RANK" in os.environ
    try:
        with _stop_on_signals(stop), files.path_errors():
            args = parse(argv)
            if args.command in ("train", "prepare") and args.processes > 1 and not is_rank:
                launch(_run, argv, args.processes, stop)
                return 0
            _execute(args, Terminal(report_exit), stop)
    except BrokenPipeError:  # as in `trainloom transcribe ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (TrainloomError, Stopped) as reason:
        report_exit(reason)
        if "torch" in sys.modules and sys.modules["torch"].distributed.is_initialized():
            sys.stderr.flush()
            os._exit(reason.status)  # tearing down a broken process group can hang or abort
        return reason.status
    return 0


def _execute(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    command, started = COMMANDS[args.command], time.monotonic()
    if command.needs_torch:
        with stop.deferred():  # an exception inside torch's import can abort the process
            importlib.import_module("torch")
        if stop.requested:
            stop.request()
    context = Context(terminal, stop, lambda argv: _execute(parse(argv), terminal, stop), started)
    with holds.holding(getattr(args, "data", None) or f"trainloom {args.command}"):
        command.run(args, context)


def _print_exit_reason(reason: ExitReason) -> None:
    prefix = "" if isinstance(reason, Stopped) else "error: "
    print(prefix + printable(str(reason)), file=sys.stderr, flush=True)


@contextlib.contextmanager
def _stop_on_signals(stop: Stop) -> Iterator[None]:
    interrupts = 0

    def handle(number: int, _frame: FrameType | None) -> None:
        nonlocal interrupts
        interrupts += number == signal.SIGINT
        if interrupts > 1:
            os._exit(Stopped.status)  # as safe as any kill
        if not stop.requested:
            stop.request()

    previous_handlers = {number: signal.signal(number, handle) for number in processes.STOP_SIGNALS}
    try:
        processes.unblock_signals()
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
