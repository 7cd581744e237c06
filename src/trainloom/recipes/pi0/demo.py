"""`trainloom demo pi0`."""

from collections.abc import Callable
from pathlib import Path

from trainloom.engine.reporter import Reporter


def demo(folder: Path, budget: str, command: Callable[..., None], reporter: Reporter) -> None:
    data, run = folder / "episodes", folder / "run"
    reporter.note("In this demo a gripper learns to bring the block that you name to a tray.")
    if not data.exists():
        command("record", "blocks", "--out", data, "--episodes", "1000")
    command("train", "pi0", data, "--out", run, "--budget", budget)
    command("rollout", run, "--episodes", "30", "--video", folder / "rollout.mp4")
    reporter.note(
        "\nFor your own robot, record episodes with LeRobot and run:\n\n"
        "    trainloom check pi0 YOUR_DATA_SET"
    )
