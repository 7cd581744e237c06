"""`trainloom demo`."""

from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.errors import TrainloomError, printable, quoted
from trainloom.recipes import registry
from trainloom.recipes.spec import force
from trainloom.storage.outputs import require_unowned


def add_arguments(parser: Parser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", nargs="?", default="asr", help="[asr]")
    parser.add_argument("--out", metavar="DIR", type=Path, help="[runs/demo-RECIPE]")
    parser.add_argument("--budget", help="time to train for [60s, or 5m for pi0]")


def run(args: Namespace, context: Context) -> None:
    def command(*words: str | Path) -> None:
        """Prints it first, so that the demo teaches the commands."""
        line = list(map(str, words))
        context.terminal.console.print(
            f"\n$ trainloom {printable(quoted(line))}", style="bold cyan"
        )
        context.run_command(line)

    spec = registry.get_spec(name := registry.register(args.recipe))
    if not spec.demo:
        known = ", ".join(name for name, spec in registry.BUILT_IN.items() if spec.demo)
        raise TrainloomError(f"The {name} recipe has no demo. These have one: {known}.")
    folder = args.out or Path("runs") / f"demo-{name.removesuffix('.py')}"
    require_unowned(folder)
    force(spec.demo)(folder, args.budget or spec.demo_budget, command, context.terminal)


COMMAND = Command(
    "Train a model on synthetic data, to see how it all works.",
    add_arguments,
    run,
    needs_torch=False,
)
