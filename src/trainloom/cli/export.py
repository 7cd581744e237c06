"""`trainloom export`."""

from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.recipes import registry
from trainloom.terminal import print_result


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    formats = sorted({name for spec in registry.BUILT_IN.values() for name in spec.exporters})
    add = parser.add_argument
    add("--format", metavar="NAME", required=True, help=", ".join(formats))
    add("--out", metavar="PATH", type=Path, required=True, help="a file or a folder")
    add("--robot", metavar="TYPE", help="for a policy that has learnt several")
    parser.add_json()
    parser.add_command_settings()


def run(args: Namespace, context: Context) -> None:
    from trainloom.recipes.loading import load_model

    outputs = outputs_of(args, context.terminal)
    if not args.out.is_dir():
        outputs.check_file(args.out)
    flags = {**args.flags, "hardware.device": "cpu"}
    loaded = load_model(args.model, flags, context.terminal, ["act"] if args.robot else [])
    written = loaded.export(args.format, args.out, outputs, args.robot)
    print_result(args.json, {"path": str(written)}, f"The model is in {written}")


COMMAND = Command("Write a model in another format.", add_arguments, run)
