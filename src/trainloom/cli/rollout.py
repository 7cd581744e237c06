"""`trainloom rollout`."""

import contextlib
from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    HARDWARE_SETTINGS,
    Parser,
    between,
    episode_count,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.cli.record import ENV_HELP
from trainloom.engine.reporter import Findings
from trainloom.errors import TrainloomError
from trainloom.storage import files
from trainloom.terminal import print_findings


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("--env", metavar="NAME", help=f"{ENV_HELP} [what the model learnt]")
    add("--episodes", metavar="N", type=episode_count, default=100, help="[100]")
    add("--shuffle", action="store_true", help="give each scene another one's instruction")
    add(
        "--delay",
        metavar="STEPS",
        type=between(0, 10**4),
        default=0,
        help="that a chunk takes to compute [0]",
    )
    add("--unguided", action="store_true", help="with --delay: without real-time chunking")
    add("--video", metavar="FILE", type=Path, help="an .mp4 of the first ten episodes")
    parser.add_seed()
    parser.add_json()
    parser.add_command_settings(HARDWARE_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    from trainloom.recipes.loading import load_model
    from trainloom.robot import simulators
    from trainloom.tasks.rollout import rollout

    terminal, video = context.terminal, args.video
    outputs = outputs_of(args, terminal)
    if video:
        if video.suffix.lower() != ".mp4":
            raise TrainloomError(f"{video} cannot be the video. Give a name that ends in .mp4.")
        outputs.check_file(video)
    simulator = args.env and simulators.open_simulator(args.env)
    policy = load_model(args.model, args.flags, terminal, ["act"]).policy(terminal)
    if not simulator:
        if not (simulated := [name for name in policy.robots if name in simulators.NAMES]):
            raise TrainloomError(
                f"No simulator has the robot of {args.model}. "
                "Score it with `trainloom eval`, or drive the real one with `trainloom serve`."
            )
        policy = policy.for_robot(simulated[0])
        simulator = simulators.simulator_for(simulated[0], policy.instructions)
    with outputs.staged(video) if video else contextlib.nullcontext() as draft:
        options = (
            args.episodes,
            terminal,
            args.seed,
            args.shuffle,
            draft,
            args.delay,
            not args.unguided,
        )
        findings = rollout(policy.for_robot(simulator.robot), simulator, *options)
    if video:
        findings.record["video"] = findings.facts["video"] = str(video)
    print_findings(args.json, findings)
    if not (args.shuffle or args.delay):
        folder = Path(args.model)
        run_folder = folder.parent if folder.name == "model" else folder
        try:
            _add_to_report(run_folder, simulator.robot, findings, video)
        except TrainloomError as error:
            terminal.warn(f"The run's report does not show this rollout. {error}")


def _add_to_report(folder: Path, env: str, findings: Findings, video: Path | None) -> None:
    """Among the model's samples, if the model was that of a finished run."""
    from trainloom.engine.report.page import RunReport, write_page
    from trainloom.engine.runs.run import Run
    from trainloom.engine.runs.saved_model import finished_record

    run = Run(folder)
    if (stored := run.stored_settings()) and finished_record(run, stored["steps"]):
        text = run.samples_at(RunReport(run).verdict.step) / f"{env}.txt"
        result = f"Success in {env}: {findings.facts['success']} ({findings.facts['95% interval']})"
        files.write_bytes(text, result.encode())
        if video:
            files.write_bytes(text.with_suffix(".mp4"), video.read_bytes())
        else:
            text.with_suffix(".mp4").unlink(missing_ok=True)
        write_page([RunReport(run)], run.report)


COMMAND = Command(
    "Let a policy drive a simulated robot, and count its successes.", add_arguments, run
)
