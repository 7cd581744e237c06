"""`trainloom demo flow-tts`."""

from collections.abc import Callable
from pathlib import Path

from trainloom.engine.reporter import Reporter
from trainloom.recipes.shared.demo_corpus import synthetic_sentences
from trainloom.recipes.shared.tts_demo import demonstrate

NUM_TRAIN_SENTENCES = 400


def demo(folder: Path, budget: str, command: Callable[..., None], reporter: Reporter) -> None:
    demonstrate(
        "flow-tts", synthetic_sentences(NUM_TRAIN_SENTENCES + 1), folder, budget, command, reporter
    )
