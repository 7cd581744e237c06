"""`trainloom demo flow-tts`: learn four synthetic voices, and say an unheard sentence in two."""

from collections.abc import Callable
from pathlib import Path

from trainloom.audio.synthetic import VOICES, made_up, record
from trainloom.engine.reporter import Reporter

TRAIN = 400


def demo(folder: Path, budget: str, command: Callable[..., None], reporter: Reporter) -> None:
    *sentences, unheard = made_up(TRAIN + 1)
    train, run = folder / "train", folder / "run"
    reporter.note(
        f"This demo learns from synthetic speech: espeak-ng reads {TRAIN} made-up sentences in "
        f"{len(VOICES)} voices.\nThe result can sound no better than that."
    )
    record(train, sentences, reporter, varied=False)
    command("train", "flow-tts", train, "--out", run, "--budget", budget)
    for name in ("voice1", "voice3"):
        command("speak", run, unheard, "--speaker", name, "--out", folder / f"{name}.wav")
    reporter.note(
        f"\n{run / 'samples'} shows how it learnt. For your own recordings, list them in a "
        f"metadata.csv like {train / 'metadata.csv'}\nand run:\n\n"
        "    trainloom train flow-tts YOUR_FOLDER --out runs/voice --budget 10m"
    )
