"""Speech corpora in the layouts that people have, detected from their files."""

from collections.abc import Callable, Iterator
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import Clip
from trainloom.audio.corpus.festvox import read_festvox
from trainloom.audio.corpus.listings import read_csv, read_jsonl
from trainloom.engine.data import Skipped
from trainloom.errors import TrainloomError, abridge

__all__ = ["Clip", "read_corpus"]

Reader = Callable[[Path, CorpusConfig], Iterator[Clip | Skipped]]
_READERS: dict[str, Reader] = {
    ".csv": read_csv,
    ".tsv": read_csv,
    ".jsonl": read_jsonl,
    ".json": read_jsonl,
    ".data": read_festvox,
}
# What marks a folder as a corpus. The first pattern to match decides.
_LISTINGS = ("etc/txt.done.data", "metadata.*", "*manifest*.json*", "*.jsonl")
_EXPECTED = (
    "a folder with metadata.csv or metadata.jsonl (file_name and a text column), "
    "a Festvox folder (etc/txt.done.data), or a JSONL manifest (audio_filepath and text)"
)


def read_corpus(path: Path, config: CorpusConfig) -> tuple[list[Clip], list[Skipped]]:
    """The rows of a listing, or of the listing in a folder. No audio is opened."""
    listing = _find_listing(path) if path.is_dir() else path
    if listing.suffix.lower() not in _READERS:
        raise TrainloomError(f"{path} is not a corpus. Give {_EXPECTED}.")
    rows = list(_READERS[listing.suffix.lower()](listing, config))
    return [r for r in rows if isinstance(r, Clip)], [r for r in rows if isinstance(r, Skipped)]


def _find_listing(folder: Path) -> Path:
    found = _listings(folder)
    if len(found) == 1:
        return found[0]
    if found:
        names = abridge(path.name for path in found)
        raise TrainloomError(f"{folder} has several listings: {names}. Give the path of one.")
    if inner := [str(sub) for sub in sorted(folder.iterdir()) if sub.is_dir() and _listings(sub)]:
        raise TrainloomError(f"{folder} holds corpora but is not one. Choose: {abridge(inner)}.")
    raise TrainloomError(f"{folder} has no list of transcripts. Give {_EXPECTED}.")


def _listings(folder: Path) -> list[Path]:
    for pattern in _LISTINGS:
        any_case = "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in pattern)
        found = [
            path
            for path in sorted(folder.glob(any_case))
            if path.suffix.lower() in _READERS and not path.name.startswith(".")
        ]
        if found:
            return found
    return []
