"""Listings with a row for each clip: Hugging Face audio folders and JSONL manifests."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import ENCODING_FLAG, Clip, locate
from trainloom.engine.data import Skipped
from trainloom.errors import TrainloomError, abridge
from trainloom.text.decoding import read_lines
from trainloom.text.table import Table, column_name

# The first name that a listing has is the one used.
_AUDIO = ("file_name", "audio_filepath", "audio_filename", "filename", "path", "audio", "file")
_TEXT = ("text", "transcription", "transcript", "sentence", "normalized_text", "text_filepath")
_NOT_TEXT = ("", "id", "speaker", "speaker_id", "duration", "offset")
_NAMES_AUDIO = re.compile(r"\.(wav|flac|mp3|ogg|opus)\b", re.IGNORECASE)


class _BadRow(Exception):
    """Its message is the cause and the cure."""


def read_csv(listing: Path, config: CorpusConfig) -> Iterator[Clip | Skipped]:
    table = Table.find(read_lines(listing, config.encoding, ENCODING_FLAG), _AUDIO)
    if table is None:
        raise TrainloomError(f"{listing} has no header. Make its first line: file_name,text")
    header, where = table.header, f"{listing}:{table.header_line}"
    try:
        audio, text = _columns(header, config)
    except _BadRow as error:
        raise TrainloomError(f"{where}: {error}") from None
    if twice := [name for name in (audio, text) if header.count(name) > 1]:
        raise TrainloomError(f"{where}: two columns are called {twice[0]}. Rename one.")
    for number, cells in table.rows(_NAMES_AUDIO.search):
        row, last = f"{listing}:{number}", len(header) - 1
        if header[last] == text:  # then any further cells are its own unquoted delimiters
            cells[last:] = [table.delimiter.join(cells[last:]).rstrip(table.delimiter + " ")]
        elif len(cells) > table.width or "".join(cells[len(header) :]).strip():
            yield Skipped(row, f"{len(cells)} cells for {len(header)} columns. Quote the text.")
            continue
        yield _clip(dict(zip(header, cells, strict=False)), audio, text, listing, row, config)


def read_jsonl(listing: Path, config: CorpusConfig) -> Iterator[Clip | Skipped]:
    lines = read_lines(listing, config.encoding, ENCODING_FLAG)
    if next(filter(str.strip, lines), "").strip().startswith("[") or lines[0].strip() == "{":
        raise TrainloomError(f"{listing} is one JSON document. Write one whole object a line.")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        row = f"{listing}:{number}"
        try:
            fields = {column_name(key): value for key, value in json.loads(line).items()}
            yield _clip(fields, *_columns(list(fields), config), listing, row, config)
        except (ValueError, AttributeError, RecursionError):
            yield Skipped(row, "not a JSON object. Check its quotes, commas and backslashes.")
        except _BadRow as error:
            yield Skipped(row, str(error))


def _columns(names: Sequence[str], config: CorpusConfig) -> tuple[str, str]:
    """Which field names the audio, and which holds the text."""
    audio = next((name for name in _AUDIO if name in names), None)
    if audio is None:
        raise _BadRow("no field names an audio file. Add audio_filepath.")
    if config.text_column:
        texts = [name for name in names if name == column_name(config.text_column)]
    else:
        texts = [name for name in _TEXT if name in names][:1]
        texts = texts or [name for name in names if name not in (*_AUDIO, *_NOT_TEXT)]
    if len(texts) != 1:
        raise _BadRow(
            f"cannot tell which of {abridge(names, 12)} holds the text. "
            "Call it text, or name it with --corpus.text-column."
        )
    return audio, texts[0]


def _clip(
    fields: dict[str, Any], audio: str, text: str, listing: Path, row: str, config: CorpusConfig
) -> Clip | Skipped:
    name, words, folders = fields.get(audio), fields.get(text), (listing.parent, Path())
    try:
        if not isinstance(name, str) or not name.strip():
            raise _BadRow(f"{audio} is not a file's name. Fill it in.")
        if not isinstance(words, str | None) and type(words) is not int:
            raise _BadRow(f"{text} is not text. Write it as a string.")
        words = "" if words is None else str(words)
        if text == "text_filepath":
            file = Path(locate(words, *folders))
            words = " ".join(read_lines(file, config.encoding, ENCODING_FLAG))
        # Without an offset, a duration only describes the file. It is often rounded or stale.
        start = _seconds(fields, "offset")
        seconds = None if start is None else _seconds(fields, "duration") or None
    except (_BadRow, TrainloomError) as error:
        return Skipped(row, str(error))
    return Clip(locate(name, *folders), words, row, start or 0.0, seconds)


def _seconds(fields: dict[str, Any], key: str) -> float | None:
    if fields.get(key) in (None, ""):
        return None
    try:
        if 0 <= (value := float(fields[key])) < math.inf:
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise _BadRow(f"{key} {fields[key]!r} is not a time. Write seconds, such as 1.5.")
