"""What every annotation format is parsed into: tiers of timed text for one recording."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trainloom import limits
from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Clip, as_seconds, read_listing_lines
from trainloom.engine.data.examples import Skipped


@dataclass
class Tier:
    name: str
    rows: list[Clip | Skipped]  # the clips have no audio path yet
    type: str = ""
    participant: str = ""
    depth: int = 0  # the number of tiers that it depends on
    automatic: bool = True  # if not, only --corpus.tier selects it
    is_file: bool = False  # a format without tiers, so the name is from that of its file
    names_speaker: bool = True  # whether its name may be that of its speaker

    @property
    def segments(self) -> list[Clip]:
        """The rows that have text."""
        return [row for row in self.rows if isinstance(row, Clip) and row.text.strip()]

    @property
    def skipped(self) -> list[Skipped]:
        return [row for row in self.rows if isinstance(row, Skipped)]


class MediaLink(NamedTuple):
    url: str  # or a path, from any system
    offset: float = 0.0  # the time in this file at which the annotations' timeline starts


@dataclass
class Document:
    path: Path
    tiers: list[Tier]
    links: Sequence[MediaLink] = ()  # best first
    task: str = ""  # its place in a file that covers several recordings
    notes: list[str] = field(default_factory=list)

    @property
    def where(self) -> str:
        return self.task or str(self.path)


Parsed = Sequence[Document | Skipped]


def untiered(path: Path, rows: list[Clip | Skipped], tier_type: str) -> Document:
    return Document(path, [Tier("", rows, tier_type, is_file=True, names_speaker=False)])


def document_lines(path: Path, config: CorpusConfig) -> list[str]:
    if path.is_file() and path.stat().st_size > limits.MAX_DOCUMENT_BYTES:
        limit = f"{limits.MAX_DOCUMENT_BYTES // limits.MIB} MiB"
        raise limits.exceeded(path, "an annotation file", limit, "Export it in parts")
    return read_listing_lines(path, config)


def place(path: Path, tier_name: str, start_seconds: object) -> str:
    """Names an annotation whose line is not known."""
    return f"{path}, tier {tier_name} at {start_seconds} s"


def segment(row: str, start: object, end: object, text: str, speaker: str = "") -> Clip | Skipped:
    """A span of a recording. The times are in any form that `as_seconds` takes."""
    try:
        start_seconds = as_seconds(start, "start")
        seconds = round(as_seconds(end, "end") - start_seconds, 6)
    except BadRow as error:
        return Skipped(row, str(error))
    if seconds < 0:
        return Skipped(row, "it ends before it starts. Correct its times.")
    if not seconds:
        return Skipped(row, "it marks a point, not a span. Give it a start and an end.")
    return Clip("", " ".join(text.split()), row, start_seconds, seconds, speaker)


def end_of(clip: Clip) -> float:
    return clip.start + (clip.seconds or float("inf"))
