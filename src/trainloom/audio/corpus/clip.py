"""One row of a corpus, and what a reader of a layout yields."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trainloom.audio.config import CorpusConfig
from trainloom.engine.data import Purpose, Skipped
from trainloom.text.decoding import read_lines


@dataclass(frozen=True, slots=True)
class Clip:
    audio: str  # a path
    text: str
    row: str  # the listing and the line
    start: float = 0.0
    seconds: float | None = None  # None: to the file's end
    speaker: str = ""
    channel: int | None = None  # None: all of them, mixed
    split: Purpose | None = None  # where the row itself names one

    @property
    def where(self) -> str:
        return f"{self.row} ({os.path.basename(self.audio)})"

    @property
    def place(self) -> tuple[str, float, int | None]:
        """Rows with the same place mean the same sound."""
        return os.path.abspath(self.audio), self.start, self.channel


class Note(NamedTuple):
    """A choice that a reader made, which the user should hear of."""

    text: str


Rows = Iterator[Clip | Skipped | Note]
Reader = Callable[[Path, CorpusConfig], Rows]


class BadRow(Exception):
    """Its message is the cause and the cure."""


def lines_of(path: Path, config: CorpusConfig) -> list[str]:
    return read_lines(path, config.encoding, "--corpus.encoding")


def numbered_lines(path: Path, config: CorpusConfig) -> Iterator[tuple[str, str]]:
    """The place and content of each line that is not blank."""
    for number, line in enumerate(lines_of(path, config), 1):
        if line.strip():
            yield f"{path}:{number}", line.strip()


def as_seconds(value: Any, name: str) -> float:
    """A time that a listing gives. A decimal comma reads like a point."""
    try:
        seconds = float(value.replace(",", ".") if isinstance(value, str) else value)
        if 0 <= seconds < math.inf:
            return seconds
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRow(f"{name} {value!r} is not a time. Write seconds, such as 1.5.")
