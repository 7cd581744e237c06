"""`trainloom demo asr`: make a small synthetic corpus, train on it, and try unheard sentences."""

from collections.abc import Callable
from pathlib import Path

from trainloom.audio.synthetic import VOICES, made_up, record
from trainloom.engine.reporter import Reporter

BUDGET = "60s"
TRAIN, TEST, SHOWN = 600, 40, 4


def demo(folder: Path, budget: str, command: Callable[..., None], reporter: Reporter) -> None:
    sentences = made_up(TRAIN + TEST)
    train, test, run = folder / "train", folder / "test", folder / "run"
    reporter.note(
        f"This demo's speech is synthetic: espeak-ng reads {TRAIN} made-up sentences in "
        f"{len(VOICES)} voices.\nReal speech is harder, and needs more data and time."
    )
    record(train, sentences[:TRAIN], reporter)
    record(test, sentences[TRAIN:], reporter)

    command("train", "asr", train, "--out", run, "--budget", budget)
    command("eval", run, test)
    reporter.note("\nThe model has not heard these sentences:")
    reporter.note("\n".join(sentences[TRAIN : TRAIN + SHOWN]))
    command("transcribe", run, *(test / f"{index}.wav" for index in range(SHOWN)))
    reporter.note(
        f"\nFor your own recordings, list them in a metadata.csv like {train / 'metadata.csv'}"
        "\nand run:\n\n    trainloom train asr YOUR_FOLDER --out runs/mine --budget 10m"
    )
