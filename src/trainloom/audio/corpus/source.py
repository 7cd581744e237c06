"""A file or folder of a corpus, with the reader for its layout."""

from dataclasses import dataclass
from pathlib import Path

from trainloom.audio.corpus.clip import Reader
from trainloom.engine.config.schema import Purpose


@dataclass(frozen=True)
class Source:
    path: Path
    layout: str
    read: Reader
    split: Purpose | None = None
    shard: Path | None = None  # the tar file that holds its audio
