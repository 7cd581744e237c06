"""The commands for simulated robots: record and rollout."""

from argparse import Namespace
from pathlib import Path

from trainloom import recipes
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.reporter import Findings
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError, pluralize
from trainloom.storage import files
from trainloom.terminal import Terminal, print_findings, print_result


def record(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.robot import recording, simulators

    simulator = simulators.open_simulator(args.env)
    frames = recording.record(simulator, args.out, args.episodes, args.seed, terminal)
    said = f"{pluralize(args.episodes, 'episode')}, {frames:,} frames in all, are in {args.out}"
    print_result(args.json, {"path": str(args.out), "frames": frames}, said)


def rollout(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.recipes.loading import load_model
    from trainloom.robot import simulators

    simulator = simulators.open_simulator(args.env) if args.env else None
    loaded = load_model(args.model, args.flags, terminal, recipes.TASKS["act"])
    if not simulator:
        robots = getattr(loaded.recipe, "robots", {})
        known = [name for name in robots if name in simulators.NAMES]
        if not known:
            raise TrainloomError(
                f"No simulator has the robot of {args.model}. "
                "Score it with `trainloom eval`, or drive the real one with `trainloom serve`."
            )
        simulator = simulators.simulator_for(known[0], robots[known[0]].tasks)
    given = args.episodes, terminal, args.seed, args.shuffle, args.video
    from trainloom.tasks.rollout import rollout as judge

    found = judge(loaded.inference(terminal, name=simulator.robot), simulator, *given)
    print_findings(args.json, found)
    if not args.shuffle:
        try:
            folder = Path(args.model)
            run = Run(folder.parent if folder.name == "model" else folder)
            _add_to_report(run, simulator.robot, found, args.video)
        except TrainloomError as error:
            terminal.warn(f"The run's report does not show this rollout. {error}")


def _add_to_report(run: Run, env: str, found: Findings, video: Path | None) -> None:
    """Among the last samples, if the model was that of a finished run."""
    from trainloom.engine.report.page import RunReport, write_page
    from trainloom.engine.runs.saved_model import model_step

    if (stored := run.stored_settings()) and model_step(run.model) == stored["steps"]:
        text = run.samples_at(stored["steps"]) / f"{env}.txt"
        said = f"Success in {env}: {found.facts['success']} ({found.facts['95% interval']})"
        files.write_bytes(text, said.encode())
        if video:
            files.write_bytes(text.with_suffix(".mp4"), video.read_bytes())
        else:
            text.with_suffix(".mp4").unlink(missing_ok=True)
        write_page([RunReport(run)], run.report)
