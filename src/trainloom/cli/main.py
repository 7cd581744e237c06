"""The entry point: signals, errors and exit statuses."""

import contextlib
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from types import FrameType

from trainloom.cli.parser import parse
from trainloom.engine.stop import Stop
from trainloom.errors import Stopped, TrainloomError

MISTAKE, STOPPED = 2, 75  # 75 is EX_TEMPFAIL: try again later
_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, n)]


def main(words: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    stop = Stop()
    try:
        with _signals_stop(stop):
            args = parse(sys.argv[1:] if words is None else words)
            with stop.deferred():  # an exception inside torch's import can abort the process
                from trainloom.cli import commands
            if stop.requested:
                stop.request()
            commands.run(args, stop)
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        return STOPPED
    except BrokenPipeError:  # as in `trainloom transcribe ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (TrainloomError, PermissionError) as error:
        from trainloom.cli.terminal import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        return MISTAKE
    return 0


@contextlib.contextmanager
def _signals_stop(stop: Stop) -> Iterator[None]:
    def handle(number: int, _frame: FrameType | None) -> None:
        if stop.requested and number == signal.SIGINT:
            os._exit(STOPPED)  # as safe as any kill
        stop.request()

    before = {number: signal.signal(number, handle) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
