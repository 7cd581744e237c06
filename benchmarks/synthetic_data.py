"""Synthetic data for each recipe, for speed measurements in which only the sizes matter."""

import json
from pydoc_data.topics import topics

import numpy as np
import soundfile

from benchmarks.common import trainloom

RATE, LETTERS_PER_SECOND = 16_000, 13


def write_speech(folder, clips=120):
    """Noise and random letters, from two speakers."""
    rng = np.random.default_rng(0)
    for number in range(clips):
        path, seconds = folder / "ab"[number % 2] / f"{number}.wav", rng.uniform(4, 14)
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, rng.normal(0, 0.1, int(seconds * RATE)), RATE)
        letters = rng.choice(list("abcdefghijklmnopqrst    "), int(seconds * LETTERS_PER_SECOND))
        path.with_suffix(".txt").write_text("".join(letters), "utf-8")
    return folder


def write_text(path):
    """The language reference that comes with Python."""
    path.write_text("\n".join(json.dumps({"text": text}) for text in topics.values()), "utf-8")
    return path


def data_sets(scratch, speech=None, text=None):
    trainloom("record", "blocks", "--out", scratch / "episodes", "--episodes", 300)
    voices = write_speech(scratch / "speech")
    return dict.fromkeys(("asr", "flow-tts", "rwkv-tts"), speech or voices) | {
        "speaker": voices,
        "bert": text or write_text(scratch / "text.jsonl"),
        "pi0": scratch / "episodes",
    }
