"""`trainloom demo flow-tts`."""

from collections.abc import Callable
from pathlib import Path

from trainloom.audio.synthetic import made_up
from trainloom.audio.voice.demo import demonstrate
from trainloom.engine.reporter import Reporter

BUDGET = "60s"
TRAIN = 400


def demo(folder: Path, budget: str, command: Callable[..., None], reporter: Reporter) -> None:
    demonstrate("flow-tts", made_up(TRAIN + 1), folder, budget, command, reporter)
