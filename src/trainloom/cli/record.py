"""`trainloom record`."""

from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    Parser,
    episode_count,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.errors import pluralize
from trainloom.terminal import print_result

ENV_HELP = "blocks, metaworld, or the latter with its tasks, as metaworld:reach,push"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("env", metavar="ENV", help=ENV_HELP)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder")
    parser.add_argument("--episodes", metavar="N", type=episode_count, default=100, help="[100]")
    parser.add_argument("--human", action="store_true", help="with a person's pauses and wavering")
    parser.add_seed()
    parser.add_json()


def run(args: Namespace, context: Context) -> None:
    from trainloom.robot import recording, simulators

    outputs_of(args, context.terminal).check_folder(args.out)
    simulator = simulators.open_simulator(args.env)
    frames = recording.record(
        simulator, args.out, args.episodes, args.seed, context.terminal, args.human
    )
    text = f"{pluralize(args.episodes, 'episode')}, {frames:,} frames in all, are in {args.out}"
    print_result(args.json, {"path": str(args.out), "frames": frames}, text)


COMMAND = Command(
    "Record a simulated robot's scripted expert as a LeRobot data set.",
    add_arguments,
    run,
    needs_torch=False,
)
