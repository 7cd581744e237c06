"""`trainloom demo bert`."""

import json
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

from trainloom.engine.reporter import Reporter
from trainloom.storage.outputs import Outputs

PROMPTS = ("If the key is not found, an exception is [MASK].", "Return a [MASK] of the string.")


def demo(folder: Path, budget: str, command: Callable[..., None], reporter: Reporter) -> None:
    text, run = folder / "python.jsonl", folder / "run"
    reporter.note("This demo learns from the language reference that comes with Python.")
    seen: set[str] = set()  # topics repeat each other, which would leak into validation
    rows = []
    for topic in topics.values():
        paragraphs = [" ".join(paragraph.split()) for paragraph in topic.split("\n\n")]
        prose = [
            paragraph
            for paragraph in paragraphs
            if paragraph.endswith(".") and paragraph not in seen
        ]
        seen.update(prose)
        if prose:
            rows.append(json.dumps({"text": "\n".join(prose)}))
    Outputs([], reporter.warn).write(text, "\n".join(rows).encode())
    flags = "--text.size", "2000", "--validation.share", "0.1"
    command("train", "bert", text, "--out", run, "--budget", budget, *flags)
    for prompt in PROMPTS:
        command("fill", run, prompt)
    reporter.note(
        "\nFor your own language, put text files in a folder and run:\n\n"
        "    trainloom train bert YOUR_FOLDER --out runs/encoder --budget 10m"
    )
