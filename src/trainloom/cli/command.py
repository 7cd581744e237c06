"""What a command's module declares, and what it gets to run with.

Those modules import PyTorch only inside `run`, so that `--help` stays quick.
"""

from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainloom.cli.arguments import Parser
from trainloom.engine.distributed.stop import Stop
from trainloom.terminal import Terminal


class Context(NamedTuple):
    terminal: Terminal
    stop: Stop
    run_command: Callable[[Sequence[str]], None]  # another one, from its words
    started: float  # by `time.monotonic`


class Command(NamedTuple):
    description: str
    add_arguments: Callable[[Parser], None]
    run: Callable[[Namespace, Context], None]
    needs_torch: bool = True
