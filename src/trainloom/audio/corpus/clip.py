"""One row of a corpus, and finding the audio file that it names."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

ENCODING_FLAG = "--corpus.encoding"


@dataclass(frozen=True, slots=True)
class Clip:
    audio: str  # a path
    text: str
    row: str  # the listing and the line
    start: float = 0.0
    seconds: float | None = None  # None: to the file's end

    @property
    def where(self) -> str:
        return f"{self.row} ({os.path.basename(self.audio)})"


def locate(name: str, *folders: Path) -> str:
    """The file that a listing means, though it may have been written on another system.

    If there is none, the path as written, for the decoder to report.
    """
    for folder in folders:
        for spelling in (name, name.strip().replace("\\", "/")):
            forms = (unicodedata.normalize(form, spelling) for form in ("NFC", "NFD"))
            for form in (spelling, *forms):
                if os.path.isfile(path := os.path.join(folder, form)):
                    return path
    return os.path.join(folders[0], name.strip().replace("\0", ""))
