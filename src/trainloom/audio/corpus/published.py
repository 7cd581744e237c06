"""LibriTTS, MLS and FLEURS: tab-separated listings with fixed columns and no header."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Clip, Rows, numbered_lines
from trainloom.audio.corpus.fields import text_field
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError
from trainloom.storage import watch
from trainloom.text.decoding import read_head
from trainloom.text.table import split_cells

_LIBRITTS_COLUMNS = ("id", "original_text", "normalized_text")
_MLS_COLUMNS = ("id", "transcript")
_FLEURS_COLUMNS = (
    *("id", "file_name", "raw_transcription", "transcription"),
    *("characters", "num_samples", "gender"),
)
_MLS_ROW = re.compile(r"\s*\d+_\d+_\d+\t")
_FLEURS_ROW = re.compile(r"\s*\d+\t\w+\.wav(\t[^\t\n]*){3}\t\d+\t(MALE|FEMALE|OTHER)\b")
_FIRST_ROW_BYTES = 1 << 14


def read_libritts(listing: Path, config: CorpusConfig) -> Rows:
    """One chapter's `SPEAKER_CHAPTER.trans.tsv`, in LibriTTS or LibriTTS-R."""
    find = AudioFinder(listing)
    for row in _read_columns(listing, _LIBRITTS_COLUMNS, "id", config):
        if isinstance(row, Clip):
            row = replace(row, audio=find(f"{row.audio}.wav"), speaker=row.audio.split("_")[0])
        yield row


def is_mls(listing: Path) -> bool:
    if listing.name != "transcripts.txt" or not listing.is_file():
        return False
    row = _MLS_ROW.match(read_head(listing, _FIRST_ROW_BYTES))
    # A user may have unpacked only some speakers, so the first row's audio need not be there.
    return bool(row and any(path.is_dir() for path in listing.parent.glob("audio/*/*")))


def read_mls(listing: Path, config: CorpusConfig) -> Rows:
    """One split's `transcripts.txt`. The audio is FLAC or Opus, in `audio/SPEAKER/BOOK/`."""
    find = AudioFinder(listing, listing.with_name("audio"))
    for row in _read_columns(listing, _MLS_COLUMNS, "id", config):
        if isinstance(row, Clip):
            folders = row.audio.split("_")[:2]
            row = replace(row, audio=find("/".join([*folders, row.audio])), speaker=folders[0])
        yield row


def is_fleurs(listing: Path) -> bool:
    named = listing.name in ("train.tsv", "dev.tsv", "test.tsv") and listing.is_file()
    return named and _FLEURS_ROW.match(read_head(listing, _FIRST_ROW_BYTES)) is not None


def read_fleurs(listing: Path, config: CorpusConfig) -> Rows:
    """One `SPLIT.tsv`. Its ids number the sentences: FLEURS does not name its speakers."""
    audio_folder = listing.with_name("audio") / listing.stem
    watch.folder(audio_folder)
    find = AudioFinder(listing, audio_folder if audio_folder.is_dir() else None)
    rows = [
        replace(row, audio=find(row.audio)) if isinstance(row, Clip) else row
        for row in _read_columns(listing, _FLEURS_COLUMNS, "file_name", config)
    ]
    archive = audio_folder.with_suffix(".tar.gz")
    unpacked = any(os.path.isfile(row.audio) for row in rows if isinstance(row, Clip))
    if archive.is_file() and not unpacked:
        yield Skipped(str(listing), f"its audio is still packed. Unpack {archive} where it lies.")
    else:
        yield from rows


def _read_columns(
    listing: Path, columns: Sequence[str], audio_column: str, config: CorpusConfig
) -> Iterator[Clip | Skipped]:
    """Each clip's `audio` is the cell as written, for the caller to turn into a path."""
    try:
        text_column = text_field(columns, config)
    except BadRow as error:
        raise TrainloomError(f"{listing}: {error}") from None
    for row, line in numbered_lines(listing, config):
        cells = line.split("\t")
        if len(cells) != len(columns):  # quotes are text, unless they hide a tab
            cells = split_cells(line, "\t") or cells
        if len(cells) == len(columns):
            fields = dict(zip(columns, cells, strict=True))
            yield Clip(fields[audio_column], fields.get(text_column, ""), row)
        else:
            yield Skipped(
                row, f"a cell is missing or extra. Write, with tabs: {', '.join(columns)}."
            )
