"""Synthetic corpora for the demos, spoken by espeak-ng."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path

import soundfile

from trainloom.audio.espeak import speak
from trainloom.engine.reporter import Reporter
from trainloom.storage import files

VOICES = ("en-us", "en-us+m3", "en-us+f2", "en-us+f4")
_SLOTS = (
    "my sister, the old weaver, a tired robot, our teacher, the young farmer, his uncle",
    "found, painted, carried, sold, counted, dropped, wanted",
    "two, three, five, seven, nine, twelve",
    "red, green, yellow, heavy, small, broken",
    "baskets, horses, apples, books, lamps, jackets, boxes",
    "today, last night, in the garden, by the river, at the market, before lunch",
)


def synthetic_sentences(count: int, slots: slice = slice(None)) -> list[str]:
    """`count` distinct sentences, the same on every call. `slots` selects a part of each."""
    combinations = itertools.product(*(slot.split(", ") for slot in _SLOTS[slots]))
    return random.Random(0).sample([*map(" ".join, combinations)], count)


def write_corpus(
    folder: Path, sentences: Sequence[str], reporter: Reporter, varied: bool = True
) -> None:
    """Write an audio folder spoken by `VOICES`, unless it exists. `varied` randomises prosody."""
    if folder.exists():
        return
    rng = random.Random(folder.name)
    rows = ["file_name,text,speaker\n"]
    with files.atomically(folder) as draft, reporter.task("Speaking", len(sentences)) as advance:
        draft.mkdir()
        for index, text in enumerate(sentences):
            voice, speed, pitch = rng.choice(VOICES), rng.randint(150, 190), rng.randint(35, 65)
            samples, rate = speak(text, voice, *((speed, pitch) if varied else (170, 50)))
            soundfile.write(draft / f"{index}.wav", samples, rate)
            rows.append(f"{index}.wav,{text},voice{VOICES.index(voice) + 1}\n")
            advance(index + 1, "")
        (draft / "metadata.csv").write_text("".join(rows), encoding="utf-8")
