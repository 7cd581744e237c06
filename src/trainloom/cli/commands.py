"""Running a parsed command. Only its own module is imported, so each starts quickly."""

import importlib
import os
import shlex
import subprocess
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from trainloom import recipes
from trainloom.cli.parser import COMMANDS, parse
from trainloom.engine.distributed.stop import Stop
from trainloom.errors import ExitReason
from trainloom.terminal import Terminal, printable


def run(args: Namespace, stop: Stop, say: Callable[[ExitReason], None]) -> None:
    find(args.command)(args, Terminal(say), stop)


def find(command: str) -> Callable[[Namespace, Terminal, Stop], None]:
    module, name = COMMANDS[command].handler.split(".")
    return getattr(importlib.import_module(f"trainloom.cli.{module}"), name)


def demo(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    """Print each command before running it, so that the demo teaches them."""

    def command(*words: str | Path) -> None:
        line = list(map(str, words))
        quoted = subprocess.list2cmdline(line) if os.name == "nt" else shlex.join(line)
        terminal.console.print(f"\n$ trainloom {printable(quoted)}", style="bold cyan")
        run(parse(line), stop, terminal.ending)

    folder = args.out or Path("runs") / f"demo-{args.recipe}"
    part = recipes.part(args.recipe, "demo")
    part.demo(folder, args.budget or part.BUDGET, command, terminal)
