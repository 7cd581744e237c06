"""The TTS demo: train on four synthetic speakers, then speak a held-out text as two of them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from trainloom.engine.reporter import Reporter
from trainloom.recipes.shared.demo_corpus import VOICES, write_corpus


def demonstrate(
    recipe: str,
    texts: Sequence[str],
    folder: Path,
    budget: str,
    command: Callable[..., None],
    reporter: Reporter,
) -> None:
    """`texts[0]` is held out of training and spoken at the end."""
    train, run = folder / "train", folder / "run"
    train_texts = [text for text in texts if text != texts[0]]
    reporter.note(
        f"This demo learns from synthetic speech: espeak-ng reads {len(train_texts)} made-up texts "
        f"in {len(VOICES)} voices.\nThe result can sound no better than that."
    )
    write_corpus(train, train_texts, reporter, varied=False)
    command("train", recipe, train, "--out", run, "--budget", budget)
    for name in ("voice1", "voice3"):
        command("speak", run, texts[0], "--speaker", name, "--out", folder / f"{name}.wav")
    reporter.note(
        f"\n{run / 'samples'} shows its progress. For your own recordings, list them in a "
        f"metadata.csv like {train / 'metadata.csv'}\nand run:\n\n"
        f"    trainloom train {recipe} YOUR_FOLDER --out runs/voice --budget 10m"
    )
