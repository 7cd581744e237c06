"""The demo of a voice: learn four synthetic speakers, and say an unheard text as two of them."""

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
    """The first text is the unheard one."""
    train, run, heard = folder / "train", folder / "run", [t for t in texts if t != texts[0]]
    reporter.note(
        f"This demo learns from synthetic speech: espeak-ng reads {len(heard)} made-up texts in "
        f"{len(VOICES)} voices.\nThe result can sound no better than that."
    )
    write_corpus(train, heard, reporter, varied=False)
    command("train", recipe, train, "--out", run, "--budget", budget)
    for name in ("voice1", "voice3"):
        command("speak", run, texts[0], "--speaker", name, "--out", folder / f"{name}.wav")
    reporter.note(
        f"\n{run / 'samples'} shows how it learnt. For your own recordings, list them in a "
        f"metadata.csv like {train / 'metadata.csv'}\nand run:\n\n"
        f"    trainloom train {recipe} YOUR_FOLDER --out runs/voice --budget 10m"
    )
