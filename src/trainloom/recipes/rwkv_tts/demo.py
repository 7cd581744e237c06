"""`trainloom demo rwkv-tts`."""

from collections.abc import Callable
from pathlib import Path

from trainloom.engine.reporter import Reporter
from trainloom.recipes.shared.demo_corpus import synthetic_sentences
from trainloom.recipes.shared.tts_demo import demonstrate

NUM_PHRASES = 200


def demo(folder: Path, budget: str, command: Callable[..., None], reporter: Reporter) -> None:
    """Three words of each sentence, since a minute is too short to learn to follow a whole one."""
    phrases = synthetic_sentences(NUM_PHRASES, slots=slice(2, 5)) * 3
    demonstrate("rwkv-tts", phrases, folder, budget, command, reporter)
