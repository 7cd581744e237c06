"""`trainloom demo asr`: make a small synthetic corpus, train on it, and try unheard sentences."""

import itertools
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import soundfile

from trainloom.audio.espeak import speak
from trainloom.engine import files
from trainloom.engine.reporter import Reporter

TRAIN, TEST, SHOWN = 600, 40, 4
VOICES = ("en-us", "en-us+m3", "en-us+f2", "en-us+f4")
SLOTS = (
    (
        "my sister",
        "the old weaver",
        "a tired robot",
        "our teacher",
        "the young farmer",
        "his uncle",
    ),
    ("found", "painted", "carried", "sold", "counted", "dropped", "wanted"),
    ("two", "three", "five", "seven", "nine", "twelve"),
    ("red", "green", "yellow", "heavy", "small", "broken"),
    ("baskets", "horses", "apples", "books", "lamps", "jackets", "boxes"),
    ("today", "last night", "in the garden", "by the river", "at the market", "before lunch"),
)


def demo(folder: Path, budget: str, command: Callable[..., None], reporter: Reporter) -> None:
    sentences = random.Random(0).sample([*map(" ".join, itertools.product(*SLOTS))], TRAIN + TEST)
    train, test, run = folder / "train", folder / "test", folder / "run"
    reporter.note(
        f"This demo's speech is synthetic: espeak-ng reads {TRAIN} made-up sentences in "
        f"{len(VOICES)} voices.\nReal speech is harder, and needs more data and time."
    )
    _record(train, sentences[:TRAIN], reporter)
    _record(test, sentences[TRAIN:], reporter)

    command("train", "asr", train, "--out", run, "--budget", budget)
    command("eval", run, test)
    reporter.note("\nThe model has not heard these sentences:")
    reporter.note("\n".join(sentences[TRAIN : TRAIN + SHOWN]))
    command("transcribe", run, *(test / f"{index}.wav" for index in range(SHOWN)))
    reporter.note(
        f"\nFor your own recordings, list them in a metadata.csv like {train / 'metadata.csv'}"
        "\nand run:\n\n    trainloom train asr YOUR_FOLDER --out runs/mine --budget 10m"
    )


def _record(folder: Path, sentences: Sequence[str], reporter: Reporter) -> None:
    """Write an audio folder, unless an earlier demo has."""
    if folder.exists():
        return
    rng, rows = random.Random(folder.name), ["file_name,text\n"]
    with files.atomically(folder) as draft, reporter.task("Speaking", len(sentences)) as advance:
        draft.mkdir()
        for index, text in enumerate(sentences):
            samples, rate = speak(
                text, rng.choice(VOICES), rng.randint(150, 190), rng.randint(35, 65)
            )
            soundfile.write(draft / f"{index}.wav", samples, rate)
            rows.append(f"{index}.wav,{text}\n")
            advance(index + 1, "")
        (draft / "metadata.csv").write_text("".join(rows), encoding="utf-8")
