"""`trainloom demo asr`: train on a small synthetic corpus, and transcribe held-out sentences."""

from collections.abc import Callable
from pathlib import Path

from trainloom.engine.reporter import Reporter
from trainloom.recipes.shared.demo_corpus import VOICES, synthetic_sentences, write_corpus

NUM_TRAIN, NUM_TEST, NUM_SHOWN = 600, 40, 4


def demo(folder: Path, budget: str, command: Callable[..., None], reporter: Reporter) -> None:
    sentences = synthetic_sentences(NUM_TRAIN + NUM_TEST)
    train, test, run = folder / "train", folder / "test", folder / "run"
    reporter.note(
        f"This demo's speech is synthetic: espeak-ng reads {NUM_TRAIN} made-up sentences in "
        f"{len(VOICES)} voices.\nReal speech is harder, and needs more data and time."
    )
    write_corpus(train, sentences[:NUM_TRAIN], reporter)
    write_corpus(test, sentences[NUM_TRAIN:], reporter)

    command("train", "asr", train, "--out", run, "--budget", budget)
    command("eval", run, test)
    reporter.note("\nThese sentences were not in the training data:")
    reporter.note("\n".join(sentences[NUM_TRAIN : NUM_TRAIN + NUM_SHOWN]))
    command("transcribe", run, *(test / f"{index}.wav" for index in range(NUM_SHOWN)))
    reporter.note(
        f"\nFor your own recordings, list them in a metadata.csv like {train / 'metadata.csv'}"
        "\nand run:\n\n    trainloom train asr YOUR_FOLDER --out runs/mine --budget 10m"
    )
