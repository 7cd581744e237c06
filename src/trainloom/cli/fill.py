"""`trainloom fill`."""

from argparse import Namespace

from trainloom.cli.arguments import (
    HARDWARE_SETTINGS,
    Parser,
    small_count,
)
from trainloom.cli.command import Command, Context
from trainloom.terminal import print_result


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("text", metavar="TEXT", help="with [MASK] in place of one token or more")
    add("--top", metavar="N", type=small_count, default=5, help="guesses for each mask [5]")
    parser.add_json()
    parser.add_command_settings(HARDWARE_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    from trainloom.recipes.loading import load_model

    terminal = context.terminal
    encoder = load_model(args.model, args.flags, terminal, ["fill"]).encoder(terminal)
    masks = encoder.fill(args.text, args.top)
    tables = [
        "\n".join(f"{guess['probability']:6.1%}  {guess['token']}" for guess in guesses)
        for guesses in masks
    ]
    print_result(args.json, {"masks": masks}, "\n\n".join(tables))


COMMAND = Command("Predict the tokens that [MASK] hides in a text.", add_arguments, run)
