"""One row of a corpus, and what a reader of a layout yields."""

import math
import operator
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from trainloom.audio.config import CorpusConfig
from trainloom.engine.data.examples import Skipped
from trainloom.storage.records import Records
from trainloom.text.decoding import read_lines, stream_lines

# Digits in threes, where another mark before the fraction shows that the first only groups them.
_GROUPED = re.compile(r"\d{1,3}(?P<mark>[,. '])\d{3}((?P=mark)\d{3})*(?!(?P=mark))[.,]\d+")
_CLOCK = re.compile(r"((?P<h>\d+):(?=[0-5]?\d:))?(?P<m>\d+):(?P<s>[0-5]?\d)(?P<fraction>\.\d*)?")


class Member(NamedTuple):
    """An audio file inside a tar shard, or a row's audio inside a parquet or Arrow file."""

    archive: str
    position: int  # of its first byte, or of its row
    size: int
    content: int  # the hash that it would have as a file


@dataclass(frozen=True, slots=True)
class Clip:
    audio: str  # a path, or a member's name for messages, or empty for pre-tokenized audio
    text: str
    row: str  # the listing and the line
    start: float = 0.0
    seconds: float | None = None  # None: to the file's end
    speaker: str = ""
    channel: int | None = None  # None: all of them, mixed
    split: str = ""  # as the row itself names it
    member: Member | None = None

    @property
    def where(self) -> str:
        return f"{self.row} ({os.path.basename(self.audio)})" if self.audio else self.row

    @property
    def audio_key(self) -> tuple[str, float, int | None]:
        """(path, start, channel). Rows with the same key refer to the same audio."""
        return os.path.abspath(self.audio), self.start, self.channel

    def overlaps(self, other: "Clip") -> bool:
        """Whether two clips of one file overlap, by more than the rounding of their times."""
        end = min(clip.start + (clip.seconds or math.inf) for clip in (self, other))
        share_channel = None in (self.channel, other.channel) or self.channel == other.channel
        return share_channel and end - max(self.start, other.start) > 0.1


_clip_values = operator.attrgetter(*(field.name for field in fields(Clip)))


class Clips(Records[Clip]):
    @staticmethod
    def pack(row: Clip) -> Any:
        return _clip_values(row)

    @staticmethod
    def unpack(value: list[Any]) -> Clip:
        return Clip(*value[:-1], value[-1] and Member(*value[-1]))  # type: ignore[call-arg]


class SkippedRows(Records[Skipped]):
    @staticmethod
    def pack(row: Skipped) -> Any:
        return row.where, row.why

    @staticmethod
    def unpack(value: list[str]) -> Skipped:
        return Skipped(*value)


class Note(NamedTuple):
    """A choice that a reader made, to be reported to the user."""

    text: str


Rows = Iterator[Clip | Skipped | Note]
Reader = Callable[[Path, CorpusConfig], Rows]


class MixedRows(Records[Clip | Skipped | Note]):
    """A reader's rows, for a second pass over them."""

    @staticmethod
    def pack(row: Clip | Skipped | Note) -> Any:
        if isinstance(row, Note):
            return row
        return Clips.pack(row) if isinstance(row, Clip) else SkippedRows.pack(row)

    @staticmethod
    def unpack(value: list[Any]) -> Clip | Skipped | Note:
        if len(value) == 1:
            return Note(*value)
        return Skipped(*value) if len(value) == 2 else Clips.unpack(value)


class BadRow(Exception):
    """An unusable row. The message gives the cause and the fix."""


def read_listing_lines(path: Path, config: CorpusConfig) -> list[str]:
    return read_lines(path, config.encoding, "--corpus.encoding")


def read_long_listing(path: Path, config: CorpusConfig) -> Records[str]:
    """The lines of a file that may have millions."""
    return Records(stream_lines(path, config.encoding, "--corpus.encoding"))


def numbered_lines(path: Path, config: CorpusConfig) -> Iterator[tuple[str, str]]:
    """("path:line", text) for each line that is not blank."""
    for number, line in enumerate(read_long_listing(path, config), 1):
        if line.strip():
            yield f"{path}:{number}", line.strip()


def as_seconds(value: Any, name: str) -> float:
    """Parses seconds, m:ss.fff or h:mm:ss.fff. A decimal comma is accepted."""
    number = _plain_number(value) if isinstance(value, str) else value
    try:
        if isinstance(number, str) and (clock := _CLOCK.fullmatch(number)):
            whole = int(clock["h"] or 0) * 3600 + int(clock["m"]) * 60 + int(clock["s"])
            number = f"{whole}{clock['fraction'] or ''}"  # a sum of floats would round differently
        if 0 <= (seconds := float(number)) < math.inf:
            return seconds
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRow(f"{name} {value!r} is not a time. Write seconds, as 1.5, or 0:00:01.500.")


def _plain_number(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip()
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    return text.replace(",", ".")
