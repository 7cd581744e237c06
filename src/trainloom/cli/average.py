"""`trainloom average`."""

from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    SCORING_SETTINGS,
    Parser,
    small_count,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.engine.config import settings
from trainloom.recipes import registry
from trainloom.terminal import print_result


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("checkpoints", metavar="RUN", type=Path, nargs="+", help="or some of its checkpoints")
    add("--out", metavar="DIR", type=Path, required=True, help="a new model folder")
    add("--last", metavar="N", type=small_count, help="take only the newest N")
    add("--data", action="append", help="for batch statistics, if the run's has moved")
    parser.add_recipe()
    parser.add_json()
    parser.add_command_settings(SCORING_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    from trainloom.engine.runs import averaging

    outputs_of(args, context.terminal, *args.data or ()).check_folder(args.out)
    source, folders = averaging.choose_checkpoints(args.checkpoints, args.last)
    stored = source.stored_settings() or {}
    spec = registry.get_spec(stored["recipe"])
    config = settings.from_stored(type(spec.default_preset()), stored, source.record)
    config = settings.override(config, args.flags | ({"train": args.data} if args.data else {}))
    averaging.write_mean(spec.recipe_class(), config, folders, args.out, context.terminal)
    names = [folder.name for folder in folders]
    record = {"model": str(args.out), "checkpoints": names}
    print_result(args.json, record, f"The mean of {', '.join(names)} is in {args.out}")


COMMAND = Command("Make one model from the mean of a run's checkpoints.", add_arguments, run)
